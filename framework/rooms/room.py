"""The handle through which users reach a room."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import partial
from typing import Any

import msgspec

from framework.effects import hold
from framework.http.request import Request
from framework.rooms.backplane import JSON, Ephemeral
from framework.rooms.effects import Action, RoomEffect
from framework.rooms.events import encode_data
from framework.rooms.limits import canonical_json, check_name, id_json
from framework.rooms.loop_rooms import LoopRooms
from framework.rooms.membership import Membership, SocketMembership, SocketOwner, deciding
from framework.rooms.options import RoomOptions
from framework.rooms.presence import Roster
from framework.rooms.reader import RoomReader
from framework.rooms.registry import RoomRegistry, WriteJSON
from framework.websocket.websocket import WebSocket

logger = logging.getLogger("framework.rooms")

Socket = WebSocket | SocketOwner


class Room:
    """A named group that spans every worker. `app.room(name)` makes one; it holds no state of its own.

    A cursor is a string that marks a place in the room's order of messages. `join` and `subscribe` take
    `since`, which is the cursor of the last event that a client saw, "start" for all that history holds, or
    "now" for new messages only. With "start" or "now", the first event has the type `join` and no data. It is
    there to give the client a cursor before any message has come.

    While a handler has a dependency open that yields, such as a transaction, `publish`, `refresh`, `remove`
    and `end` are held until that has closed, and never happen if it fails. `now=True` acts at once.
    """

    __slots__ = ("name", "_registry")

    def __init__(self, name: str, registry: RoomRegistry) -> None:
        self.name = check_name(name)
        self._registry = registry

    def __repr__(self) -> str:
        return f"<Room {self.name!r}>"

    @property
    def options(self) -> RoomOptions:
        """The options that apply to this room, from its handler, `App(rooms=)` and the defaults."""
        return self._registry.look_up(self.name)[0]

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

        `member` is any JSON value that names the socket's user, and `members()` lists it. `meta` is a JSON
        value that describes that member for now, such as whether they are typing, and `presence()` lists it.
        With `envelope`, the socket gets JSON events with cursors instead of bare data.
        """
        identity = None if member is None else canonical_json("A member", member)
        encoded_meta, is_peer = _encode_meta(meta), isinstance(ws, SocketOwner)
        if is_peer and since is not None:
            raise TypeError("A peer's client says where it stands in a room, so join takes no since=.")

        async def join(rooms: LoopRooms) -> None:
            # While a room's handler runs, `deciding` holds the membership that it is to admit or refuse.
            if (asking := deciding.get()) and asking.holder is ws and asking.feed.name == self.name:
                await asking.join(identity, encoded_meta)
            elif self._membership(ws, rooms):
                pass
            elif is_peer:
                raise RuntimeError(
                    f"A peer joins only the room that its client has asked for, and not {self.name!r}. "
                    "Join in that room's handler, and have the client subscribe to it."
                )
            else:
                feed = rooms.open_feed(self.name, self.options)
                await SocketMembership(feed, ws, since, envelope).join(identity, encoded_meta)

        await self._registry.run(join, _loop_of(ws))

    async def leave(self, ws: Socket) -> None:
        async def leave(rooms: LoopRooms) -> None:
            if membership := self._membership(ws, rooms):
                membership.feed.remove(membership)

        await self._registry.run(leave, _loop_of(ws))

    async def update(self, ws: Socket, meta: Any) -> None:
        """Replace the meta of the member that `ws` joined as. It does nothing if `ws` is not in the room.

        The new meta outlasts a reconnect: a client that resumes keeps it, whatever meta `join` then gives.
        """
        encoded_meta = _encode_meta(meta)

        async def update(rooms: LoopRooms) -> None:
            if membership := self._membership(ws, rooms):
                await membership.update(encoded_meta)

        await self._registry.run(update, _loop_of(ws))

    async def publish(
        self,
        data: Any,
        *,
        key: str | None = None,
        exclude: Socket | None = None,
        history: bool = True,
        now: bool = False,
        repeat: bool = False,
    ) -> str | None:
        """Send text, bytes or any JSON value to every member. Returns its cursor, or `None` if it is held.

        A repeat of a `key` within five minutes publishes nothing, and returns the first cursor. Pass `repeat`
        when you try a key again: if the key may have been forgotten, this then raises `OutcomeUnknown`.

        Without `history`, the message has no cursor and no place in the order, and a slow member misses it.
        """
        work = self._hold_or_plan(data, key, exclude, history, now, repeat)
        return await self._registry.run(work) if work else None

    def publish_threadsafe(
        self,
        data: Any,
        *,
        key: str | None = None,
        exclude: Socket | None = None,
        history: bool = True,
        now: bool = False,
        repeat: bool = False,
    ) -> Future[Any]:
        """`publish` from any thread. The future gives the cursor.

        While too many of these publishes are unfinished, it blocks, unless its thread runs an event loop.

        A failure is logged, as well as being set on the future, since few callers read that.
        """
        rooms = self._registry.anywhere()
        if not (work := self._hold_or_plan(data, key, exclude, history, now, repeat)):
            held = Future[None]()
            held.set_result(None)
            return held
        has_slot = rooms.threadsafe_publishes.acquire(blocking=not _in_a_loop())
        future = asyncio.run_coroutine_threadsafe(work(rooms), rooms.loop)
        if has_slot:
            future.add_done_callback(lambda _: rooms.threadsafe_publishes.release())
        future.add_done_callback(self._log_failure)
        return future

    async def members(self) -> list[Any]:
        """Who is present, on any worker: each member once, however many sockets it has."""
        return msgspec.json.decode(await self._read_roster(Roster.members_json), type=list)

    async def presence(self) -> list[tuple[Any, Any]]:
        """The same, as pairs of member and meta."""
        return msgspec.json.decode(await self._read_roster(Roster.presence_json), type=list[tuple[Any, Any]])

    async def refresh(self, *, now: bool = False) -> None:
        """Run the room's handler again for each of a gateway's subscribers, on every worker.

        The handler's result is the room's state, and a subscriber is sent it if it has changed. A subscriber
        that the handler refuses is unsubscribed, and hears nothing that is published after this returns.
        This method does not wait for the handlers.
        """
        await self.prepare_change("refresh").hold_or_apply(now)

    async def remove(self, member: Any, *, now: bool = False) -> None:
        """Take out the sockets that have this member or this `peer.id`, on every worker. They stay open.

        They hear nothing that is published after this returns.
        """
        await self.prepare_change("remove", member).hold_or_apply(now)

    async def end(self, *, now: bool = False) -> None:
        """End the room. Each subscriber gets an `end` event after the last message, and leaves.

        Until the room's `ttl` has passed, the same happens to anyone who subscribes afterwards.
        """
        await self.prepare_change("end").hold_or_apply(now)

    def subscribe(
        self, since: str | None = None, *, user: Any = None, request: Request | None = None
    ) -> RoomReader:
        """`async with room.subscribe() as events: async for event in events: ...`

        If the events are for one `user`, then `remove(user)` ends them. Pass that user's `request` too, so
        that a removal also counts if it has come since the request's own check of access.
        """
        user = None if user is None else id_json(user)
        began = request.started if request else time.monotonic()
        return RoomReader(
            lambda: self._registry.here().open_feed(self.name, self.options), since, user, began
        )

    def prepare_publish(
        self, data: Any, key: str | None = None, exclude: Socket | None = None, repeat: bool = False
    ) -> RoomEffect:
        """Encode a message, and return its publish as an effect that can be applied later.

        If the room's handler declares the type of its messages with `events=`, the message keeps only the
        fields of that type.
        """
        options, write_event = self._registry.look_up(self.name)
        kind, payload = self._encode_limited(data, write_event) if write_event else encode_data(data)
        effect = RoomEffect(self._registry, "publish", self.name, options, kind, payload)
        if exclude is not None and (
            membership := self._membership(exclude, self._registry.anywhere(_loop_of(exclude)))
        ):
            effect.exclude = membership.tag = membership.tag or membership.feed.add_tag(membership)
        if key is not None or repeat:
            effect.set_key(key, repeat)
        return effect

    def prepare_change(self, action: Action, member: Any = None) -> RoomEffect:
        """Return a refresh, a removal or an end as an effect that can be applied later.

        The first two can take someone's access away, which the effect's `revokes` records.
        """
        if action == "remove" and member is None:
            raise TypeError("None is no member, and the id of no user. Use room.leave to take out a socket.")
        data = id_json(member).encode() if action == "remove" else b""
        return RoomEffect(self._registry, action, self.name, self.options, data=data, revokes=action != "end")

    def _encode_limited(self, data: Any, write_event: WriteJSON) -> tuple[str, bytes]:
        try:
            limited = write_event(data)
        except (TypeError, ValueError) as error:
            raise TypeError(f"This message does not fit the events= of {self.name!r}: {error}") from error
        return (
            encode_data(data) if isinstance(data, str | bytes | bytearray | memoryview) else (JSON, limited)
        )

    def _hold_or_plan(
        self, data: Any, key: str | None, exclude: Socket | None, history: bool, now: bool, repeat: bool
    ) -> Callable[[LoopRooms], Coroutine[Any, Any, str | None]] | None:
        """Hold a publish until the commit, or else return the function that makes it on a worker's loop."""
        if key is not None and not history:
            raise ValueError(
                "A message with history=False has no cursor for a key to return. Drop one of them."
            )
        effect = self.prepare_publish(data, key, exclude, repeat)
        if not history:
            message = Ephemeral(self.name, effect.kind, effect.data, effect.exclude)
            return lambda rooms: rooms.send_ephemeral(message)
        if not now and hold(effect):
            return None
        return partial(effect.apply_keeping_key, key) if key else effect.apply_to

    async def _read_roster(self, as_json: Callable[[Roster], str]) -> str:
        async def read(rooms: LoopRooms) -> str:
            return as_json(await rooms.roster(self.name))

        return await self._registry.run(read)

    def _log_failure(self, future: Future[Any]) -> None:
        if not future.cancelled() and (error := future.exception()):
            logger.error("publish_threadsafe to %r failed: %r", self.name, error)

    def _membership(self, ws: Socket, rooms: LoopRooms) -> Membership | None:
        membership = feed.memberships.get(ws) if (feed := rooms.feeds.get(self.name)) else None
        return membership if isinstance(membership, Membership) else None


def _encode_meta(meta: Any) -> str:
    return "" if meta is None else canonical_json("A member's meta", meta)


def _loop_of(ws: Socket) -> asyncio.AbstractEventLoop:
    """With thread workers, a handler may hold a socket of another loop."""
    if not isinstance(ws, Socket):
        raise TypeError(f"Expected the WebSocket that a handler was given, not {ws!r:.60}.")
    return ws.request.channel.loop


def _in_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
