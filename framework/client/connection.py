"""One WebSocket to the gateway, and the requests that travel on it."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from framework.client.errors import CallError
from framework.typed import encode_json

_PING = b'{"type":"ping"}'
_UPLOAD_SIZE = 1024  # a smaller change in the unsent bytes may be only our pings


@dataclass(slots=True, eq=False)
class Request:
    """A message that gets an answer. It outlives a connection: the next sends it again, under a new `id`."""

    fields: dict[str, Any]
    on_result: Callable[[Any], object]
    on_error: Callable[[CallError], object]
    on_item: Callable[[Any], object] | None = None  # only for a stream
    connection: "Connection | None" = None  # while it awaits its answer
    id: int = 0
    user: str | msgspec.UnsetType | None = msgspec.UNSET  # for whom a call was made, once that is known
    sent_at: float = 0.0  # the time of the first attempt that may have run
    has_items: bool = False
    is_abandoned: bool = False  # whether its caller has stopped waiting, so that it is not sent again

    @property
    def is_call(self) -> bool:
        return bool(self.fields["type"] == "call")

    @property
    def is_repeat(self) -> bool:
        return "repeat" in self.fields

    def fail(self, error: CallError) -> None:
        """A repeat that fails has an unknown outcome, since the attempt before it may have succeeded."""
        own = CallError(error.status, error.detail, self.is_repeat, error.retry_after, error.traceback)
        own.__cause__ = error.__cause__
        self.on_error(own)

    def tell(self, **message: object) -> None:
        """Send a message about this request, such as a stream's credit, if it still awaits its answer."""
        if self.connection:
            self.connection.send(encode_json(message | {"id": self.id}))


class CountingSocket(ClientConnection):
    """Counts the bytes that arrive, so that a slow download is not mistaken for silence."""

    bytes_received = 0

    def data_received(self, data: bytes) -> None:
        self.bytes_received += len(data)
        super().data_received(data)


class Connection:
    """It numbers the requests, and notices when the other end has been silent for `patience` seconds."""

    def __init__(self, socket: ClientConnection, patience: float) -> None:
        self.socket = socket
        self.unanswered: dict[int, Request] = {}
        self.max_calls = self.max_size = 0  # until the server has accepted the hello
        self.error: CallError | None = None  # from the server's goodbye
        self._patience = patience
        self._last_id = 0
        # The queue needs no bound of its own, since `pending.py` holds back requests beyond `max_calls`.
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()

    def send(self, text: bytes) -> None:
        self._outbox.put_nowait(text)

    def ask(self, request: Request) -> None:
        self._last_id += 1
        text = encode_json({"id": self._last_id} | request.fields)
        if self.max_size and len(text) > self.max_size:
            request.fail(CallError(413, f"A call may have up to {self.max_size} bytes."))
            return
        request.connection, request.id = self, self._last_id
        self.unanswered[request.id] = request
        self.send(text)

    def release(self, id: int) -> Request:
        """Take a request off this connection, and return it."""
        request = self.unanswered.pop(id)
        request.connection = None
        return request

    async def run(self, receive: Callable[[Mapping[str, Any]], None]) -> None:
        """Pass each message to `receive` until the connection ends.

        Writing has its own task, because the server may stop reading until we have read its answers.
        """
        writer = asyncio.create_task(self._write())
        try:
            while True:
                receive(msgspec.json.decode(await self._read()))
        except (ConnectionClosed, TimeoutError):
            self.socket.transport.abort()
        finally:
            writer.cancel()
            await self.socket.close()

    async def _read(self) -> str | bytes:
        """The next message. Raises `TimeoutError` if no bytes move, in either direction, after a ping."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._patience * 0.6):
                return await self.socket.recv(decode=False)
        while True:
            received, unsent = self._traffic()
            self.send(_PING)  # during a long download, it also shows the server that we are alive
            try:
                async with asyncio.timeout(self._patience * 0.4):
                    return await self.socket.recv(decode=False)
            except TimeoutError:
                now_received, now_unsent = self._traffic()
                if now_received == received and abs(now_unsent - unsent) < _UPLOAD_SIZE:
                    raise

    def _traffic(self) -> tuple[int, int]:
        """The bytes received so far, and those that wait to be sent. Only our own class counts them."""
        received = self.socket.bytes_received if isinstance(self.socket, CountingSocket) else 0
        return received, self.socket.transport.get_write_buffer_size()

    async def _write(self) -> None:
        with suppress(ConnectionClosed):
            while True:
                await self.socket.send(await self._outbox.get(), text=True)
