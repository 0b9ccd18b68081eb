"""Compressing responses with gzip."""

import re
import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing

from framework.http.request import Request
from framework.http.responses import BODILESS, Response, StreamingResponse, to_bytes
from framework.threads import FILES, run_in_thread
from framework.web.middleware.layers import vary
from framework.web.route import Endpoint

_COMPRESSIBLE = re.compile(r"text/(?!event-stream)|[^;]*[/+-](?:json|ndjson|xml|javascript|wasm)\s*(?:;|$)")
_REFUSAL = re.compile(r"q=0(?:\.0*)?")
_GZIP = 16 + zlib.MAX_WBITS
_INLINE_LIMIT = 32 * 1024  # more than this would hold the loop up, so it goes to a thread


class GZipMiddleware:
    """Compresses text of `minimum_size` bytes or more. Each piece of a stream is sent as it comes."""

    def __init__(self, *, minimum_size: int = 500, level: int = 5) -> None:
        if not 1 <= level <= 9:
            raise ValueError(f"The level of compression is from 1 to 9, not {level}.")
        self._minimum_size = minimum_size
        self._level = level

    async def __call__(self, request: Request, call_next: Endpoint) -> Response:
        response = await call_next(request)
        headers = response.headers
        etag = headers.get("etag", "")
        if response.status_code == 304:  # its headers must match the client's copy, which may be gzipped
            vary(response, "accept-encoding")
            if f"W/{etag}" in request.headers.split("if-none-match"):
                headers["etag"] = f"W/{etag}"
        if not self._is_worthwhile(response):
            return response
        vary(response, "accept-encoding")
        if response.status_code == 206 or "content-range" in headers or not _accepts_gzip(request):
            return response
        headers["content-encoding"] = "gzip"
        headers.pop("content-length", None)
        headers.pop("accept-ranges", None)
        if etag.startswith('"'):  # a strong ETag promises the same bytes, so it is made weak
            headers["etag"] = f"W/{etag}"
        if not isinstance(response, StreamingResponse):
            response.body = await _apply(lambda body: zlib.compress(body, self._level, _GZIP), response.body)
            return response
        stream = StreamingResponse(self._compress(response), response.status_code)
        stream.own_headers, stream.cut_on_drain = headers, response.cut_on_drain
        return stream

    def _is_worthwhile(self, response: Response) -> bool:
        headers = response.headers
        return (
            response.status_code not in BODILESS
            and (response.streamed or len(response.body) >= self._minimum_size)
            and bool(_COMPRESSIBLE.match(headers.get("content-type", "").lower()))
            and "content-encoding" not in headers
            and not headers.has_token("cache-control", "no-transform")
        )

    async def _compress(self, response: StreamingResponse) -> AsyncIterator[bytes]:
        compressor = zlib.compressobj(self._level, wbits=_GZIP)

        def compress(piece: bytes) -> bytes:
            return compressor.compress(piece) + compressor.flush(zlib.Z_SYNC_FLUSH)

        async with aclosing(response.pieces(zero_copy=False)) as pieces:
            async for piece in pieces:
                yield await _apply(compress, to_bytes(piece))
        yield compressor.flush()


async def _apply(compress: Callable[[bytes], bytes], data: bytes) -> bytes:
    return compress(data) if len(data) <= _INLINE_LIMIT else await run_in_thread(compress, data, limit=FILES)


def _accepts_gzip(request: Request) -> bool:
    offers = (
        "".join(offer.lower().split()).partition(";") for offer in request.headers.split("accept-encoding")
    )
    accepted = {coding: not _REFUSAL.fullmatch(weight) for coding, _, weight in offers}
    return accepted.get("gzip", accepted.get("*", False))
