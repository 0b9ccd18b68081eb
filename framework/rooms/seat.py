"""A WebSocket's place in a room."""

import logging
from collections.abc import Callable
from functools import partial

from framework.rooms.events import Announcements, RoomEvent
from framework.rooms.feed import Feed
from framework.rooms.listener import Departure
from framework.websocket.connection import WebSocketConnection
from framework.websocket.messages import RESTARTING
from framework.websocket.websocket import WebSocket, open_connection

logger = logging.getLogger("framework.rooms")

_RELOAD_GRACE = 5.0  # a client that a reload sends away is expected back, whatever `leave_grace` is


class Seat:
    """Its backlog is the connection's own write queue, so a broadcast never waits for anyone.

    Until it is started it holds back what it is given, so the handshake, or anything else, can go first.
    """

    __slots__ = ("member", "meta", "envelope", "connection", "_feed", "_holder", "_takes_updates", "_held")

    def __init__(self, feed: Feed, holder: object, member: str | None, meta: str, envelope: bool) -> None:
        self.member = member
        self.meta = meta
        self.envelope = envelope
        self.connection: WebSocketConnection | None = None
        self._feed = feed
        self._holder = holder
        self._takes_updates = bool(meta)  # a client that knows nothing of meta may not know that event
        self._held: list[Callable[[], None]] | None = []

    async def take(self, ws: WebSocket, since: str | None) -> bool:
        """Enter the room, and accept `ws` if that is still to do. Returns whether it is still open."""
        self._feed.seats[self._holder] = self
        try:
            # First the room, then the handshake: a client that sees its socket open is already a member.
            await self._feed.add(self, since)
            self.connection = connection = await open_connection(ws)
        except BaseException:
            self.leave()
            raise
        if connection.outcome:
            self._closed(connection)
        elif self in self._feed:
            connection.on_close.append(self._closed)
        return not connection.outcome

    def start(self) -> None:
        """Let the room's events flow."""
        held, self._held = self._held, None
        for deliver in held or ():
            deliver()
        self._feed.start(self)

    def leave(self, returning: bool = False) -> None:
        """A member who is `returning` on another connection stays present for a while."""
        self._feed.remove(self, min_grace=_RELOAD_GRACE if returning else 0.0)

    # As a listener

    def deliver(self, event: RoomEvent) -> None:
        if self._held is not None:
            if event.position:
                self._held.append(partial(self.deliver, event))
        elif not self.connection or not (event.position or self.connection.channel.writable):
            pass
        elif self.envelope:
            self.connection.push(event.envelope)
        elif event.type == "message":
            self.connection.push(event.bare)
        elif event.type == "gap":
            logger.debug("A socket without envelopes cannot be told of a gap in room %r", event.room)

    def announce(self, announcements: Announcements) -> None:
        self._takes_updates |= bool(self.meta)
        if not self.envelope:
            pass
        elif self._held is not None:
            self._held.append(partial(self.announce, announcements))
        elif self.connection:
            burst = announcements.with_updates if self._takes_updates else announcements.without_updates
            burst.push_to(self.connection)

    def departed(self, why: Departure) -> None:
        del self._feed.seats[self._holder]
        if self.connection:
            self.connection.forget_on_close(self._closed)

    async def wait_until_ready(self) -> None:
        if self.connection:
            await self.connection.channel.wait_writable()

    def _closed(self, connection: WebSocketConnection) -> None:
        self.leave(returning=connection.outcome is not None and connection.outcome.code == RESTARTING)
