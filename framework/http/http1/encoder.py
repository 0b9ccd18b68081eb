"""Responses as bytes: the head, and the framing of the body (RFC 9112 sections 4 to 7)."""

import time
from email.utils import formatdate
from functools import lru_cache
from math import floor

from framework.channel import ChannelHandlerContext
from framework.channel.stream import FileRegion
from framework.http.errors import PHRASES
from framework.http.mappings import encode_field
from framework.http.responses import BODILESS, Response, content_type
from framework.http.wire.messages import RequestHead
from framework.http.wire.writer import BodyWriter, declared_length

# The encoder writes these headers itself, and ignores any that a response has.
_FRAMING_HEADERS = frozenset({b"content-length", b"transfer-encoding", b"connection"})
_JOIN_LIMIT = 16 * 1024  # a larger body is written separately, which is cheaper than copying it


def _length_line(length: int) -> bytes:
    """The Content-Length header, and the blank line that ends the head."""
    return b"content-length: %d\r\n\r\n" % length


_PRECOMPUTED = 1024
_LENGTH_LINES = [_length_line(length) for length in range(_PRECOMPUTED)]


@lru_cache(maxsize=256)
def _first_lines(status: int, media_type: str | None, second: int | None) -> bytes:
    """The status line, Date and Content-Type. They are cached, since they change only once a second."""
    if not 100 <= status <= 599:
        raise ValueError(f"{status} is not an HTTP status code.")
    lines = f"HTTP/1.1 {status:d} {PHRASES.get(status, '')}\r\n"
    if second is not None:
        lines += f"date: {formatdate(second, usegmt=True)}\r\n"
    if media_type and status not in BODILESS:
        return lines.encode() + b"%b: %b\r\n" % encode_field("content-type", content_type(media_type))
    return lines.encode()


def _start_head(request: RequestHead, response: Response) -> bytes:
    """The head, up to the Content-Length or Transfer-Encoding that the caller adds."""
    status = response.status_code
    if response.own_headers is None:
        head = _first_lines(status, response.media_type, floor(time.time()))
    else:
        headers = response.headers
        head = _first_lines(status, None, None if "date" in headers else floor(time.time()))
        head += b"".join([b"%b: %b\r\n" % field for field in headers.raw if field[0] not in _FRAMING_HEADERS])
    if status < 200:
        return head + b"connection: upgrade\r\n" if status == 101 else head
    if not request.keep_alive:
        return head + b"connection: close\r\n"
    return head if request.version == "1.1" else head + b"connection: keep-alive\r\n"


def is_unframed(response: Response) -> bool:
    """Whether only chunks, or in HTTP/1.0 the end of the connection, can mark where the body ends."""
    return response.streamed and response.status_code not in BODILESS and declared_length(response) is None


def write_whole(ctx: ChannelHandlerContext, request: RequestHead, response: Response) -> None:
    status, body = response.status_code, response.body
    if status == 200 and response.own_headers is None and request.keep_alive and request.version == "1.1":
        head = _first_lines(200, response.media_type, floor(time.time()))  # the usual case has nothing to add
    else:
        head = _start_head(request, response)
    if status in BODILESS:
        ctx.write(head + (_LENGTH_LINES[0] if status == 205 else b"\r\n"))
    elif request.method == "HEAD":
        ctx.write(head + _length_line(len(body) or declared_length(response) or 0))
    elif (size := len(body)) < _PRECOMPUTED:
        ctx.write_on_loop(head + _LENGTH_LINES[size] + body)
    elif size <= _JOIN_LIMIT:
        ctx.write(head + _length_line(size) + body)
    else:
        ctx.write(head + _length_line(size))
        ctx.write(body)


def start_stream(ctx: ChannelHandlerContext, request: RequestHead, response: Response) -> BodyWriter:
    """Write the head. The body is framed by its declared length, in chunks, or for HTTP/1.0 by closing."""
    length = declared_length(response)
    if response.status_code in BODILESS:
        write_whole(ctx, request, response)
    elif length is not None:
        ctx.write(_start_head(request, response) + _length_line(length))
    elif request.version != "1.1":
        ctx.write(_start_head(request, response) + b"\r\n")
    else:
        ctx.write(_start_head(request, response) + b"transfer-encoding: chunked\r\n\r\n")
        if request.method != "HEAD":
            return _ChunkedWriter(ctx, request, response)
    return BodyWriter(ctx, request, response)


class _ChunkedWriter(BodyWriter):
    __slots__ = ()

    def write(self, data: bytes | FileRegion) -> None:
        if not data:  # an empty chunk would end the body
            return
        if isinstance(data, bytes) and len(data) <= _JOIN_LIMIT:
            self._ctx.write(b"%x\r\n%b\r\n" % (len(data), data))
        else:
            for piece in (b"%x\r\n" % len(data), data, b"\r\n"):
                self._ctx.write(piece)

    def end(self) -> None:
        self._ctx.write(b"0\r\n\r\n")
