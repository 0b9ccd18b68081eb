"""A link is a channel that carries msgspec structs between two of our own loops, such as boss and worker."""

import math
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from framework.channel.channel import ChannelHandler, ChannelHandlerContext, ChannelPipeline
from framework.channel.decoder import Decoder
from framework.channel.stream import StreamChannel
from framework.loop import EventLoop


class _LinkCodec(Decoder):
    """Each message is four bytes of length, then MessagePack."""

    def __init__(self, inbound: Any) -> None:
        super().__init__()
        self._decode = msgspec.msgpack.Decoder(inbound).decode

    def decode(self, ctx: ChannelHandlerContext, buffer: bytearray) -> Any:
        end = 4 + int.from_bytes(buffer[:4])
        if len(buffer) < end:
            return None
        message = self._decode(buffer[4:end])
        del buffer[:end]
        return message

    def write(self, ctx: ChannelHandlerContext, message: Any) -> None:
        data = msgspec.msgpack.encode(message)
        ctx.write(len(data).to_bytes(4) + data)


class _Receiver(ChannelHandler):
    def __init__(self, receive: Callable[[Any], None]) -> None:
        self._receive = receive

    def channel_read(self, ctx: ChannelHandlerContext, message: Any) -> None:
        self._receive(message)


class _Link(StreamChannel):
    def write_failed(self) -> None:
        """The other side has closed. Read the messages that it sent first, and close at the end of input."""
        if self.closing:
            self.abort()
        else:
            self.write_buffer.discard()
            with suppress(OSError):
                self.socket.shutdown(socket.SHUT_RD)


def open_link(
    loop: EventLoop,
    sock: socket.socket,
    inbound: Any,
    receive: Callable[[Any], None],
    closed: Callable[[], None],
) -> StreamChannel:
    """Open a link on `sock`. Call this on `loop`'s thread, and send structs with the channel's `write`.

    `inbound` is the union of the struct types to expect. `receive` is called with each one that arrives.
    """

    def initialize(pipeline: ChannelPipeline) -> None:
        pipeline.add_last("codec", _LinkCodec(inbound))
        pipeline.add_last("handler", _Receiver(receive))

    channel = _Link(sock, initialize)
    channel.linger = False
    channel.write_timeout = math.inf  # detecting a hung worker is the supervisor's job
    channel.on_closed = lambda _: closed()
    channel.attach(loop)
    return channel
