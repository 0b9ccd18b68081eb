"""A WebSocket that has joined a room."""

import logging
from typing import cast

from framework.rooms.events import RoomEvent
from framework.websocket.codecs.codec import WebSocketCodec
from framework.websocket.connection import WebSocketConnection
from framework.websocket.messages import TRY_AGAIN_LATER, Broadcast

logger = logging.getLogger("framework.rooms")


class SocketListener:
    """Its backlog is the channel's own write queue, so a broadcast never waits for anyone."""

    __slots__ = ("member", "channel", "codec", "format", "_envelope", "_max_backlog", "_connection", "_early")

    def __init__(self, member: str | None, envelope: bool, max_backlog: int) -> None:
        self.member = member
        self._envelope = envelope
        self._max_backlog = max_backlog
        self._connection: WebSocketConnection | None = None
        self._early: tuple[RoomEvent, ...] = ()  # presence, from before the handshake was over

    def open(self, connection: WebSocketConnection) -> None:
        self._connection, early, self._early = connection, self._early, ()
        self.channel = connection.channel
        self.codec = cast(WebSocketCodec, self.channel.pipeline["codec"])
        self.format = self._envelope + 2 * self.codec.shares_compression  # equal ones get equal bytes
        for event in early:
            self.deliver(event)

    def message(self, event: RoomEvent) -> Broadcast:
        return event.envelope if self._envelope else event.bare

    def deliver(self, event: RoomEvent) -> None:
        connection = self._connection
        if connection is None:
            self._early += (event,)
        elif not self._envelope and event.type != "message":
            if event.type == "gap":
                logger.debug("A socket without envelopes cannot be told of a gap in room %r", event.room)
        elif not self.channel.writable and self._is_too_slow(event):
            connection.send_close(TRY_AGAIN_LATER, "too far behind")
        else:
            try:
                connection.ctx.write(self.message(event))
            except Exception as error:  # from a stage of the user's, which must not cost the others theirs
                self.channel.pipeline.head.fire_exception_caught(error)

    async def wait_until_ready(self) -> None:
        await self.channel.wait_writable()

    def _is_too_slow(self, event: RoomEvent) -> bool:
        channel = self.channel
        if channel.pending_bytes + event.size > self._max_backlog:
            channel.flush()  # a burst within one turn is no fault of the reader's
        return not channel.writable and channel.pending_bytes + event.size > self._max_backlog
