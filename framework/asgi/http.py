"""An HTTP request, as ASGI messages."""

import asyncio
from typing import Any, cast

from framework.asgi.exchange import Exchange
from framework.asgi.types import Application, Message
from framework.http.errors import HTTPException
from framework.http.http1.body import too_large
from framework.http.request import Request
from framework.http.responses import Response


class HttpExchange(Exchange):
    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._body = request.stream()
        self._more_body = True
        self._body_failed = False
        self._reading: asyncio.Task[bytes] | None = None
        self._turn = asyncio.Lock()

    async def answer(self, application: Application, scope: dict[str, Any]) -> Response:
        request = self._request
        if request.head.length > request.body_limit:
            raise too_large(request.body_limit)
        # From 2.4 on, Starlette stops listening for the disconnect, and a quiet stream outlives its client.
        scope |= {"type": "http", "method": request.method, "asgi": {"version": "3.0", "spec_version": "2.3"}}
        self._launch(application, scope)
        return cast(Response, await self._decision)

    async def receive(self) -> Message:
        async with self._turn:
            if self._more_body and not self._over.is_set():
                body = await self._read() if self._request.head.length else b""
                self._more_body = bool(body)
                if not self._body_failed:
                    return {"type": "http.request", "body": body, "more_body": self._more_body}
        await self._wait_until_over()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._start_response(message)
        elif message["type"] == "http.response.body":
            await self._continue_response(message)
        else:
            raise RuntimeError(f"The mounted application sent {message['type']!r} for an HTTP request.")

    async def _read(self) -> bytes:
        """Applications cancel `receive` freely, which must lose nothing."""
        self._reading = self._reading or asyncio.create_task(self._next_piece())
        piece, self._reading = await asyncio.shield(self._reading), None
        return piece

    async def _next_piece(self) -> bytes:
        try:
            return await anext(self._body, b"")
        except HTTPException as error:  # too large, too slow or cut off
            self._end(error)
        except Exception as error:
            if not self._over.is_set():
                self._request.service.on_crash(self._request, error)
            self._end(HTTPException(500))
        self._body_failed = True
        return b""

    def _crashed(self, error: Exception) -> None:
        if not self._body_failed:  # or it is only the application's way of saying so, and no fault of its own
            super()._crashed(error)
