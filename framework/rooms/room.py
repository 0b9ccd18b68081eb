"""The handle through which users reach a room."""

import asyncio
from concurrent.futures import Future
from functools import partial
from typing import Any

import msgspec

from framework.http.json import encode_json
from framework.rooms.events import encode_data
from framework.rooms.feed import Feed
from framework.rooms.registry import LoopRooms, RoomRegistry
from framework.rooms.sockets import SocketListener
from framework.rooms.subscription import Subscription
from framework.websocket.connection import WebSocketConnection
from framework.websocket.websocket import WebSocket, open_connection


class Room:
    """A named group that spans every worker. `app.room(name)` makes one; it holds no state of its own.

    `since` is the cursor of the last event that a client saw, or "start" for all that history holds.
    With "start" or "now", the first event is a `join` with no data, which gives the client a cursor.
    """

    __slots__ = ("name", "_registry", "_options")

    def __init__(self, name: str, registry: RoomRegistry) -> None:
        if not isinstance(name, str):
            raise TypeError(f"A room's name is a str, not {name!r}. Try f'user:{{id}}'.")
        self.name = name
        self._registry = registry
        self._options = registry.options(name)

    def __repr__(self) -> str:
        return f"<Room {self.name!r}>"

    async def join(
        self, ws: WebSocket, *, member: Any = None, since: str | None = None, envelope: bool = False
    ) -> None:
        """Send `ws` the room's messages until it leaves or closes. Joining again changes nothing.

        `member`, any JSON value, puts the socket's user in `members()`. With `envelope`, the socket
        gets JSON events with cursors instead of bare data.
        """
        if not (loop := ws.request.channel.loop).in_event_loop():  # another thread worker's socket
            join = partial(self.join, ws, member=member, since=since, envelope=envelope)
            await asyncio.wrap_future(loop.submit(join))
            return
        listener = SocketListener(None if member is None else _identify(member), envelope)
        feed = self._open_feed()
        connection: WebSocketConnection | None = None

        def leave(_: object = None) -> None:
            if feed.sockets.get(ws) is leave:
                del feed.sockets[ws]
            if connection:
                connection.forget_on_close(leave)
            feed.remove(listener)

        if feed.sockets.setdefault(ws, leave) is not leave:
            return
        try:
            # First the room, then the handshake: a client that sees its socket open is already a member.
            await feed.add(listener, since)
            connection = await open_connection(ws)
        except BaseException:
            leave()
            raise
        if connection.outcome:
            leave()
        else:
            connection.on_close += (leave,)
            listener.open(connection)
            feed.start(listener)

    async def leave(self, ws: WebSocket) -> None:
        if not (loop := ws.request.channel.loop).in_event_loop():
            await asyncio.wrap_future(loop.submit(self.leave, ws))
        elif (feed := self._registry.here().feeds.get(self.name)) and (leave := feed.sockets.get(ws)):
            leave()

    async def publish(self, data: Any) -> str:
        """Send text, bytes or any JSON value to every member. Returns its cursor once it has its place."""
        return await self._registry.run(partial(self._publish, *encode_data(data)))

    def publish_threadsafe(self, data: Any) -> Future[str]:
        """`publish` from any thread. It blocks a thread that is far ahead; the future gives the cursor."""
        kind, payload = encode_data(data)
        rooms = self._registry.anywhere()
        has_slot = rooms.thread_slots.acquire(blocking=not _in_a_loop())
        future = asyncio.run_coroutine_threadsafe(self._publish(kind, payload, rooms), rooms.loop)
        if has_slot:
            future.add_done_callback(lambda _: rooms.thread_slots.release())
        return future

    async def members(self) -> list[Any]:
        """Who is present, on any worker: each member once, however many sockets it has."""
        return await self._registry.run(self._members)

    def subscribe(self, since: str | None = None) -> Subscription:
        """`async with room.subscribe() as events: async for event in events: ...`"""
        return Subscription(self._open_feed, since)

    async def _publish(self, kind: str, payload: bytes, rooms: LoopRooms) -> str:
        return str(await rooms.backplane.publish(self.name, self._options, kind, payload))

    async def _members(self, rooms: LoopRooms) -> list[Any]:
        members = await rooms.backplane.members(self.name)
        # Events may have overtaken that answer. A list sent to a socket now must not undo what it was told.
        if (feed := rooms.feeds.get(self.name)) and feed.position.epoch:
            members = feed.members
        return [msgspec.json.decode(member) for member in sorted(members)]

    def _open_feed(self) -> Feed:
        return self._registry.here().open_feed(self.name, self._options)


def _identify(member: Any) -> str:
    """Equal values give equal text, whatever the order of their keys."""
    return msgspec.json.encode(msgspec.json.decode(encode_json(member)), order="sorted").decode()


def _in_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
