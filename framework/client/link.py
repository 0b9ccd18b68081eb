"""One connection of a client, and the requests that travel on it."""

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


@dataclass(slots=True, eq=False)
class Request:
    """It outlives a connection: the next one sends it again, under a new `id`."""

    fields: dict[str, Any]
    on_result: Callable[[Any], object]
    on_error: Callable[[CallError], object]
    on_item: Callable[[Any], object] | None = None
    link: "Link | None" = None  # while it awaits its answer
    id: int = 0
    sent_at: float = 0.0  # of the first attempt that may have run
    has_items: bool = False
    is_abandoned: bool = False

    @property
    def is_repeat(self) -> bool:
        return "repeat" in self.fields

    def fail(self, error: CallError) -> None:
        """Whatever became of a repeat, the attempt before it may have succeeded."""
        self.on_error(CallError(error.status, error.detail, self.is_repeat, error.retry_after))

    def tell(self, **message: object) -> None:
        """Send a message about this request, if it is still open."""
        if self.link:
            self.link.send(encode_json(message | {"id": self.id}))


class Link:
    def __init__(self, socket: ClientConnection, patience: float) -> None:
        self.socket = socket
        self._patience = patience
        self.open: dict[int, Request] = {}
        self.max_calls = self.max_size = 0  # until the server's welcome
        self.error: CallError | None = None  # from the server's goodbye
        self._last_id = 0
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()  # bounded by `max_calls`

    def send(self, text: bytes) -> None:
        self._outbox.put_nowait(text)

    def ask(self, request: Request) -> None:
        self._last_id += 1
        text = encode_json({"id": self._last_id} | request.fields)
        if self.max_size and len(text) > self.max_size:
            request.fail(CallError(413, f"A call may have up to {self.max_size} bytes."))
            return
        request.link, request.id = self, self._last_id
        self.open[request.id] = request
        self.send(text)

    def release(self, id: int) -> Request:
        request = self.open.pop(id)
        request.link = None
        return request

    async def run(self, receive: Callable[[Mapping[str, Any]], None]) -> None:
        """Until the connection ends. Reading never waits for writing, as the server may wait for it."""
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
        with suppress(TimeoutError):
            async with asyncio.timeout(self._patience * 0.6):
                return await self.socket.recv(decode=False)
        self.send(b'{"type":"ping"}')
        async with asyncio.timeout(self._patience * 0.4):
            return await self.socket.recv(decode=False)

    async def _write(self) -> None:
        with suppress(ConnectionClosed):
            while True:
                await self.socket.send(await self._outbox.get(), text=True)
