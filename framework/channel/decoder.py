"""The base class of handlers that cut a stream of bytes into messages."""

from abc import ABC, abstractmethod
from typing import Any, Final

from framework.channel.channel import ChannelEvent, ChannelHandler, ChannelHandlerContext

# `decode` returns this when it has consumed input without completing a message, to be called again at once.
CONTINUE: Final = object()

# One read can hold thousands of tiny messages. After this many, decoding goes on in the loop's next turn.
_STEPS_PER_TURN = range(64)


class Decoder(ChannelHandler, ABC):
    """Buffers input and calls `decode` for as long as it gives messages and reading is not paused.

    The end of input is passed on only after the messages before it. A decoder that is replaced or
    removed hands its unread bytes to its successor. If `decode` raises, further input is discarded.
    """

    __slots__ = ("buffer", "input_ended", "_at_eof", "_eof_due", "_stopped")

    def __init__(self) -> None:
        self.buffer = bytearray()
        self.input_ended = False  # whether `INPUT_SHUTDOWN` has been passed on to later handlers
        self._at_eof = False  # whether `INPUT_SHUTDOWN` has arrived
        self._eof_due = False  # whether it has arrived and is waiting behind undecoded messages
        self._stopped = False  # whether `decode` has raised, or this handler has been removed

    @abstractmethod
    def decode(self, ctx: ChannelHandlerContext, buffer: bytearray) -> Any:
        """Remove one message from the front of `buffer` and return it, or `None` to wait for more.

        Removing or replacing a decoder passes its buffer to the next handler immediately. So a `decode`
        that does that must first send its message with `ctx.fire_channel_read`, and then return `None`.
        """

    def decode_lone(self, data: bytes) -> Any:
        """An optional fast path, tried while the buffer is empty, since most reads are exactly one message.

        If `data` starts with a whole message, return that message and add any rest to `self.buffer`.
        Return `None` to have all of `data` buffered for `decode`.
        """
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
                if not buffer:
                    return
                message = b""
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
