"""A WebSocket that has joined a room."""

import logging

from framework.rooms.events import RoomEvent
from framework.websocket.connection import WebSocketConnection

logger = logging.getLogger("framework.rooms")


class SocketListener:
    """Its backlog is the connection's own write queue, so a broadcast never waits for anyone."""

    __slots__ = ("member", "envelope", "connection", "_early")

    connection: WebSocketConnection  # once it is open

    def __init__(self, member: str | None, envelope: bool) -> None:
        self.member = member
        self.envelope = envelope
        self._early: tuple[RoomEvent, ...] | None = ()  # presence that arrives before the handshake is over

    def open(self, connection: WebSocketConnection) -> None:
        self.connection, early, self._early = connection, self._early, None
        for event in early or ():
            self.deliver(event)

    def deliver(self, event: RoomEvent) -> None:
        if self._early is not None:
            self._early += (event,)
        elif self.envelope:
            self.connection.push(event.envelope)
        elif event.type == "message":
            self.connection.push(event.bare)
        elif event.type == "gap":
            logger.debug("A socket without envelopes cannot be told of a gap in room %r", event.room)

    async def wait_until_ready(self) -> None:
        await self.connection.channel.wait_writable()
