"""The handle through which users reach a room."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import partial
from typing import Any

import msgspec

from framework.effects import hold
from framework.rooms.backplane import RoomOptions, options_for
from framework.rooms.effects import Action, RoomEffect, give_back_key, publish_key
from framework.rooms.events import encode_data
from framework.rooms.guest import Guest, GuestSeat
from framework.rooms.limits import canonical_json, check_name
from framework.rooms.loop_rooms import LoopRooms
from framework.rooms.registry import RoomRegistry
from framework.rooms.seat import Seat
from framework.rooms.subscription import Subscription
from framework.websocket.websocket import WebSocket

Socket = WebSocket | Guest


class Room:
    """A named group that spans every worker. `app.room(name)` makes one; it holds no state of its own.

    `since` is the cursor of the last event that a client saw, or "start" for all that history holds.
    With "start" or "now", the first event is a `join` with no data, which gives the client a cursor.
    """

    __slots__ = ("name", "_registry", "_known_options")

    def __init__(self, name: str, registry: RoomRegistry) -> None:
        self.name = check_name(name)
        self._registry = registry
        self._known_options: RoomOptions | None = None

    def __repr__(self) -> str:
        return f"<Room {self.name!r}>"

    async def join(
        self,
        ws: Socket,
        *,
        member: Any = None,
        since: str | None = None,
        envelope: bool = False,
        meta: Any = None,
    ) -> None:
        """Send `ws` the room's messages until it leaves or closes. Joining again changes nothing.

        `member`, any JSON value, puts the socket's user in `members()`, and `meta` is its state. With
        `envelope`, the socket gets JSON events with cursors instead of bare data.
        """
        identity = None if member is None else canonical_json("A member", member)
        join = partial(self._join, ws, identity, _encode_meta(meta), since, envelope)
        await self._registry.run(join, _loop_of(ws))

    async def leave(self, ws: Socket) -> None:
        await self._registry.run(partial(self._leave, ws), _loop_of(ws))

    async def update(self, ws: Socket, meta: Any) -> None:
        """Replace the meta of the member that `ws` joined as. It does nothing if `ws` is not in the room."""
        await self._registry.run(partial(self._update, ws, _encode_meta(meta)), _loop_of(ws))

    async def publish(
        self,
        data: Any,
        *,
        key: str | None = None,
        exclude: Socket | None = None,
        history: bool = True,
        now: bool = False,
    ) -> str | None:
        """Send text, bytes or any JSON value to every member. Returns its cursor once it has its place.

        While the handler has a dependency open that yields, such as a transaction, the message is held until
        that has closed, and this returns `None`. `now=True` sends it at once.

        A repeat of a `key` within five minutes publishes nothing, and returns the first cursor. Without
        `history`, the message has no cursor and no place in the order, and a slow member misses it.
        """
        if not history:
            await self._registry.run(self._signal(data, key, exclude), _loop_of_any(exclude))
            return None
        effect = self._publishing(data, key, exclude)
        if not now and hold(effect):
            return None
        try:
            return await effect.apply()
        except BaseException:
            give_back_key(self.name, key)
            raise

    def publish_threadsafe(
        self,
        data: Any,
        *,
        key: str | None = None,
        exclude: Socket | None = None,
        history: bool = True,
        now: bool = False,
    ) -> Future[Any]:
        """`publish` from any thread. It blocks a thread that is far ahead; the future gives the cursor."""
        rooms = self._registry.anywhere(_loop_of_any(exclude))
        if history:
            effect = self._publishing(data, key, exclude)
            if not now and hold(effect):
                held = Future[None]()
                held.set_result(None)
                return held
        publishing = effect.apply_to(rooms) if history else self._signal(data, key, exclude)(rooms)
        has_slot = rooms.thread_slots.acquire(blocking=not _in_a_loop())
        future = asyncio.run_coroutine_threadsafe(publishing, rooms.loop)
        if has_slot:
            future.add_done_callback(lambda _: rooms.thread_slots.release())
        return future

    async def members(self) -> list[Any]:
        """Who is present, on any worker: each member once, however many sockets it has."""
        return await self._registry.run(self._members)

    async def presence(self) -> list[tuple[Any, Any]]:
        """The same, as pairs of member and meta."""
        return await self._registry.run(self._presence)

    async def remove(self, member: Any, *, now: bool = False) -> None:
        """Take a member's sockets out of the room, on every worker. They stay open."""
        await self._cause("remove", now, canonical_json("A member", member).encode())

    async def end(self, *, now: bool = False) -> None:
        """Each listener gets an `end` event after the last message, and leaves. So do late ones."""
        await self._cause("end", now)

    def subscribe(self, since: str | None = None) -> Subscription:
        """`async with room.subscribe() as events: async for event in events: ...`"""
        return Subscription(lambda: self._registry.here().open_feed(self.name, self._options), since)

    @property
    def _options(self) -> RoomOptions:
        """Looked up at first use, since a handle may be made before a gateway has added its patterns."""
        if not self._known_options:
            self._known_options = options_for(self.name, self._registry.patterns)
        return self._known_options

    async def _cause(self, action: Action, now: bool, data: bytes = b"") -> None:
        effect = RoomEffect(self._registry, action, self.name, self._options, data=data)
        if now or not hold(effect):
            await effect.apply()

    def _publishing(self, data: Any, key: str | None, exclude: Socket | None) -> RoomEffect:
        kind, payload = encode_data(data)
        digest, loop = publish_key(self.name, key), _loop_of_any(exclude)
        return RoomEffect(
            self._registry, "publish", self.name, self._options, kind, payload, digest, exclude, loop
        )

    def _signal(
        self, data: Any, key: str | None, exclude: Socket | None
    ) -> Callable[[LoopRooms], Coroutine[Any, Any, None]]:
        if key is not None:
            raise ValueError(
                "A message with history=False has no cursor for a key to return. Drop one of them."
            )
        kind, payload = encode_data(data)
        return lambda rooms: rooms.signal(self.name, kind, payload, exclude)

    # These run on the loop that `rooms` belongs to.

    async def _join(
        self,
        ws: Socket,
        member: str | None,
        meta: str,
        since: str | None,
        envelope: bool,
        rooms: LoopRooms,
    ) -> None:
        if isinstance(ws, Guest):
            if since is not None:
                raise TypeError("A peer's client says where it stands in a room, so join takes no since=.")
            since = ws.since(self.name)
        if rooms.seat(self.name, ws):
            return
        feed = rooms.open_feed(self.name, self._options)
        if isinstance(ws, Guest):
            await GuestSeat(feed, ws, member, meta).join(since)
        elif await (seat := Seat(feed, ws, member, meta, envelope)).take(ws, since):
            seat.start()

    async def _leave(self, ws: Socket, rooms: LoopRooms) -> None:
        if listener := rooms.seat(self.name, ws):
            rooms.feeds[self.name].remove(listener)

    async def _update(self, ws: Socket, meta: str, rooms: LoopRooms) -> None:
        if not (listener := rooms.seat(self.name, ws)):
            return
        if listener.member is None:
            raise RuntimeError(
                "Meta belongs to a member, and this socket joined as none. Pass member= to join."
            )
        rooms.feeds[self.name].update(listener, meta)
        if rooms.backplane.available:
            await rooms.backplane.sync()  # which also paces a client that sends nothing but updates

    async def _members(self, rooms: LoopRooms) -> list[Any]:
        return msgspec.json.decode((await rooms.roster(self.name)).members_json(), type=list)

    async def _presence(self, rooms: LoopRooms) -> list[tuple[Any, Any]]:
        return msgspec.json.decode(
            (await rooms.roster(self.name)).presence_json(), type=list[tuple[Any, Any]]
        )


def _encode_meta(meta: Any) -> str:
    return "" if meta is None else canonical_json("A member's meta", meta)


def _loop_of(ws: Socket) -> asyncio.AbstractEventLoop:
    """With thread workers, a handler may hold a socket of another loop."""
    if isinstance(ws, Guest):
        ws = ws.socket
    elif not isinstance(ws, WebSocket):
        raise TypeError(f"Expected the WebSocket that a handler was given, not {ws!r:.60}.")
    return ws.request.channel.loop


def _loop_of_any(ws: Socket | None) -> asyncio.AbstractEventLoop | None:
    return None if ws is None else _loop_of(ws)


def _in_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
