"""A set of open WebSockets on one loop, and how one message reaches thousands of them."""

from framework import counters
from framework.channel import Channel, ChannelGroup
from framework.websocket.codecs.codec import compressed_frame, plain_frame, sole_codec
from framework.websocket.codecs.deflate import MIN_SIZE, Deflate
from framework.websocket.connection import WebSocketConnection
from framework.websocket.messages import Broadcast


class SocketGroup:
    """A message is framed once, and those bytes go straight to every socket whose only encoder is our codec.

    With TLS, a stage or a codec of the user's, or a backlog, a socket is sent it through its pipeline.
    A socket leaves as its closing handshake starts.
    """

    __slots__ = ("_connections", "_plain", "_compressing", "_deflates", "_piped")

    def __init__(self) -> None:
        self._connections: dict[Channel, WebSocketConnection] = {}
        self._plain, self._compressing = ChannelGroup(), ChannelGroup()
        self._deflates: dict[Channel, Deflate] = {}  # of those that are compressing
        self._piped: dict[Channel, None] = {}

    def __len__(self) -> int:
        return len(self._connections)

    def add(self, connection: WebSocketConnection) -> None:
        channel, codec = connection.channel, sole_codec(connection.channel)
        if connection.outcome or channel in self._connections:
            return
        self._connections[channel] = connection
        connection.on_close.append(self.discard)
        if codec is None:
            self._piped[channel] = None
        elif codec.deflate and codec.shares_compression:
            self._deflates[channel] = codec.deflate
            self._compressing.add(channel)
        else:
            self._plain.add(channel)

    def discard(self, connection: WebSocketConnection) -> None:
        channel = connection.channel
        if self._connections.pop(channel, None):
            connection.forget_on_close(self.discard)
            self._piped.pop(channel, None)
            (self._compressing if self._deflates.pop(channel, None) else self._plain).discard(channel)

    def broadcast(self, message: Broadcast, exclude: WebSocketConnection | None = None) -> None:
        """It waits for nobody: a socket that is too far behind is closed."""
        if not (connections := self._connections):
            return
        now, excluded = next(iter(connections)).loop.now, exclude.channel if exclude else None
        piped = [each for each in self._piped if each is not excluded] if self._piped else []
        if len(connections) > len(self._piped) + len(self._deflates):
            piped += self._plain.write_encoded(plain_frame(message), now, excluded)
        if self._deflates:
            if len(message.data) < MIN_SIZE:
                frame = plain_frame(message)
            else:
                frame = compressed_frame(message)
                for deflate in self._deflates.values():
                    deflate.forget()
            piped += self._compressing.write_encoded(frame, now, excluded)
        if counters.wanted:  # the rest are counted on their way through the pipeline
            counters.count("messages", "sent", by=len(connections) - len(piped) - (excluded in connections))
        for channel in piped:
            if connection := connections.get(channel):  # it may have just left
                connection.push(message)
