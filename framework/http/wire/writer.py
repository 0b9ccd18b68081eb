"""Writing the body of a streamed response, and checking it against its Content-Length."""

from framework.channel import ChannelHandlerContext
from framework.channel.stream import FileRegion
from framework.http.responses import BODILESS, Response
from framework.http.wire.messages import RequestHead


def declared_length(response: Response) -> int | None:
    if response.own_headers is None or (value := response.own_headers.get("content-length")) is None:
        return None
    if not value.isdecimal():
        raise ValueError(f"Content-Length must be a number of bytes, not {value!r}.")
    return int(value)


class BodyWriter:
    """Passes the pieces on as they are, or none of them if the response may have no body."""

    __slots__ = ("_ctx", "_remaining", "_bodiless")

    def __init__(self, ctx: ChannelHandlerContext, request: RequestHead, response: Response) -> None:
        self._ctx = ctx
        self._remaining = declared_length(response)
        self._bodiless = request.method == "HEAD" or response.status_code in BODILESS

    def write(self, data: bytes | FileRegion) -> None:
        if self._bodiless or not data:
            return
        if self._remaining is not None:
            self._remaining -= len(data)
            if self._remaining < 0:
                raise ValueError("The response body is longer than its Content-Length.")
        self._ctx.write(data)

    def end(self) -> None:
        if self._remaining and not self._bodiless:
            raise ValueError(f"The response body ended {self._remaining} bytes short of its Content-Length.")
