"""The HTTP response that an ASGI application sends, on its way to a `ResponseWriter`."""

import asyncio
from functools import lru_cache
from typing import Any

from framework.asgi.types import Message
from framework.asgi.writers import Sink
from framework.http.exchange import OVER, PENDING, Exchange, ResponseWriter
from framework.http.mappings import Headers, checked_fields
from framework.http.responses import BODILESS, Response, StreamingResponse, content_type, to_bytes


class Disconnected(ConnectionError):
    """What `send` raises when nobody is listening. It is not logged."""


class ResponseSender:
    """Turns `http.response.start` and `http.response.body` messages into a response.

    With `flushes`, a finished response is sent at once, in case the application goes on to block the loop.
    Otherwise it is sent at the end of the loop's turn. That is cheaper, and an application that is served by
    uvicorn with uvloop sees the same delay.
    """

    __slots__ = ("writer", "complete", "_exchange", "_head", "_length", "_flushes")

    def __init__(self, exchange: Exchange, writer: ResponseWriter, flushes: bool = True) -> None:
        self._flushes = flushes
        self.writer = writer
        self.complete = False  # whether the application has sent all of its response
        self._exchange = exchange
        self._head: Response | None = None
        self._length: bytes | None = None  # the Content-Length that it has declared

    async def send(self, message: Message) -> None:
        if (kind := message["type"]) == "http.response.start":
            self._start(message["status"], message.get("headers", ()))
            return
        if kind != "http.response.body":
            raise RuntimeError(f"The ASGI application sent {kind!r} for an HTTP request.")
        if (head := self._head) is None or self.complete:
            raise RuntimeError("The ASGI application sent a body before or after its response.")
        body, more = message.get("body"), message.get("more_body", False)
        if type(body) is not bytes:
            body = to_bytes(body)
        self.complete = not more
        # `own_headers` is `None` if `_start` kept only the media type, leaving the length to the encoder. The
        # encoder cannot measure a stream or the answer to HEAD, so those get the declared length back.
        if head.own_headers is None and (more or not body):
            head.headers.raw += checked_fields([(b"content-length", self._length)])
        if self.writer.stage is OVER:
            await asyncio.sleep(0)  # an application that listens for the disconnect hears of it first
            # The last piece is dropped without an error, so that the application goes on to whatever it does
            # after its response, such as Starlette's background tasks.
            if more:
                raise Disconnected("The response is no longer wanted.")
        elif more:
            self._start_stream(head)
            self.writer.write(body)
            await asyncio.sleep(0)  # lets the loop send the piece and serve other connections
            await self.writer.wait_writable()
        else:
            if self.writer.stage is PENDING:
                if self._length and int(self._length) != len(body) and self._exchange.has_body(head):
                    self.complete = False
                    raise RuntimeError("The ASGI application's body does not have its Content-Length.")
                head.body = body
                self.writer.respond(head)
            else:
                self.writer.write(body)
                self.writer.end()
            if self._flushes:
                self.writer.flush()
            if self.writer is not self._exchange:  # middleware may still be at work on the response
                await self._exchange.wait_over()

    def _start(self, status: int, fields: Any) -> None:
        if self._head is not None:
            raise RuntimeError("The ASGI application started its response twice.")
        match fields:
            # Most of Starlette's responses have only these two headers. Given just the media type, the
            # encoder can write the same head from its cache, as it does for our own responses.
            case [(b"content-length", length), (b"content-type", kind)] if type(kind) is bytes:
                if status not in BODILESS and (media_type := _media_type(kind)):
                    self._head, self._length = Response(b"", status, None, media_type), length
                    return
        head = Response(b"", status)
        head.own_headers = Headers(fields := checked_fields(fields))
        self._head = head
        values = dict(fields)
        if b"content-length" not in values:  # send the head now, as the body may take long
            self._start_stream(head)
        elif b"transfer-encoding" not in values:
            self._length = values[b"content-length"]

    def check_complete(self) -> None:
        if not self.complete and self.writer.stage is not OVER:
            raise RuntimeError("The ASGI application returned without finishing its response.")

    def _start_stream(self, head: Response) -> None:
        if self.writer.stage is not PENDING:
            return
        response = StreamingResponse((), head.status_code)
        response.own_headers = head.headers
        response.cut_on_drain = head.headers.get("content-type", "").startswith("text/event-stream")
        self.writer.respond(response)
        if not self._exchange.has_body(response):
            self.writer.end()
            # The response can have no body, as for HEAD, so the pieces that are still to come are discarded.
            self.writer = Sink(response)


@lru_cache(maxsize=64)
def _media_type(value: bytes) -> str | None:
    """A Content-Type as text, if the server would write that text just as the application did."""
    text = value.decode("latin-1")
    return text if text.isascii() and text.isprintable() and content_type(text) == text else None


def stems_from_disconnect(error: BaseException | None, seen: tuple[BaseException, ...] = ()) -> bool:
    """Whether `error` was caused only by `Disconnected`.

    Frameworks catch what `send` raised, and raise their own error or group. `seen` guards against cycles.
    """
    if error is None or error in seen:
        return False
    origins = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__context__]
    return isinstance(error, Disconnected) or all(
        stems_from_disconnect(each, (*seen, error)) for each in origins
    )
