"""The `codec` stage of an HTTP/2 connection, which cuts its input into frames (RFC 9113 section 4).

h2 could do that, but it gathers 16 MiB of a frame before it looks at the length, and if one frame of a
read is bad, it drops the events of all the others. So it is given one frame at a time, already measured.
"""

import struct
from asyncio import TimerHandle
from typing import Any

from h2.errors import ErrorCodes

from framework.channel import ChannelHandlerContext, Decoder
from framework.channel.decoder import CONTINUE
from framework.http.limits import Limits

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RST_STREAM, SETTINGS, GOAWAY, CONTINUATION = 0, 1, 3, 4, 7, 9
END_STREAM, END_HEADERS = 0x1, 0x4

MAX_FRAME_SIZE = 16 * 1024  # the protocol's default, which we keep in both directions
MAX_CONTINUATIONS = 32
MAX_SETTINGS = 32

_HEADER_SIZE = 9
_SETTING_SIZE = 6
_read_header = struct.Struct("!IB").unpack_from


class Violation(Exception):
    """The client has broken a rule or passed a bound, which ends its connection with a GOAWAY."""

    def __init__(self, code: ErrorCodes, reason: str) -> None:
        super().__init__(reason)
        self.code = code


def limit_exceeded(reason: str) -> Violation:
    return Violation(ErrorCodes.ENHANCE_YOUR_CALM, reason)


def header_list_bound(limits: Limits) -> int:
    """A head that is somewhat too large is still decoded, so that it costs only its own stream a 431."""
    return limits.max_head_size + 64 * 1024


class FrameDecoder(Decoder):
    """Each message is the bytes of one frame, or of a HEADERS frame with all of its CONTINUATION frames."""

    __slots__ = ("_limits", "_greeted", "_block_size", "_continuations", "_timer")

    def __init__(self, limits: Limits) -> None:
        super().__init__()
        self._limits = limits
        self._greeted = False
        self._block_size = self._continuations = 0  # of an unfinished header block at the front of the buffer
        self._timer: TimerHandle | None = None

    def handler_added(self, ctx: ChannelHandlerContext) -> None:
        self._start_timer(ctx)

    def handler_removed(self, ctx: ChannelHandlerContext) -> None:
        self._stop_timer()
        super().handler_removed(ctx)

    def decode(self, ctx: ChannelHandlerContext, buffer: bytearray) -> Any:
        if not self._greeted:
            return self._take_preface(buffer)
        start = self._block_size
        if len(buffer) < start + _HEADER_SIZE:
            return self._await_rest(ctx, buffer)
        word, flags = _read_header(buffer, start)
        size, kind = word >> 8, word & 0xFF
        if size > MAX_FRAME_SIZE:
            raise Violation(ErrorCodes.FRAME_SIZE_ERROR, f"A frame is larger than {MAX_FRAME_SIZE} bytes.")
        if (kind == CONTINUATION) != (start > 0):
            raise Violation(ErrorCodes.PROTOCOL_ERROR, "A CONTINUATION frame is missing or out of place.")
        if kind == SETTINGS and size > MAX_SETTINGS * _SETTING_SIZE:
            raise limit_exceeded(f"A SETTINGS frame has more than {MAX_SETTINGS} entries.")
        end = start + _HEADER_SIZE + size
        if len(buffer) < end:
            return self._await_rest(ctx, buffer)
        if start:
            self._check_block(end)
        if (start or kind == HEADERS) and not flags & END_HEADERS:
            self._block_size = end
            return CONTINUE
        self._block_size = self._continuations = 0
        if self._timer:
            self._stop_timer()
        frame = bytes(buffer[:end])
        del buffer[:end]
        return frame

    def _take_preface(self, buffer: bytearray) -> object:
        if not PREFACE.startswith(buffer[: len(PREFACE)]):
            raise Violation(ErrorCodes.PROTOCOL_ERROR, "This is not the preface of HTTP/2.")
        if len(buffer) < len(PREFACE) + _HEADER_SIZE:
            return None
        del buffer[: len(PREFACE)]
        if buffer[3] != SETTINGS:
            raise Violation(ErrorCodes.PROTOCOL_ERROR, "The first frame must be SETTINGS.")
        self._greeted = True
        return CONTINUE

    def _check_block(self, size: int) -> None:
        self._continuations += 1
        if self._continuations > MAX_CONTINUATIONS:
            raise limit_exceeded(f"A request head has more than {MAX_CONTINUATIONS} CONTINUATION frames.")
        if size > header_list_bound(self._limits):
            raise limit_exceeded(f"A request head is far larger than {self._limits.max_head_size} bytes.")

    def _await_rest(self, ctx: ChannelHandlerContext, buffer: bytearray) -> object:
        if not self._timer and len(buffer) > 3 and buffer[3] == HEADERS:
            self._start_timer(ctx)
        return None

    def _start_timer(self, ctx: ChannelHandlerContext) -> None:
        """No other frame may be sent during an unfinished head, so a late head ends the connection."""
        seconds = self._limits.header_timeout
        late = limit_exceeded(f"The preface or a request head took more than {seconds:g} seconds.")
        self._timer = ctx.loop.call_later(seconds, ctx.fire_exception_caught, late)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
