"""A WebSocket, as ASGI messages."""

from contextlib import suppress
from typing import Any

from framework.asgi.http import Disconnected, HttpCall, stems_from_disconnect
from framework.asgi.types import AsgiApp, Message
from framework.asgi.writers import Pipe
from framework.http.errors import HTTPException
from framework.http.exchange import OVER
from framework.http.mappings import Fields, checked_fields
from framework.http.request import Request
from framework.http.responses import Response
from framework.websocket.messages import DROPPED, NORMAL
from framework.websocket.websocket import SocketWork, WebSocket, WebSocketClosed


class WebSocketCall:
    """The `receive` and `send` of one WebSocket. The application runs where a route's handler would."""

    _ws: WebSocket

    def __init__(self, request: Request, application: AsgiApp, scope: dict[str, Any]) -> None:
        self._request, self._exchange = request, request.exchange
        self._work = SocketWork(request, lambda ws: self._run(ws, application, scope))
        self._connect_sent = self._accepted = False
        self._fields: Fields = []
        self._denial: HttpCall | None = None

    async def answer(self) -> Response:
        response = await self._work.start()
        if self._fields:
            response.headers.raw += self._fields
        return response

    async def _run(self, ws: WebSocket, application: AsgiApp, scope: dict[str, Any]) -> None:
        self._ws = ws
        try:
            await application(scope, self.receive, self.send)
            if self._denial:
                self._denial.check_complete()
        except Exception as error:
            if not stems_from_disconnect(error):
                raise
        finally:
            if self._denial and not self._work.undecided:
                self._denial.writer.abort()

    async def receive(self) -> Message:
        if not self._connect_sent:
            self._connect_sent = True
            return {"type": "websocket.connect"}
        if self._exchange.stage is not OVER:  # `ws.receive` would accept the socket, so wait for that
            await self._exchange.wait_over()
        try:
            data = await self._ws.receive()
        except WebSocketClosed as closed:
            return {"type": "websocket.disconnect", "code": closed.code, "reason": closed.reason}
        return {"type": "websocket.receive", "text" if isinstance(data, str) else "bytes": data}

    async def send(self, message: Message) -> None:
        kind = message["type"]
        try:
            if not self._accepted:
                await self._send_in_handshake(kind, message)
            elif kind == "websocket.send":
                await self._ws.send(message["bytes"] if message.get("text") is None else message["text"])
            elif kind == "websocket.close":
                with suppress(WebSocketClosed):
                    await self._ws.close(message.get("code") or NORMAL, message.get("reason") or "")
            else:
                raise _out_of_order(kind)
        except WebSocketClosed as closed:
            raise Disconnected(str(closed)) from None

    async def _send_in_handshake(self, kind: str, message: Message) -> None:
        if kind.startswith("websocket.http.response."):
            self._denial = self._denial or HttpCall(self._request, Pipe(self._exchange, self._work))
            await self._denial.send({**message, "type": kind.removeprefix("websocket.")})
        elif kind == "websocket.close":
            self._work.decline(HTTPException(403))
        elif self._exchange.stage is OVER:
            raise WebSocketClosed(DROPPED)
        elif kind == "websocket.accept" and self._work.undecided and not self._denial:
            self._fields, self._accepted = checked_fields(message.get("headers") or ()), True
            await self._ws.accept(message.get("subprotocol"))
        else:
            raise _out_of_order(kind)


def _out_of_order(kind: str) -> RuntimeError:
    return RuntimeError(f"The ASGI application sent {kind!r} out of order.")
