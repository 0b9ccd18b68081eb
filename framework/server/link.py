"""The control link between the boss and one worker, whether that is a thread or a process.

The boss outlives an upgrade of this package, so it may start workers of a later version. Raise
`PROTOCOL_VERSION` with any change to these messages, to the hand-off or to how a worker is launched.
"""

import math
import socket
from collections.abc import Callable
from typing import Any

import msgspec

from framework.channel import ChannelHandler, ChannelHandlerContext, ChannelPipeline, Decoder, StreamChannel
from framework.loop import EventLoop

PROTOCOL_VERSION = 1

Counts = list[tuple[tuple[str, ...], float]]


class Message(msgspec.Struct, tag=True, array_like=True, gc=False):
    pass


# From the boss


class Drain(Message):
    """A shutdown may follow a restart, and then hurries it."""

    restart: bool


class Report(Message):
    """Asks for a `Heartbeat` now."""


# From a worker


class Ready(Message):
    pass


class Failed(Message):
    reason: str
    details: str = ""


class Heartbeat(Message):
    lag: float
    counts: Counts  # what the metrics have gained since the last one
    asked: bool = False


class Taken(Message):
    """The first `count` connections of the batch in flight are now the worker's."""

    count: int


class Closed(Message):
    count: int


class Retire(Message):
    """The worker was sent SIGTERM, and asks to be drained and replaced."""


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(
    Drain | Report | Ready | Failed | Heartbeat | Taken | Closed | Retire
).decode


class _LinkCodec(Decoder):
    """Each message is four bytes of length, then MessagePack."""

    def decode(self, ctx: ChannelHandlerContext, buffer: bytearray) -> Any:
        end = 4 + int.from_bytes(buffer[:4])
        if len(buffer) < end:
            return None
        message = _decode(buffer[4:end])
        del buffer[:end]
        return message

    def write(self, ctx: ChannelHandlerContext, message: Any) -> None:
        data = _encode(message)
        ctx.write(len(data).to_bytes(4) + data)


class _Receiver(ChannelHandler):
    def __init__(self, receive: Callable[[Any], None]) -> None:
        self._receive = receive

    def channel_read(self, ctx: ChannelHandlerContext, message: Any) -> None:
        self._receive(message)


class _Link(StreamChannel):
    __slots__ = ()

    def write(self, message: Any) -> None:
        """Either side may be gone at any moment, and the other learns of that through `on_closed`."""
        if not self.closing:
            super().write(message)


def open_link(
    loop: EventLoop, sock: socket.socket, receive: Callable[[Any], None], closed: Callable[[], None]
) -> StreamChannel:
    """Call this on `loop`. Messages go out through the channel's `write`."""

    def initialize(pipeline: ChannelPipeline) -> None:
        pipeline.add_last("codec", _LinkCodec())
        pipeline.add_last("handler", _Receiver(receive))

    channel = _Link(sock, initialize)
    channel.linger = False
    channel.write_timeout = math.inf  # the other side may be stopped in a debugger
    channel.on_closed = lambda _: closed()
    channel.attach(loop)
    return channel
