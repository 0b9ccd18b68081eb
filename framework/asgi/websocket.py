"""A WebSocket, as ASGI messages."""

from contextlib import suppress
from typing import Any

from framework.asgi.exchange import Disconnected, Exchange, checked_fields
from framework.asgi.types import Application, Message
from framework.http.errors import HTTPException
from framework.http.mappings import Fields
from framework.http.request import Request
from framework.http.responses import Response
from framework.websocket.handshake import check_handshake
from framework.websocket.messages import DROPPED, NORMAL
from framework.websocket.websocket import WebSocket, WebSocketClosed, serve_websocket


class WebSocketExchange(Exchange):
    """A decision of `None` accepts. The application's task then stands in for a route's handler."""

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._greeted = False
        self._ws: WebSocket | None = None
        self._fields: Fields = []

    async def answer(self, application: Application, scope: dict[str, Any]) -> Response:
        request = self._request
        check_handshake(request)
        scope |= {
            "type": "websocket",
            "asgi": {"version": "3.0", "spec_version": "2.5"},
            "subprotocols": request.headers.split("sec-websocket-protocol"),
            "extensions": {"websocket.http.response": {}},
        }
        task = self._launch(application, scope)
        if refusal := await self._decision:
            return refusal

        async def handler(ws: WebSocket) -> None:
            self._ws = ws
            self._taken.set()
            await task

        response = await serve_websocket(request, handler)
        response.headers.raw += self._fields
        return response

    async def receive(self) -> Message:
        if not self._greeted:
            self._greeted = True
            return {"type": "websocket.connect"}
        await self._wait_until_over()  # that is, the handshake
        if not self._ws:
            return {"type": "websocket.disconnect", "code": DROPPED, "reason": ""}
        try:
            data = await self._ws.receive()
        except WebSocketClosed as closed:
            return {"type": "websocket.disconnect", "code": closed.code, "reason": closed.reason}
        return {"type": "websocket.receive", "text" if isinstance(data, str) else "bytes": data}

    async def send(self, message: Message) -> None:
        kind, ws = message["type"], self._ws
        try:
            if ws and kind == "websocket.send":
                await ws.send(message["bytes"] if message.get("text") is None else message["text"])
            elif ws and kind == "websocket.close":
                with suppress(WebSocketClosed):
                    await ws.close(message.get("code") or NORMAL, message.get("reason") or "")
            elif not ws and kind == "websocket.http.response.start":
                self._start_response(message)
            elif not ws and kind == "websocket.http.response.body":
                await self._continue_response(message)
            elif not ws and kind == "websocket.close":
                self._refuse()
            elif not ws and self._over.is_set():
                raise WebSocketClosed(DROPPED)
            elif kind == "websocket.accept" and not (self._head or self._decision.done()):
                await self._accept(message)
            else:
                raise RuntimeError(f"The mounted application sent {kind!r} out of turn.")
        except WebSocketClosed as closed:
            raise Disconnected(str(closed)) from None

    async def _accept(self, message: Message) -> None:
        self._fields = checked_fields(message.get("headers") or ())
        self._decision.set_result(None)
        await self._taken.wait()
        if not self._ws:
            raise WebSocketClosed(DROPPED)
        await self._ws.accept(message.get("subprotocol"))

    def _refuse(self) -> None:
        if not self._decision.done():
            self._decision.set_exception(HTTPException(403))

    def _returned(self) -> None:
        if self._head:
            super()._returned()
        self._refuse()

    def _crashed(self, error: Exception) -> None:
        if self._ws:
            raise error  # to `handler`
        super()._crashed(error)
