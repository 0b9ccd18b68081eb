"""Many small messages for many sockets, at the cost of one write to each."""

from framework.websocket.codecs.codec import plain_frame, sole_codec
from framework.websocket.connection import WebSocketConnection
from framework.websocket.messages import Broadcast


class Burst(Broadcast):
    """To our codec it is one `Broadcast`, whose frame is all of the messages' frames, uncompressed."""

    __slots__ = ("messages",)

    def __init__(self, messages: list[Broadcast]) -> None:
        self.messages = messages
        self.data = self.frame = self.compressed_frame = b"".join(map(plain_frame, messages))

    def push_to(self, connection: WebSocketConnection) -> None:
        """A stage or a codec of the user's is given the messages one by one, as it expects."""
        if len(self.messages) > 1 and sole_codec(connection.channel):
            connection.push(self)
        else:
            for message in self.messages:
                connection.push(message)
