"""Small ready-made handlers: one that detects idle connections, and one that splits input into lines."""

from asyncio import TimerHandle

from framework.channel.channel import ChannelEvent, ChannelHandler, ChannelHandlerContext
from framework.channel.decoder import Decoder


class IdleHandler(ChannelHandler):
    """Sends `ChannelEvent.IDLE` after each `timeout` seconds in which no byte arrived or was sent.

    With `count_writes=False`, only arriving bytes count. Messages do not pass through this handler.
    The channel records the times of its last read and write, and a timer here checks them.
    """

    __slots__ = ("_timeout", "_count_writes", "_timer")

    def __init__(self, timeout: float, *, count_writes: bool = True) -> None:
        if timeout <= 0:
            raise ValueError(f"timeout must be above 0, not {timeout}")
        self._timeout = timeout
        self._count_writes = count_writes

    def handler_added(self, ctx: ChannelHandlerContext) -> None:
        self._timer: TimerHandle = ctx.loop.call_later(self._timeout, self._check, ctx)

    def handler_removed(self, ctx: ChannelHandlerContext) -> None:
        self._timer.cancel()

    def _check(self, ctx: ChannelHandlerContext) -> None:
        channel = ctx.channel
        last = max(channel.last_read, channel.last_write) if self._count_writes else channel.last_read
        if last + self._timeout > ctx.loop.time():
            self._timer = ctx.loop.call_at(last + self._timeout, self._check, ctx)
        else:
            self.handler_added(ctx)
            ctx.fire_user_event(ChannelEvent.IDLE)


class LineTooLong(ValueError):
    """A peer sent more than a `LineDecoder` allows without ending the line."""


class LineDecoder(Decoder):
    """Delivers each line as `bytes`, without its LF or CRLF. A last line with no ending is dropped."""

    __slots__ = ("_max_length", "_searched")

    def __init__(self, max_length: int) -> None:
        if max_length < 1:
            raise ValueError(f"max_length must be at least 1, not {max_length}")
        super().__init__()
        self._max_length = max_length
        self._searched = 0  # how much of the buffer is known to hold no newline

    def decode(self, ctx: ChannelHandlerContext, buffer: bytearray) -> bytes | None:
        newline = buffer.find(b"\n", self._searched)
        end = len(buffer) if newline < 0 else newline
        length = end - buffer.endswith(b"\r", 0, end)
        if length > self._max_length:
            raise LineTooLong(f"A line is longer than the limit of {self._max_length} bytes.")
        if newline < 0:
            self._searched = end
            return None
        line = bytes(buffer[:length])
        del buffer[: newline + 1]
        self._searched = 0
        return line
