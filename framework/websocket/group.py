"""Sending one message to thousands of WebSockets on one loop."""

from framework import counters
from framework.channel import Channel, StreamChannel
from framework.channel.group import write_encoded
from framework.websocket.codecs.codec import WebSocketCodec, compressed_frame, plain_frame, sole_codec
from framework.websocket.codecs.deflate import MIN_SIZE
from framework.websocket.connection import WebSocketConnection
from framework.websocket.messages import Broadcast


class SocketGroup:
    """A set of open WebSockets. Each is removed when its closing handshake starts.

    A message is framed once, and those bytes go straight to every socket whose only encoder is our codec.
    The message goes through the pipeline of any other socket: one with TLS or HTTP/2, one with a stage or
    codec of the user's, and one that is behind with its reading.
    """

    __slots__ = ("_connections", "_plain", "_compressing", "_via_pipeline")

    def __init__(self) -> None:
        self._connections: dict[Channel, WebSocketConnection] = {}
        # Each channel is also in exactly one of these three. `_compressing` has those that can read the one
        # compressed frame that all share. A client that asked for a smaller window is in `_plain`.
        self._plain: dict[StreamChannel, WebSocketCodec] = {}
        self._compressing: dict[StreamChannel, WebSocketCodec] = {}
        self._via_pipeline: dict[Channel, None] = {}

    def __len__(self) -> int:
        return len(self._connections)

    def add(self, connection: WebSocketConnection) -> None:
        channel, codec = connection.channel, sole_codec(connection.channel)
        if connection.outcome or channel in self._connections:
            return
        self._connections[channel] = connection
        connection.on_close.append(self.discard)
        if codec is None or not isinstance(channel, StreamChannel):
            self._via_pipeline[channel] = None
        else:
            (self._compressing if codec.shares_compression else self._plain)[channel] = codec

    def discard(self, connection: WebSocketConnection) -> None:
        channel = connection.channel
        if self._connections.pop(channel, None):
            connection.forget_on_close(self.discard)
            self._via_pipeline.pop(channel, None)
            if isinstance(channel, StreamChannel):
                self._plain.pop(channel, None)
                self._compressing.pop(channel, None)

    def broadcast(self, messages: list[Broadcast], exclude: WebSocketConnection | None = None) -> None:
        """Send `messages` to every socket. This never waits: a socket that is too far behind is closed.

        Their frames are joined, so a socket costs the same for several messages as for one.
        """
        if not (connections := self._connections):
            return
        now, excluded = next(iter(connections)).loop.now, exclude.channel if exclude else None
        rest = [each for each in self._via_pipeline if each is not excluded] if self._via_pipeline else []
        if self._plain:
            rest += write_encoded(self._plain, b"".join(map(plain_frame, messages)), now, excluded)
        if self._compressing:
            frames = [
                (plain_frame if len(each.data) < MIN_SIZE else compressed_frame)(each) for each in messages
            ]
            if any(len(each.data) >= MIN_SIZE for each in messages):
                # The shared frame enters each client's window without passing through that socket's own
                # compressor, which therefore may no longer refer back to what it has sent.
                for codec in self._compressing.values():
                    if deflate := codec.deflate:
                        deflate.reset_context()
            rest += write_encoded(self._compressing, b"".join(frames), now, excluded)
        if counters.enabled:  # the rest are counted on their way through the pipeline
            sockets = len(connections) - len(rest) - (excluded in connections)
            counters.count("messages", "sent", by=sockets * len(messages))
        for channel in rest:
            for message in messages:
                if connection := connections.get(channel):  # an earlier push may have closed it
                    connection.push(message)


class Burst(Broadcast):
    """Several small messages that each socket is sent in a single write.

    Our codec sees one `Broadcast`, whose frame is the messages' uncompressed frames joined together.
    """

    __slots__ = ("messages",)

    def __init__(self, messages: list[Broadcast]) -> None:
        self.messages = messages
        self.data = self.frame = self.compressed_frame = b"".join(map(plain_frame, messages))

    def push_to(self, connection: WebSocketConnection) -> None:
        """Push the burst whole, or as separate messages if any stage but our codec will see them."""
        if len(self.messages) > 1 and sole_codec(connection.channel):
            connection.push(self)
        else:
            for message in self.messages:
                connection.push(message)
