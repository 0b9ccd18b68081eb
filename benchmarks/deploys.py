"""How long a drain and a dev reload take, and how a reload spreads its closes.

python -m benchmarks.deploys
"""

import asyncio
import http.client
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from pathlib import Path

from websockets.asyncio.client import ClientConnection, connect

from benchmarks.harness.processes import HOST, Server, serving

ROUNDS = 7
APP = """
import os
from framework import App, WebSocket

app = App()

@app.get("/")
async def version():
    return "one"

@app.websocket("/ws")
async def greet(ws: WebSocket):
    await ws.send(str(os.getpid()))
    await ws.wait_closed()
"""


@asynccontextmanager
async def deployed(
    *words: object, sockets: int
) -> AsyncIterator[tuple[Server, Path, list[ClientConnection]]]:
    """A server of `APP`, the file that it was read from, and WebSockets to it."""
    async with AsyncExitStack() as stack:
        source = Path(stack.enter_context(tempfile.TemporaryDirectory()), "main.py")
        source.write_text(APP)
        command = [sys.executable, "-m", "framework", *words, "main:app", "--port", "{port}"]
        server = stack.enter_context(serving(command, cwd=source.parent, ready="Serving on"))
        url = server.url("/ws", "ws")
        peers = [
            await stack.enter_async_context(connect(url, compression=None, proxy=None))
            for _ in range(sockets)
        ]
        yield server, source, peers


def client_of(server: Server) -> http.client.HTTPConnection:
    """It reconnects only when the server says `Connection: close`, and never retries."""
    return http.client.HTTPConnection(HOST, server.port, timeout=20)


def ask(client: http.client.HTTPConnection) -> int:
    client.request("GET", "/")
    with client.getresponse() as response:
        response.read()
        return response.status


def traffic(server: Server, keep_alive: bool, stop: threading.Event) -> Counter[int]:
    """The statuses of requests made until `stop`. A request that gets no answer raises."""
    statuses: Counter[int] = Counter()
    with closing(client_of(server)) as client:
        while not stop.wait(0.002):
            statuses[ask(client)] += 1
            if not keep_alive:
                client.close()
    return statuses


async def drain() -> float:
    async with deployed("run", "--workers", 2, sockets=10) as (server, _, _):
        with closing(client_of(server)) as idle:
            ask(idle)
            started = time.monotonic()
            server.process.send_signal(signal.SIGTERM)
            await asyncio.to_thread(server.process.wait)
            return time.monotonic() - started


async def dev_reload() -> float:
    async with deployed("dev", sockets=1) as (server, source, _):
        draft = source.with_suffix(".draft")
        draft.write_text(APP.replace('"one"', '"two"'))
        started = time.monotonic()
        draft.replace(source)
        await asyncio.to_thread(server.wait_until, lambda: server.get("/") == b"two", "serve the edit")
        return time.monotonic() - started


async def reload(workers: int = 4, sockets: int = 400) -> str:
    async def closed_at(peer: ClientConnection) -> float:
        await peer.wait_closed()
        return time.monotonic()

    async with deployed("run", "--workers", workers, sockets=sockets) as (server, _, peers):
        shares = sorted(Counter([await peer.recv() for peer in peers]).values())
        stop = threading.Event()
        load = asyncio.gather(
            *(asyncio.to_thread(traffic, server, keep, stop) for keep in (True, False, False))
        )
        try:
            server.process.send_signal(signal.SIGHUP)
            times = sorted(await asyncio.gather(*map(closed_at, peers)))
        finally:
            stop.set()
        statuses = sum(await load, Counter())
    codes = Counter(peer.close_code for peer in peers)
    peak = max(sum(start <= each <= start + 0.1 for each in times) for start in times)
    return (
        f"shares {shares}, codes {dict(codes)} over {times[-1] - times[0]:.2f} s, "
        f"at most {peak} in 100 ms, statuses {dict(statuses)}"
    )


if __name__ == "__main__":
    for measure in (drain, dev_reload):
        seconds = [asyncio.run(measure()) for _ in range(ROUNDS)]
        print(f"{measure.__name__}: median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s")
    for _ in range(3):
        print("reload:", asyncio.run(reload()))
