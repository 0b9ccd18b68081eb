"""An HTTP request, as ASGI messages."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from framework.asgi.response import ResponseSender, stems_from_disconnect
from framework.asgi.types import AsgiApp, Message
from framework.asgi.writers import Pipe
from framework.http.errors import HTTPException
from framework.http.exchange import OVER, Body, ResponseWriter
from framework.http.request import Request
from framework.http.responder import Delegate
from framework.http.responses import Response

_ANSWERED = Response()  # returned once the application has answered; the exchange then ignores it


class HttpCall(ResponseSender):
    """The `receive` and `send` of one HTTP request."""

    __slots__ = ("_request", "_body", "_more_body", "_body_failed", "_read_lock")

    def __init__(self, request: Request, writer: ResponseWriter, flushes: bool = True) -> None:
        ResponseSender.__init__(self, request.exchange, writer, flushes)
        self._request = request
        self._body: Body | None = None
        self._more_body, self._body_failed = True, False
        self._read_lock: asyncio.Lock | None = None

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
        if self._more_body and self.writer.stage is not OVER:
            try:
                piece = await self._read() if self._request.head.length else self._no_body()
                if piece is not None:
                    return {"type": "http.request", "body": piece, "more_body": self._more_body}
            except HTTPException as error:  # too large, too slow or cut off
                self._body_failed = True
                self.writer.refuse(error)
            except RuntimeError:
                # After the response, this only means that the body is gone.
                if self._exchange.stage is not OVER:
                    raise
        if not self._body_failed:
            await (writer := self.writer).wait_over()
            if self.writer is not writer:  # it has been replaced by a `Sink` meanwhile
                await self.writer.wait_over()
        return {"type": "http.disconnect"}

    def _no_body(self) -> bytes:
        self._more_body = False
        return b""

    async def _read(self) -> bytes | None:
        """The next piece of the body, or `None` if another caller has had the last."""
        if not (body := self._body or self._request.claim_body()):
            return self._no_body()
        self._body = body
        if body.complete and not self._read_lock:
            self._more_body = False
            return await body.read(self._request.body_limit)
        self._read_lock = self._read_lock or asyncio.Lock()
        async with self._read_lock:
            if not self._more_body:
                return None
            piece = await body.read(self._request.body_limit)
            self._more_body = not body.complete
            return piece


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
