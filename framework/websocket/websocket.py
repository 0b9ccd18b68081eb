"""The WebSocket that a route handler receives, and `SocketWork`, which runs that handler.

    DECIDING --the handler accepts--> SWITCHING --the 101 is written--> SWITCHED
        |                                 |
        +---------------------------------+--another response, or none--> REFUSED

The handler runs in a task of its own. The handshake request's task waits until the handler accepts or
refuses, so middleware sees the 101 or the refusal like any other response. After SWITCHED, the
`WebSocketConnection` keeps the socket's state.
"""

import asyncio
from collections.abc import Awaitable, Callable
from enum import Enum, auto
from typing import Any, Self, TypeVar, overload

import msgspec

from framework.http.errors import HTTPException
from framework.http.request import Request
from framework.http.responder import Delegate
from framework.http.responses import Response
from framework.typed import decode_json, encode_json
from framework.websocket.connection import WebSocketConnection
from framework.websocket.handshake import acceptance
from framework.websocket.messages import (
    DROPPED,
    GOING_AWAY,
    INTERNAL_ERROR,
    INVALID_DATA,
    NORMAL,
    POLICY_VIOLATION,
    TRY_AGAIN_LATER,
    Close,
    may_be_sent,
)

Value = TypeVar("Value")
Handler = Callable[["WebSocket"], Awaitable[object]]

# A handler that neither receives nor sends never learns that its socket has closed, and would hold up a
# worker that is draining. It is cancelled this many seconds after the close.
_CANCEL_DELAY = 0.5
_BUFFERS = (bytearray, memoryview)


class _State(Enum):
    DECIDING = auto()
    SWITCHING = auto()
    SWITCHED = auto()
    REFUSED = auto()


class WebSocketClosed(Exception):
    """The socket has closed. A handler that lets this through simply ends."""

    def __init__(self, code: int, reason: str = "") -> None:
        super().__init__(f"The WebSocket closed with code {code}" + (f": {reason}" if reason else "."))
        self.code = code
        self.reason = reason


class InvalidMessage(ValueError):
    """A message did not fit the type given to `receive_json`. If uncaught, it closes the socket with 1007."""


class WebSocket:
    """A route handler's socket.

    The first call of any method accepts the handshake. To refuse it, raise `HTTPException` before that.
    """

    def __init__(self, request: Request) -> None:
        self.request = request
        self._state = _State.DECIDING
        self._connection: WebSocketConnection | None = None  # once SWITCHED
        self._work: SocketWork | None = None  # while the handler runs
        self._sees_close = False  # whether the handler reads the socket, or already knows of the close

    def __repr__(self) -> str:
        return f"<WebSocket {self.request.head.summary} from {self.request.client.host or 'a local peer'}>"

    @property
    def subprotocols(self) -> list[str]:
        """The subprotocols that the client offers, its favourite first."""
        return self.request.headers.split("sec-websocket-protocol")

    @property
    def close_code(self) -> int | None:
        """`None` while open. Then the first Close frame's code, 1005 if it had none, or 1006 for no frame."""
        return outcome.code if (outcome := self._outcome) else None

    @property
    def close_reason(self) -> str | None:
        return outcome.reason if (outcome := self._outcome) else None

    async def accept(self, subprotocol: str | None = None) -> None:
        if subprotocol is not None and self._state is not _State.DECIDING:
            raise RuntimeError("The handshake has been accepted. Choose a subprotocol before any other call.")
        if subprotocol is not None and subprotocol not in self.subprotocols:
            raise ValueError(f"The client did not offer {subprotocol!r}. Choose from ws.subprotocols.")
        await self._open(subprotocol)

    async def receive(self) -> str | bytes:
        """The next message. Raises `WebSocketClosed` once those received before the close are used up."""
        try:
            return await self.__anext__()
        except StopAsyncIteration:
            raise self._closed() from None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str | bytes:
        connection = self._connection or await self._open()
        self._sees_close = True
        while not connection.inbox:
            if connection.ended:
                raise StopAsyncIteration
            await connection.changed()
        return connection.take()

    async def send(self, message: str | bytes) -> None:
        """Send text or binary data. This waits while the client is behind with its reading."""
        connection = self._connection or await self._open()
        channel = connection.channel
        if not channel.writable:
            await channel.wait_writable()
        if connection.outcome or channel.closing:
            raise self._closed()
        connection.ctx.write(bytes(message) if isinstance(message, _BUFFERS) else message)

    @overload
    async def receive_json(self, type: type[Value]) -> Value: ...
    @overload
    async def receive_json(self, type: Any = Any) -> Any: ...
    async def receive_json(self, type: Any = Any) -> Any:
        """Parse the next message as JSON of `type`, which can be any type that a request body can have.

        Raises `InvalidMessage` if the message does not fit.
        """
        message = await self.receive()
        try:
            return decode_json(message, type)
        except msgspec.DecodeError as error:
            raise InvalidMessage(str(error)) from None

    async def send_json(self, value: Any) -> None:
        await self.send(encode_json(value).decode())

    async def close(self, code: int = NORMAL, reason: str = "") -> None:
        """Close after what has been sent. The reason is cut to the 123 bytes that a Close frame holds."""
        if not may_be_sent(code):
            raise ValueError(f"{code} is not a close code. Use 1000-1003, 1007-1014 or 3000-4999.")
        connection = self._connection or await self._open()
        self._sees_close = True
        connection.channel.call(self._finish, code, reason)

    async def wait_closed(self) -> None:
        """Wait for the close, discarding what arrives meanwhile. For handlers that only send."""
        connection = self._connection or await self._open()
        self._sees_close = connection.discarding = True
        try:
            while connection.inbox:
                connection.take()
            while not connection.ended:
                await connection.changed()
        finally:
            connection.discarding = False

    @property
    def _outcome(self) -> Close | None:
        if not (connection := self._connection):
            return None
        # When the channel is lost, `connection.outcome` is not set until the loop's next turn.
        return connection.outcome or (Close(DROPPED) if connection.channel.closing else None)

    def _closed(self) -> WebSocketClosed:
        self._sees_close = True
        return WebSocketClosed(self.close_code or DROPPED, self.close_reason or "")

    async def _open(self, subprotocol: str | None = None) -> WebSocketConnection:
        if self._state is _State.DECIDING and self._work and self._work.undecided:
            self._state = _State.SWITCHING
            self._work.answer(acceptance(self.request, subprotocol, self._switched))
        if self._state in (_State.DECIDING, _State.SWITCHING):
            over = asyncio.Event()
            self.request.exchange.when_over(over.set)
            await over.wait()
        if not self._connection:  # the client has gone, or middleware has answered something else
            raise self._closed()
        return self._connection

    def _switched(self, connection: WebSocketConnection) -> None:
        self._state, self._connection = _State.SWITCHED, connection
        connection.on_close = [self._on_close]

    def _handshake_over(self) -> None:
        if self._state is not _State.SWITCHED:
            self._state = _State.REFUSED
        self.request.head.compact()

    def _is_closed(self) -> bool:
        return not self._connection or bool(self._outcome)

    def _finish(self, code: int, reason: str) -> None:
        if self._connection:
            self._connection.send_close(code, reason)
            self._connection.end_input()
        elif self._state is _State.SWITCHING:  # the handler ended between accepting and the switch
            self.request.exchange.when_over(lambda: self._finish(code, reason))

    def _on_close(self, _: WebSocketConnection) -> None:
        if self._work and (runner := self._work.runner).draining:
            runner.loop.call_later(_CANCEL_DELAY, self._cancel_if_not_listening)

    def _cancel_if_not_listening(self) -> None:
        oblivious = not self._sees_close and not (self._connection and self._connection.inbox)
        if oblivious and self._work and self._work.task:
            self._work.task.cancel()


async def open_connection(ws: WebSocket) -> WebSocketConnection:
    """Accept the handshake if it is still pending, and return the socket's `handler` stage."""
    return ws._connection or await ws._open()


def serve_websocket(request: Request, handler: Handler) -> Awaitable[Response]:
    """Start `handler` for a request that has passed `check_handshake`. Gives the 101, or raises a refusal."""
    return SocketWork(request, handler).start()


class SocketWork(Delegate):
    """One run of a WebSocket route's handler. The way that it ends decides the socket's close code."""

    __slots__ = ("_ws", "_handler")

    kind = "websocket"

    def __init__(self, request: Request, handler: Handler) -> None:
        super().__init__(request)
        self._handler = handler
        self._ws = ws = WebSocket(request)
        ws._work = self
        request.exchange.when_over(ws._handshake_over)

    def perform(self) -> Awaitable[object]:
        handler = self._handler
        del self._handler  # or its arguments would stay in memory for as long as the socket is open
        return handler(self._ws)

    def fail(self, error: BaseException) -> None:
        if not self.decline(error):
            code, reason = self._close_code_for(error)
            if code == NORMAL:
                self.error = None
            self._ws._finish(code, reason)

    def finish(self) -> None:
        if self.error is not None:  # it was cancelled, or `fail` has already dealt with the error
            self.decline(HTTPException(503))
        elif self.undecided:
            self.decline(HTTPException(403, "The handler returned without accepting the WebSocket."))
        self._ws._work = None
        self._ws._finish(NORMAL if self.error is None else GOING_AWAY, "")

    def _close_code_for(self, error: BaseException) -> tuple[int, str]:
        """The close code and reason for a handler that ended with `error`."""
        if isinstance(error, BaseExceptionGroup):  # from a TaskGroup
            return max(self._close_code_for(each) for each in error.exceptions)
        if isinstance(error, WebSocketClosed) and self._ws._is_closed():
            return NORMAL, ""
        if isinstance(error, InvalidMessage):
            return INVALID_DATA, str(error)
        if isinstance(error, HTTPException):
            return TRY_AGAIN_LATER if error.status_code == 503 else POLICY_VIOLATION, str(error.detail)
        self.report(error)
        return INTERNAL_ERROR, ""
