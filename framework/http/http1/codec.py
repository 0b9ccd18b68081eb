"""The `codec` stage of an HTTP/1 connection. A subclass supplies the parser of request heads.

One request is let through at a time: the next is not parsed until the response to the last has been
written and the channel is writable. That keeps pipelined responses in order and bounds their memory.
A bad request is raised as an `HTTPException`, for the `handler` stage to answer.

Whether a connection stays open after a response is decided only here, in `_decide_keep_alive`.
"""

import re
from abc import abstractmethod
from asyncio import TimerHandle
from typing import Any
from urllib.parse import quote_from_bytes

from framework.channel import ChannelHandlerContext, Decoder
from framework.channel.decoder import CONTINUE
from framework.http.config import ConnectionConfig
from framework.http.errors import HTTPException
from framework.http.http1.chunked import ChunkedReader
from framework.http.http1.encoder import is_unframed, start_stream, write_whole
from framework.http.limits import MAX_HEADERS
from framework.http.responses import Response
from framework.http.wire.messages import CHUNKED, END_OF_BODY, BodyChunk, RequestHead
from framework.http.wire.writer import BodyWriter

_MAX_BLANK_LINES = 4  # some clients send a blank line after a body (RFC 9112 section 2.2)
# A shorter head cannot exceed MAX_HEADERS, so its lines need not be counted.
_SHORT_HEAD = MAX_HEADERS * len(b"a:\r\n")
_BARE_LF = re.compile(rb"\n(?<!\r\n)")
# Up to this much of an unread body is read and discarded. For more, a new connection is cheaper.
_SKIP_LIMIT = 64 * 1024
_STREAM_ENDED = Response()  # for keep-alive, a stream that has ended counts as a whole response
_ASCII = bytes(range(128))


class HttpCodec(Decoder):
    __slots__ = (
        "_config", "_limits", "_channel", "_request", "_in_body", "_remaining", "_chunks",
        "_searched", "_blank_lines", "_head_timer", "_stream",
    )  # fmt: skip

    def __init__(self, config: ConnectionConfig) -> None:
        super().__init__()
        self._config, self._limits = config, config.limits
        self._request: RequestHead | None = None  # the one whose response is still to be written
        self._in_body = False
        self._remaining = self._searched = self._blank_lines = 0
        self._chunks: ChunkedReader | None = None
        self._head_timer: TimerHandle | None = None
        self._stream: BodyWriter | None = None

    @abstractmethod
    def parse_head(self, head: bytes) -> RequestHead:
        """Parse one whole head. Raises `HTTPException` if it is malformed."""

    def handler_added(self, ctx: ChannelHandlerContext) -> None:
        self._channel = ctx.channel
        self._start_head_timer(ctx)

    def handler_removed(self, ctx: ChannelHandlerContext) -> None:
        self._stop_head_timer()
        super().handler_removed(ctx)

    def channel_writability_changed(self, ctx: ChannelHandlerContext) -> None:
        ctx.resume_reading()
        ctx.fire_channel_writability_changed()

    # Inbound

    def decode_lone(self, data: bytes) -> RequestHead | None:
        if self._request is None and not self._in_body and self._channel.writable:
            head, ending, rest = data.partition(b"\r\n\r\n")
            if ending and data[0] > 0x20 and len(data) <= self._limits.max_head_size:
                if rest:
                    self.buffer += rest
                return self._begin(head + ending if rest else data)
        return None

    def decode(self, ctx: ChannelHandlerContext, buffer: bytearray) -> Any:
        if self._in_body:
            return self._decode_body(buffer)
        if not buffer:
            return None
        if self._request is not None or not self._channel.writable:
            ctx.pause_reading()
            return None
        if buffer[0] < 0x21:
            return self._skip_blank_line(buffer)
        size = buffer.find(b"\r\n\r\n", self._searched, self._limits.max_head_size) + 4
        if size < 4:
            self._await_rest_of_head(ctx, buffer)
            return None
        head = bytes(buffer[:size])
        del buffer[:size]
        return self._begin(head)

    def _begin(self, head: bytes) -> RequestHead:
        if self._head_timer is not None:
            self._stop_head_timer()
        self._blank_lines = 0
        if len(head) > _SHORT_HEAD and head.count(b"\n") - 2 > MAX_HEADERS:
            raise HTTPException(431, f"The request has more than {MAX_HEADERS} headers.")
        if not head.isascii():
            head = _escape_target(head)
        self._request = request = self.parse_head(head)
        if request.length:
            self._in_body, self._remaining = True, request.length
            self._chunks = ChunkedReader(self._limits.max_head_size) if request.length == CHUNKED else None
        return request

    def _skip_blank_line(self, buffer: bytearray) -> Any:
        if buffer == b"\r":
            return None
        if not buffer.startswith(b"\r\n") or self._blank_lines == _MAX_BLANK_LINES:
            hint = " It looks like TLS: use http://, not https://." if buffer[0] == 0x16 else ""
            raise HTTPException(400, f"This is not an HTTP request.{hint}")
        self._blank_lines += 1
        del buffer[:2]
        return CONTINUE

    def _await_rest_of_head(self, ctx: ChannelHandlerContext, buffer: bytearray) -> None:
        limit = self._limits.max_head_size
        check_line_endings(buffer, self._searched)
        if len(buffer) >= limit:
            if buffer.find(b"\n", 0, limit) < 0:
                raise HTTPException(414, f"The request line is longer than {limit} bytes.")
            raise HTTPException(431, f"The request head is larger than {limit} bytes.")
        self._searched = max(len(buffer) - 3, 0)
        if not self._head_timer:
            self._start_head_timer(ctx)

    def _decode_body(self, buffer: bytearray) -> Any:
        if self._remaining > 0:
            data = bytes(buffer[: self._remaining])
            del buffer[: self._remaining]
            self._remaining -= len(data)
            return BodyChunk(data) if data else None
        message = self._chunks.decode(buffer) if self._chunks else END_OF_BODY
        if message is END_OF_BODY:
            self._in_body = False
            if self._head_timer is not None:
                self._stop_head_timer()
        return message

    def _start_head_timer(self, ctx: ChannelHandlerContext) -> None:
        self._head_timer = ctx.loop.call_later(self._limits.header_timeout, self._head_timed_out, ctx)

    def _stop_head_timer(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
        self._head_timer, self._searched = None, 0

    def _head_timed_out(self, ctx: ChannelHandlerContext) -> None:
        seconds = self._limits.header_timeout
        ctx.fire_exception_caught(HTTPException(408, f"The request head took more than {seconds:g} seconds."))

    # Outbound

    def write(self, ctx: ChannelHandlerContext, message: Any) -> None:
        request = self._request or _unparsed_request()
        if isinstance(message, Response):
            if message.status_code < 200:
                write_whole(ctx, request, message)
                return
            self._decide_keep_alive(request, message)
            if message.streamed:
                self._stream = start_stream(ctx, request, message)
                return
            write_whole(ctx, request, message)
        elif self._stream and isinstance(message, BodyChunk):
            self._stream.write(message.data)
            return
        elif self._stream and message is END_OF_BODY:
            self._stream.end()
            self._stream = None
            if request.keep_alive:
                self._decide_keep_alive(request, _STREAM_ENDED)
        else:
            ctx.write(message)
            return
        if request.keep_alive:
            self._request = None
            if self._in_body:
                # The rest of the body is only discarded, so it gets a fixed time, however it progresses.
                self._start_head_timer(ctx)
            if self.buffer:
                ctx.resume_reading()
        else:
            self._request = request
            ctx.close()

    def _decide_keep_alive(self, request: RequestHead, response: Response) -> None:
        if not request.keep_alive:
            if request is self._request:  # the client has said that no other request will come
                # A channel that lingers discards input for a while before it closes, because unread input
                # would cause a reset that could lose the response. That is needed only if input may remain.
                self._channel.linger = self._in_body or not self._channel.reading
        elif (
            self.input_ended
            or not self._config.keep_alive
            or (response.own_headers is not None and response.headers.has_token("connection", "close"))
            or (request.version == "1.0" and is_unframed(response))
            # A streamed response may still read the body. This method is called again when it ends.
            or (self._in_body and not response.streamed and not self._can_skip_body(request, response))
        ):
            request.keep_alive = False

    def _can_skip_body(self, request: RequestHead, response: Response) -> bool:
        """Whether the unread part of the request's body is small, and certain to arrive."""
        uncertain = self._chunks or request.expects_continue or response.status_code == 408
        return not uncertain and self._remaining <= _SKIP_LIMIT


def check_line_endings(head: bytes | bytearray, start: int = 0) -> None:
    """Refuse a bare LF. Proxies disagree about whether it ends a line, which allows request smuggling."""
    if _BARE_LF.search(head, start):
        raise HTTPException(400, "Lines of a request head must end with CRLF, not a bare LF.")


def _escape_target(head: bytes) -> bytes:
    """Percent-encode the non-ASCII bytes of the target, which some clients, such as curl, send as typed."""
    line, ending, fields = head.partition(b"\r\n")
    method, space, rest = line.partition(b" ")
    return b"".join([method, space, quote_from_bytes(rest, _ASCII).encode(), ending, fields])


def _unparsed_request() -> RequestHead:
    """Stands in for a request whose head could not be read. As HTTP/1.0, it closes its connection."""
    return RequestHead("GET", "/", "1.0", [])
