"""Handlers that cut a stream of bytes into messages."""

from abc import ABC, abstractmethod
from typing import Any, Final

from framework.channel.channel import ChannelEvent, ChannelHandler, ChannelHandlerContext

# What `decode` returns when it used some input, has no message to show for it, and can go on.
CONTINUE: Final = object()

# One read can hold thousands of tiny messages. After this many, other channels get a turn.
_STEPS_PER_TURN = range(64)


class Decoder(ChannelHandler, ABC):
    """Buffers input and calls `decode` for as long as it gives messages and reading is not paused.

    The end of input is passed on only after the messages before it. A decoder that is replaced or
    removed hands its unread bytes to its successor. If `decode` raises, further input is discarded.
    """

    __slots__ = ("buffer", "input_ended", "_at_eof", "_eof_due", "_stopped")

    def __init__(self) -> None:
        self.buffer = bytearray()
        self.input_ended = False  # whether the last message has been passed on, and the end after it
        self._at_eof = self._eof_due = self._stopped = False

    @abstractmethod
    def decode(self, ctx: ChannelHandlerContext, buffer: bytearray) -> Any:
        """Remove one message from the front of `buffer` and return it, or `None` to wait for more.

        A call that removes or replaces this decoder hands `buffer` on there and then, so it should
        first send what it has decoded with `ctx.fire_channel_read`, and return `None`.
        """

    def decode_lone(self, data: bytes) -> Any:
        """Most reads are exactly one message. Return it if this one is, and it need not pass the buffer."""
        return None

    def channel_read(self, ctx: ChannelHandlerContext, message: bytes) -> None:
        if self._stopped:
            self._pass_on_eof(ctx)
            return
        buffer, channel = self.buffer, ctx.channel
        if channel.reading and not buffer:
            try:
                decoded = self.decode_lone(message)
            except Exception:
                self._give_up(ctx)
                raise
            if decoded is not None:
                ctx.read_on_loop(decoded)
                return
        buffer += message
        for _ in _STEPS_PER_TURN:
            if not channel.reading or self._stopped:
                return
            try:
                decoded = self.decode(ctx, buffer)
            except Exception:
                self._give_up(ctx)
                raise
            if decoded is None:
                if self._eof_due and channel.reading:
                    self._pass_on_eof(ctx)
                return
            if decoded is not CONTINUE:
                ctx.read_on_loop(decoded)
        channel.yield_turn()

    def user_event(self, ctx: ChannelHandlerContext, event: object) -> None:
        if event is ChannelEvent.INPUT_SHUTDOWN:
            self._at_eof = self._eof_due = True
            self.channel_read(ctx, b"")
            return
        ctx.fire_user_event(event)
        if event is ChannelEvent.READING_RESUMED:
            self.channel_read(ctx, b"")

    def handler_removed(self, ctx: ChannelHandlerContext) -> None:
        self._stopped, self._eof_due = True, False
        if not ctx.channel.closed:
            if self.buffer:
                ctx.fire_channel_read(bytes(self.buffer))
            if self._at_eof:
                ctx.fire_user_event(ChannelEvent.INPUT_SHUTDOWN)
        self.buffer.clear()

    def _give_up(self, ctx: ChannelHandlerContext) -> None:
        self._stopped = True
        self.buffer.clear()
        ctx.loop.call_soon(self._pass_on_eof, ctx)

    def _pass_on_eof(self, ctx: ChannelHandlerContext) -> None:
        if self._eof_due:
            self._eof_due, self.input_ended = False, True
            ctx.fire_user_event(ChannelEvent.INPUT_SHUTDOWN)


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
        self._searched = 0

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
