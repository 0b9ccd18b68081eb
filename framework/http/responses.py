"""The responses that a handler can return."""

from __future__ import annotations

import copy
import threading
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Mapping
from contextlib import closing
from contextvars import copy_context
from datetime import datetime
from io import IOBase
from typing import TYPE_CHECKING, Any, Literal, Self
from urllib.parse import quote

from framework.channel import ChannelPipeline
from framework.channel.stream import FileRegion
from framework.http.cookies import format_cookie
from framework.http.errors import HTTPException
from framework.http.mappings import Headers, encode_field
from framework.threads import CLEANUPS, STREAMS, run_in_thread
from framework.typed import encode_json

if TYPE_CHECKING:
    from framework.http.request import Request

BODILESS = frozenset({*range(100, 200), 204, 205, 304})

_BLOCK_SIZE = 256 * 1024


def content_type(media_type: str) -> str:
    needs_charset = media_type.startswith("text/") and "charset=" not in media_type.lower()
    return f"{media_type}; charset=utf-8" if needs_charset else media_type


class Response:
    """A whole response. Without a `media_type`, text is `text/plain` and bytes are a binary download."""

    media_type: str | None = None
    own_headers: Headers | None = None  # created when `headers` is first used, which is often never
    streamed = False
    _type_in_headers: str | None = None  # the `media_type` that was last copied into `own_headers`

    def __init__(
        self,
        content: str | bytes | None = None,
        status_code: int = 200,
        headers: Mapping[str, str] | None = None,
        media_type: str | None = None,
    ) -> None:
        if not 200 <= status_code <= 599:
            check_status(status_code)
        self.status_code = status_code
        if isinstance(content, str):
            self.body = content.encode()
            self.media_type = media_type or self.media_type or "text/plain"
        else:
            self.body = content if type(content) is bytes else to_bytes(content)
            self.media_type = (
                media_type or self.media_type or ("application/octet-stream" if content else None)
            )
        if headers:
            given = headers.multi_items() if isinstance(headers, Headers) else headers.items()
            self._set_headers(Headers([encode_field(name, value) for name, value in given]))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.status_code}>"

    @property
    def headers(self) -> Headers:
        if (headers := self.own_headers) is None:
            return self._set_headers(Headers([]))
        if self.media_type != self._type_in_headers:
            headers.pop("content-type", None)
            self._set_headers(headers)
        return headers

    def set_cookie(
        self,
        key: str,
        value: str = "",
        *,
        max_age: int | None = None,
        expires: datetime | None = None,
        path: str = "/",
        domain: str | None = None,
        secure: bool = False,
        httponly: bool = False,
        samesite: Literal["lax", "strict", "none"] | None = "lax",
    ) -> None:
        """Without `max_age` (seconds) or `expires`, the cookie lasts until the browser closes."""
        if not isinstance(value, str):
            raise TypeError(f"The value of cookie {key!r} must be a str, not {type(value).__name__}.")
        if not (isinstance(max_age, int | float | None) and isinstance(expires, datetime | None)):
            raise TypeError("A cookie's max_age is a number of seconds, and its expires is a datetime.")
        line = format_cookie(key, value, max_age, expires, path, domain, secure, httponly, samesite)
        self.headers.append("set-cookie", line)

    def delete_cookie(self, key: str, *, path: str = "/", domain: str | None = None) -> None:
        """`path` and `domain` must be those that the cookie was set with."""
        self.set_cookie(key, max_age=0, path=path, domain=domain)

    def copy(self) -> Self:
        """A shallow copy, whose headers can be changed without changing this response's."""
        duplicate = copy.copy(self)
        if self.own_headers is not None:
            duplicate.own_headers = Headers(list(self.own_headers.raw))
        return duplicate

    def _set_headers(self, headers: Headers) -> Headers:
        if self.media_type:
            headers.setdefault("content-type", content_type(self.media_type))
        self.own_headers, self._type_in_headers = headers, self.media_type
        return headers


def check_status(status_code: int) -> int:
    if not 200 <= status_code <= 599:
        raise ValueError(f"A response's status_code must be from 200 to 599, not {status_code}.")
    return status_code


class EncodedResult(Response):
    """The response made from a handler's result when that is not a `Response`, such as a dict."""


class HTMLResponse(Response):
    media_type = "text/html"


class JSONResponse(Response):
    media_type = "application/json"

    def __init__(
        self,
        content: Any,
        status_code: int = 200,
        headers: Mapping[str, str] | None = None,
        media_type: str | None = None,
    ) -> None:
        Response.__init__(self, encode_json(content), status_code, headers, media_type)
        self.content = content  # a gateway sends this value, not the body, for an exception handler's answer


class RedirectResponse(Response):
    def __init__(self, url: object, status_code: int = 307, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(None, status_code, headers)
        self.headers["location"] = quote(str(url), safe="%/:?#[]@!$&'()*+,;=")


class StreamingResponse(Response):
    """A body sent piece by piece, as fast as the client takes it. A plain iterator runs in a thread.

    If the client goes away, the generator is cancelled at the point where it is waiting.
    """

    streamed = True
    # If this is true and the request is a GET, a draining worker cuts the stream instead of waiting for it.
    cut_on_drain = False

    def __init__(
        self,
        content: AsyncIterable[str | bytes] | Iterable[str | bytes],
        status_code: int = 200,
        headers: Mapping[str, str] | None = None,
        media_type: str | None = None,
    ) -> None:
        if isinstance(content, str | bytes) or not isinstance(content, AsyncIterable | Iterable):
            hint = " Call the function, and pass its result." if callable(content) else ""
            raise TypeError(
                f"{type(self).__name__} needs an iterator or a generator, not {content!r:.60}.{hint}"
            )
        super().__init__(None, status_code, headers, media_type)
        self.content = content

    async def prepare(self, request: Request) -> Response:
        """The response to send for `request`. Each middleware layer calls this, so it must be idempotent."""
        return self

    async def pieces(self, zero_copy: bool) -> AsyncGenerator[bytes | FileRegion, None]:
        """The body. With `zero_copy`, a subclass may yield regions of files for the kernel to send."""
        content = self.content
        source = aiter(content if isinstance(content, AsyncIterable) else _in_thread(self._split(content)))
        try:
            async for piece in source:
                yield self._encode(piece)
        finally:
            if isinstance(source, AsyncGenerator):
                await source.aclose()

    def _split(self, content: Iterable[Any]) -> Iterable[Any]:
        """Reads a file in blocks, since iterating over its lines would cost a trip to a thread for each.

        A file that cannot seek, such as a pipe, is still read by lines, so that each is sent as it comes.
        """
        return _blocks(content) if getattr(content, "seekable", bool)() else content

    def _encode(self, piece: Any) -> bytes:
        return piece.encode() if isinstance(piece, str) else to_bytes(piece)


class Continue(Response):
    """The interim `100 Continue` response."""

    def __init__(self) -> None:
        self.status_code, self.body = 100, b""


class SwitchingProtocols(Response):
    """Once this has been written, `switch` puts the new protocol's handlers in the pipeline."""

    def __init__(self, headers: Mapping[str, str], switch: Callable[[ChannelPipeline], None]) -> None:
        super().__init__(headers=headers)
        self.status_code = 101
        self.switch = switch


def error_response(error: HTTPException) -> Response:
    return JSONResponse({"detail": error.detail}, error.status_code, error.headers)


def to_bytes(content: object) -> bytes:
    if type(content) is bytes:
        return content
    if content is None:
        return b""
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    raise TypeError(f"A response body is str or bytes, not {type(content).__name__}. Try JSONResponse.")


def _blocks(file: Any) -> Generator[str | bytes, None, None]:
    with closing(file):
        while block := file.read(_BLOCK_SIZE):
            yield block


async def _in_thread(content: Iterable[Any]) -> AsyncGenerator[Any, None]:
    """Iterates over `content` in a thread, one step at a time.

    If the stream is abandoned, the iterator is closed in a thread too. Nobody waits for that, because a step
    may be blocked for a long time. In that case the step closes the iterator when it returns.
    """
    iterator, end, lock, abandoned = iter(content), object(), threading.Lock(), False

    def step() -> Any:
        with lock:
            piece = next(iterator, end)
        if abandoned:
            close()
        return piece

    def close() -> None:
        if isinstance(iterator, Generator | IOBase) and lock.acquire(blocking=False):
            try:
                iterator.close()
            finally:
                lock.release()

    context = copy_context()  # one for all steps, so that the iterator keeps its context variables
    key = getattr(iterator, "gi_code", type(iterator))  # so that streams which block leave threads for others
    try:
        while (piece := await run_in_thread(step, limit=STREAMS, context=context, key=key)) is not end:
            yield piece
    finally:
        abandoned = True
        run_in_thread(close, limit=CLEANUPS)
