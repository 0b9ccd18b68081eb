"""The soak's clients: WebSockets that come and go, HTTP requests, and slow readers."""

import asyncio
import json
import random
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

import httpx
from websockets import CloseCode, ConnectionClosed, ConnectionClosedError
from websockets.asyncio.client import ClientConnection, connect

from benchmarks.harness.processes import BenchmarkError, Server

PATIENCE = 30  # seconds for any one answer
MEAN_PAUSE = 10  # seconds between a socket's messages
CHURN = 0.1  # the chance that a socket leaves after a message, and another takes its place
COMPRESSED = 0.1  # the share of sockets that offer compression
HTTP_CLIENTS = 8
SLOW_READERS = 20

# Larger than the compression window, so that all of a socket's zlib state is touched.
DOCUMENT = json.dumps([{"id": n, "name": f"user {n * 7919}", "online": n % 3 == 0} for n in range(200)])


class Crowd:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.open = 0  # the sockets that are held, without the slow readers
        self.reloading = False
        self.events: Counter[str] = Counter()
        self.errors: Counter[str] = Counter()
        self._random = random.Random(0)
        self._dialling = asyncio.Semaphore(100)

    @asynccontextmanager
    async def visiting(self, sockets: int) -> AsyncIterator[None]:
        """Every client starts again whenever it ends, until they all vanish at once."""
        visits = [self._hold] * sockets + [self._request] * HTTP_CLIENTS
        visits += [partial(self._read_slowly, pause) for pause in (0.1, 1.0)] * (SLOW_READERS // 2)
        tasks = {asyncio.create_task(self._repeat(visit)) for visit in visits}
        try:
            yield
        finally:
            while tasks:  # a library may swallow a cancellation that meets its result
                for task in tasks:
                    task.cancel()
                _, tasks = await asyncio.wait(tasks, timeout=1)

    @asynccontextmanager
    async def socket(self, path: str, compressed: bool = False) -> AsyncIterator[ClientConnection]:
        """A WebSocket that, unless it has been closed, ends by vanishing."""
        async with self._dialling:
            ws = await connect(
                self.server.url(path, "ws"),
                compression="deflate" if compressed else None,
                open_timeout=PATIENCE,
                ping_interval=None,
                max_queue=1,
                proxy=None,
                local_addr=(f"127.0.0.{self._random.randint(2, 17)}", 0),  # one address has too few ports
            )
        try:
            if compressed and not ws.protocol.extensions:
                raise BenchmarkError("The server did not accept compression.")
            yield ws
        finally:
            ws.transport.abort()

    async def echo(self, ws: ClientConnection, message: str) -> None:
        async with asyncio.timeout(PATIENCE):
            await ws.send(message)
            if await ws.recv() != message:
                raise BenchmarkError("An echo differs from its message.")
        self.events["messages echoed"] += 1

    async def _repeat(self, visit: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await visit()
            except Exception as error:
                self.errors[f"{getattr(visit, 'func', visit).__name__}: {error!r}"] += 1
                await asyncio.sleep(1)

    async def _hold(self) -> None:
        async with self.socket("/echo", self._random.random() < COMPRESSED) as ws:
            self.open += 1
            try:
                if ws.protocol.extensions:
                    await self.echo(ws, DOCUMENT)
                await self._talk(ws)
            except ConnectionClosed:
                if not (self.reloading and ws.close_code == CloseCode.SERVICE_RESTART):
                    raise
                self.events["sockets closed with 1012 by a reload"] += 1
            finally:
                self.open -= 1

    async def _talk(self, ws: ClientConnection) -> None:
        while True:
            await self.echo(ws, self._random.randbytes(100).hex())
            with suppress(TimeoutError):
                async with asyncio.timeout(self._random.uniform(0, 2 * MEAN_PAUSE)):
                    raise BenchmarkError(f"A message came unasked: {await ws.recv()!r}")
            if self._random.random() < CHURN:
                break
        if self._random.random() < 0.5:
            self.events["sockets that vanished"] += 1
        else:
            await ws.close()
            if ws.close_code != CloseCode.NORMAL_CLOSURE:
                raise ws.protocol.close_exc
            self.events["sockets that closed cleanly"] += 1

    async def _request(self) -> None:
        async with httpx.AsyncClient(timeout=PATIENCE, trust_env=False, verify=False) as client:  # no TLS
            for number in range(100):
                response = await client.get(self.server.url(f"/users/{number}?q=soak"))
                if response.raise_for_status().json() != {"id": number, "q": "soak"}:
                    raise BenchmarkError("A response has the wrong body.")
                self.events["HTTP requests"] += 1
                await asyncio.sleep(0.05)

    async def _read_slowly(self, pause: float) -> None:
        """What it gets must be in order. The server may cut it off, since it answers no ping in time."""
        async with self.socket("/firehose") as ws:
            try:
                for number in range(50):
                    if int(await asyncio.wait_for(ws.recv(), PATIENCE)) != number:
                        raise BenchmarkError("A slow reader missed a message.")
                    self.events["messages read slowly"] += 1
                    await asyncio.sleep(pause)
            except ConnectionClosedError:
                self.events["slow readers cut off"] += 1
