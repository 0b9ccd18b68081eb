"""An HTTP request, as ASGI messages."""

import asyncio
from collections.abc import Awaitable
from functools import lru_cache
from typing import Any

from framework.asgi.types import AsgiApp, Message
from framework.asgi.writers import Pipe, Sink
from framework.http.errors import HTTPException
from framework.http.exchange import OVER, PENDING, Body, ResponseWriter
from framework.http.mappings import Headers, checked_fields
from framework.http.request import Request
from framework.http.responder import Delegate
from framework.http.responses import BODILESS, Response, StreamingResponse, content_type, to_bytes

_ANSWERED = Response()  # returned once the application has answered; the exchange then ignores it


class Disconnected(ConnectionError):
    """What `send` raises when nobody is listening. It is not logged."""


class HttpCall:
    """The `receive` and `send` of one HTTP request. The response goes to `writer`.

    With `flushes`, a finished response is sent at once, in case the application goes on to block the loop.
    Otherwise it is sent at the end of the loop's turn. That is cheaper, and an application that is served by
    uvicorn with uvloop sees the same delay.
    """

    __slots__ = (
        "writer", "_request", "_flushes", "_body", "_more_body", "_body_failed", "_read_lock",
        "_head", "_length", "_complete",
    )  # fmt: skip

    def __init__(self, request: Request, writer: ResponseWriter, flushes: bool = True) -> None:
        self.writer, self._request, self._flushes = writer, request, flushes
        self._body: Body | None = None
        self._more_body, self._body_failed = True, False
        self._read_lock: asyncio.Lock | None = None
        self._head: Response | None = None
        self._length: bytes | None = None  # the Content-Length that the application has declared
        self._complete = False  # whether it has sent all of its response

    async def run(self, application: AsgiApp, scope: dict[str, Any]) -> Response:
        try:
            await application(scope, self.receive, self.send)
        except Exception as error:
            # Applications often raise when their client leaves or its body fails. That is not a crash.
            if not (self._body_failed or stems_from_disconnect(error)):
                raise
        else:
            self.check_complete()
        return _ANSWERED

    async def receive(self) -> Message:
        request = self._request
        if self._more_body and self.writer.stage is not OVER:
            try:
                body = self._body = self._body or (request.claim_body() if request.head.length else None)
                if body is None or (body.complete and not self._read_lock):
                    self._more_body = False
                    piece = await body.read(request.body_limit) if body else b""
                    return {"type": "http.request", "body": piece, "more_body": False}
                self._read_lock = self._read_lock or asyncio.Lock()  # several tasks may be receiving
                async with self._read_lock:
                    if self._more_body:
                        piece = await body.read(request.body_limit)
                        self._more_body = not body.complete
                        return {"type": "http.request", "body": piece, "more_body": self._more_body}
            except HTTPException as error:  # too large, too slow or cut off
                self._body_failed = True
                self.writer.refuse(error)
            except RuntimeError:
                # After the response, this only means that the body is gone.
                if request.exchange.stage is not OVER:
                    raise
        if not self._body_failed:
            await (writer := self.writer).wait_over()
            if self.writer is not writer:  # it has been replaced by a `Sink` meanwhile
                await self.writer.wait_over()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        if (kind := message["type"]) == "http.response.start":
            self._start(message["status"], message.get("headers", ()))
            return
        if kind != "http.response.body":
            raise RuntimeError(f"The ASGI application sent {kind!r} for an HTTP request.")
        if (head := self._head) is None or self._complete:
            raise RuntimeError("The ASGI application sent a body before or after its response.")
        body, more = message.get("body"), message.get("more_body", False)
        if type(body) is not bytes:
            body = to_bytes(body)
        self._complete = not more
        # `own_headers` is `None` if `_start` kept only the media type, leaving the length to the encoder. The
        # encoder cannot measure a stream or the answer to HEAD, so those get the declared length back.
        if head.own_headers is None and (more or not body):
            head.headers.raw += checked_fields([(b"content-length", self._length)])
        writer, exchange = self.writer, self._request.exchange
        if writer.stage is OVER:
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
            if writer.stage is PENDING:
                if self._length and int(self._length) != len(body) and exchange.has_body(head):
                    self._complete = False
                    raise RuntimeError("The ASGI application's body does not have its Content-Length.")
                head.body = body
                writer.respond(head)
            else:
                writer.write(body)
                writer.end()
            if self._flushes:
                writer.flush()
            if writer is not exchange:  # middleware may still be at work on the response
                await exchange.wait_over()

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
        if not self._complete and self.writer.stage is not OVER:
            raise RuntimeError("The ASGI application returned without finishing its response.")

    def _start_stream(self, head: Response) -> None:
        if self.writer.stage is not PENDING:
            return
        response = StreamingResponse((), head.status_code)
        response.own_headers = head.headers
        response.cut_on_drain = head.headers.get("content-type", "").startswith("text/event-stream")
        self.writer.respond(response)
        if not self._request.exchange.has_body(response):
            self.writer.end()
            # The response can have no body, as for HEAD, so the pieces that are still to come are discarded.
            self.writer = Sink(response)


class PipedCall(Delegate):
    """Runs the application in a task of its own, so that middleware gets a `Response` while it still runs."""

    __slots__ = ("_pipe", "_request", "_application", "_scope")

    kind = "asgi"

    def __init__(self, request: Request, application: AsgiApp, scope: dict[str, Any]) -> None:
        super().__init__(request)
        self._pipe = Pipe(request.exchange, self)
        self._request, self._application, self._scope = request, application, scope

    def perform(self) -> Awaitable[object]:
        return HttpCall(self._request, self._pipe).run(self._application, self._scope)

    def fail(self, error: BaseException) -> None:
        if not self.decline(error):
            self.report(error)

    def finish(self) -> None:
        self._pipe.abort()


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
