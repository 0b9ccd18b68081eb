"""Responses as bytes: the head, and the framing of the body (RFC 9112 sections 4 to 7)."""

import time
from email.utils import formatdate
from functools import lru_cache
from math import floor

from framework.channel import ChannelHandlerContext
from framework.channel.outbox import FileRegion
from framework.http.errors import PHRASES
from framework.http.http1.messages import RequestHead
from framework.http.mappings import encode_field
from framework.http.responses import BODILESS, Response, content_type

_OURS = frozenset({b"content-length", b"transfer-encoding", b"connection"})
_JOIN_LIMIT = 16 * 1024  # above this, a gathered write is cheaper than a copy


def _ending(length: int) -> bytes:
    return b"content-length: %d\r\n\r\n" % length


_TABULATED = 1024
_ENDINGS = [_ending(length) for length in range(_TABULATED)]


@lru_cache(maxsize=256)
def _opening(status: int, media_type: str | None, second: int | None) -> bytes:
    """The lines that a second's worth of similar responses share."""
    if not 100 <= status <= 599:
        raise ValueError(f"{status} is not an HTTP status code.")
    lines = f"HTTP/1.1 {status:d} {PHRASES.get(status, '')}\r\n"
    if second is not None:
        lines += f"date: {formatdate(second, usegmt=True)}\r\n"
    if media_type and status not in BODILESS:
        return lines.encode() + b"%b: %b\r\n" % encode_field("content-type", content_type(media_type))
    return lines.encode()


def _start_head(request: RequestHead, response: Response) -> bytes:
    """Everything but the framing of the body."""
    status = response.status_code
    if response.own_headers is None:
        head = _opening(status, response.media_type, floor(time.time()))
    else:
        headers = response.headers
        head = _opening(status, None, None if "date" in headers else floor(time.time()))
        head += b"".join([b"%b: %b\r\n" % field for field in headers.raw if field[0] not in _OURS])
    if status < 200:
        return head + b"connection: upgrade\r\n" if status == 101 else head
    if not request.keep_alive:
        return head + b"connection: close\r\n"
    return head if request.version == "1.1" else head + b"connection: keep-alive\r\n"


def declared_length(response: Response) -> int | None:
    if response.own_headers is None or (value := response.own_headers.get("content-length")) is None:
        return None
    if not value.isdecimal():
        raise ValueError(f"Content-Length must be a number of bytes, not {value!r}.")
    return int(value)


def is_unframed(response: Response) -> bool:
    """Whether only chunks, or in HTTP/1.0 the end of the connection, can mark where the body ends."""
    return response.streamed and response.status_code not in BODILESS and declared_length(response) is None


def write_whole(ctx: ChannelHandlerContext, request: RequestHead, response: Response) -> None:
    status, body = response.status_code, response.body
    if status == 200 and response.own_headers is None and request.keep_alive and request.version == "1.1":
        head = _opening(200, response.media_type, floor(time.time()))  # the usual case has nothing to add
    else:
        head = _start_head(request, response)
    if status in BODILESS:
        ctx.write(head + (_ENDINGS[0] if status == 205 else b"\r\n"))
    elif request.method == "HEAD":
        ctx.write(head + _ending(len(body) or declared_length(response) or 0))
    elif (size := len(body)) < _TABULATED:
        ctx.write(head + _ENDINGS[size] + body)
    elif size <= _JOIN_LIMIT:
        ctx.write(head + _ending(size) + body)
    else:
        ctx.write(head + _ending(size))
        ctx.write(body)


class StreamEncoder:
    """Frames a streamed body: by its declared length, in chunks, or for HTTP/1.0 by closing."""

    __slots__ = ("_ctx", "_remaining", "_chunked", "_silent")

    def __init__(self, ctx: ChannelHandlerContext, request: RequestHead, response: Response) -> None:
        self._ctx = ctx
        self._remaining = declared_length(response)
        self._chunked = self._remaining is None and request.version == "1.1"
        self._silent = request.method == "HEAD" or response.status_code in BODILESS

    def write_head(self, request: RequestHead, response: Response) -> None:
        ctx = self._ctx
        if response.status_code in BODILESS:
            write_whole(ctx, request, response)
        elif self._chunked:
            ctx.write(_start_head(request, response) + b"transfer-encoding: chunked\r\n\r\n")
        elif self._remaining is not None:
            ctx.write(_start_head(request, response) + _ending(self._remaining))
        else:
            ctx.write(_start_head(request, response) + b"\r\n")

    def write(self, data: bytes | FileRegion) -> None:
        if self._silent or not data:
            return
        if self._remaining is not None:
            self._remaining -= len(data)
            if self._remaining < 0:
                raise ValueError("The response body is longer than its Content-Length.")
        if not self._chunked:
            self._ctx.write(data)
        elif isinstance(data, bytes) and len(data) <= _JOIN_LIMIT:
            self._ctx.write(b"%x\r\n%b\r\n" % (len(data), data))
        else:
            for piece in (b"%x\r\n" % len(data), data, b"\r\n"):
                self._ctx.write(piece)

    def end(self) -> None:
        if self._silent:
            return
        if self._remaining:
            raise ValueError(f"The response body ended {self._remaining} bytes short of its Content-Length.")
        if self._chunked:
            self._ctx.write(b"0\r\n\r\n")
