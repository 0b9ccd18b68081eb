"""The client's end of a WebSocket, on the stream that httpx hands over after a 101.

The logic is written once, as coroutines, in `AsyncWebSocketSession`. For tests that do not await, the stream
blocks instead. The coroutines then never suspend, so `WebSocketSession` can run each to its end without an
event loop.
"""

import inspect
import time
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

import httpcore
import httpx
import msgspec
from wsproto.connection import Connection, ConnectionState, ConnectionType
from wsproto.events import BytesMessage, CloseConnection, Event, Message, Ping, TextMessage

from framework.typed import encode_json
from framework.websocket.messages import DROPPED, NORMAL
from framework.websocket.websocket import WebSocketClosed

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_READ_SIZE = 64 * 1024


class WebSocketRefused(Exception):
    """The handshake was answered with `response` instead of a 101."""

    def __init__(self, response: httpx.Response) -> None:
        super().__init__(f"The WebSocket was refused with {response.status_code}: {response.text:.200}")
        self.response = response
        self.status_code = response.status_code


class AsyncWebSocketSession:
    """A `timeout` is in seconds, and defaults to the test client's. `check` raises a handler's exception."""

    def __init__(self, response: httpx.Response, check: Callable[[], None]) -> None:
        self.response = response
        self.subprotocol: str | None = response.headers.get("sec-websocket-protocol")
        self.close_code: int | None = None  # once the server's Close frame has been read; 1006 if none came
        self.close_reason: str | None = None
        self._stream = response.extensions["network_stream"]
        self._check = check
        self._timeout: float | None = response.request.extensions["timeout"]["read"]
        self._protocol = Connection(ConnectionType.CLIENT)
        self._fragments: list[Any] = []
        self._inbox: deque[str | bytes] = deque()

    async def send(self, message: str | bytes) -> None:
        if self._protocol.state is not ConnectionState.OPEN:
            raise self._closed()
        await self._write(TextMessage(message) if isinstance(message, str) else BytesMessage(message))

    async def send_json(self, value: Any) -> None:
        await self.send(encode_json(value).decode())

    async def receive(self, timeout: float | None = None) -> str | bytes:
        """The next message. Raises `WebSocketClosed` after the last, or `TimeoutError`."""
        await self._read_until(lambda: self._inbox, "a message", timeout)
        if not self._inbox:
            raise self._closed()
        return self._inbox.popleft()

    async def receive_json(self, timeout: float | None = None) -> Any:
        return msgspec.json.decode(await self.receive(timeout))

    async def wait_closed(self, timeout: float | None = None) -> int:
        """Wait for the server to close, and return its code. Earlier messages can still be received."""
        await self._read_until(lambda: False, "the close", timeout)
        self._check()
        return self.close_code or DROPPED

    async def close(self, code: int = NORMAL, reason: str = "") -> None:
        if self._protocol.state is ConnectionState.OPEN:
            await self._write(CloseConnection(code, reason))
        await self.wait_closed()

    def _closed(self) -> WebSocketClosed:
        self._check()
        return WebSocketClosed(self.close_code or DROPPED, self.close_reason or "")

    async def _write(self, event: Event) -> None:
        with suppress(httpcore.WriteError):  # the server has closed, and reading will tell why
            await _outcome(self._stream.write(self._protocol.send(event), self._timeout))

    async def _read_until(self, condition: Callable[[], object], what: str, timeout: float | None) -> None:
        timeout = self._timeout if timeout is None else timeout
        started = time.monotonic()
        while not condition() and self.close_code is None:
            left = None if timeout is None else started + timeout - time.monotonic()
            if left is not None and left <= 0:
                self._check()
                raise TimeoutError(f"Waited {timeout:g}s for {what} on {self.response.url.path}.")
            with suppress(httpcore.ReadTimeout):
                await self._read(left)

    async def _read(self, timeout: float | None) -> None:
        try:
            data = await _outcome(self._stream.read(_READ_SIZE, timeout))
        except httpcore.ReadError:
            data = b""
        self._protocol.receive_data(data or None)
        for event in self._protocol.events():
            if isinstance(event, Message):
                self._fragments.append(event.data)
                if event.message_finished:
                    self._inbox.append(("" if isinstance(event.data, str) else b"").join(self._fragments))
                    self._fragments.clear()
            elif isinstance(event, Ping) and self._protocol.state is ConnectionState.OPEN:
                await self._write(event.response())
            elif isinstance(event, CloseConnection):
                self.close_code, self.close_reason = int(event.code), event.reason or ""
                if self._protocol.state is ConnectionState.REMOTE_CLOSING:
                    await self._write(event.response())


class WebSocketSession:
    """`AsyncWebSocketSession`, for tests that do not await."""

    def __init__(self, session: AsyncWebSocketSession) -> None:
        self._session = session
        self.response, self.subprotocol = session.response, session.subprotocol
        self.send = _blocking(session.send)
        self.send_json = _blocking(session.send_json)
        self.receive = _blocking(session.receive)
        self.receive_json = _blocking(session.receive_json)
        self.wait_closed = _blocking(session.wait_closed)
        self.close = _blocking(session.close)

    @property
    def close_code(self) -> int | None:
        return self._session.close_code

    @property
    def close_reason(self) -> str | None:
        return self._session.close_reason


def _blocking(function: Callable[Arguments, Coroutine[Any, Any, Result]]) -> Callable[Arguments, Result]:
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        try:
            function(*args, **kwargs).send(None)
        except StopIteration as end:
            result: Result = end.value
            return result
        raise RuntimeError("A blocking stream cannot suspend.")

    return call


async def _outcome(result: Any) -> Any:
    """What a method of httpcore's stream gives, whether that stream is the async or the blocking kind."""
    return await result if inspect.isawaitable(result) else result
