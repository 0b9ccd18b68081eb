"""A worker under five times the load that it can serve: its memory, `/health`, and how soon it recovers."""

import asyncio
import socket
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.harness.processes import HOST, BenchmarkError, allow_descriptors, output_of, program, serving
from benchmarks.harness.results import Table, benchmark, number_option, progress, record

CAPACITY, THREADS = 100, 10  # requests a second, for each of these handlers
APP = f"""
import asyncio, time
from framework import App

app = App()

def compute():
    end = time.thread_time() + {1 / CAPACITY}
    while time.thread_time() < end:
        sum(range(1000))

@app.get("/sleeping")
def sleeping():
    time.sleep({THREADS / CAPACITY})

@app.get("/computing")
async def computing():
    compute()

@app.get("/computing-later")
async def computing_later():
    await asyncio.sleep(0.001)
    compute()

app.get("/computing-in-thread")(compute)
"""
HANDLERS = {
    "def, sleeping": "/sleeping",
    "def, computing": "/computing-in-thread",
    "async, computing": "/computing",
    "async, computing after an await": "/computing-later",
}


class Case(NamedTuple):
    path: str
    patience: float  # how many seconds a client waits before it leaves
    keep_alive: bool = False


class Outcome(NamedTuple):
    served: int
    refused: int
    early_heap: float  # MiB, in the second quarter of the load
    late_heap: float  # and in the last
    slowest_health: float  # ms
    recovery: float  # seconds


CLIENTS = {"leave": (1.0, False), "wait": (30.0, True)}
CASES = {
    (handler, clients): Case(path, *manner)
    for handler, path in HANDLERS.items()
    for clients, manner in CLIENTS.items()
}


class Client:
    def __init__(self, port: int, case: Case) -> None:
        self._port, self._case = port, case
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def ask(self) -> tuple[str, float]:
        """The status, or `left`, and the seconds that it took."""
        began, status, writer = time.monotonic(), "left", None
        with suppress(TimeoutError):
            async with asyncio.timeout(self._case.patience):
                idle = self._idle
                reader, writer = idle.pop() if idle else await asyncio.open_connection(HOST, self._port)
                writer.write(f"GET {self._case.path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
                status = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
                if status != "204":
                    await reader.readuntil(b"}")
        if writer and status != "left" and self._case.keep_alive:
            self._idle.append((reader, writer))
        elif writer:
            writer.close()
        return status, time.monotonic() - began

    async def overload(self, seconds: float) -> list[asyncio.Task[tuple[str, float]]]:
        """Requests start on time, however many are still unanswered."""
        began, requests = time.monotonic(), []
        while (elapsed := time.monotonic() - began) < seconds:
            while len(requests) < elapsed * 5 * CAPACITY:
                requests.append(asyncio.create_task(self.ask()))
            await asyncio.sleep(0.005)
        return requests

    async def recovery(self, normal: float) -> float:
        """The seconds until the first of five answers in a row, each within `normal`, was asked for."""
        began = since = time.monotonic()
        run = 0
        while run < 5:
            status, took = await self.ask()
            run += 1
            if status != "204" or took > normal:
                run, since = 0, time.monotonic()
        return since - began

    def close(self) -> None:
        for _, writer in self._idle:
            writer.close()


def check_health(port: int) -> float:
    """Timed by another process, since the loop that makes the load can fall seconds behind."""
    url = f"http://{HOST}:{port}/health"
    text = output_of(program("curl"), "--silent", "--noproxy", "*", "-w", " %{http_code} %{time_total}", url)
    status, took = text.split()[-2:]
    if status != "200":
        raise BenchmarkError(f"/health answered {text}")
    return float(took)


async def overload(case: Case, seconds: float, normal: float = 0.15) -> Outcome:
    with socket.create_server((HOST, 0)) as probe:
        health_port = probe.getsockname()[1]
    heaps, checks = [], []
    command = [sys.executable, "-m", "framework", "run", "main:app", "--port", "{port}"]
    command += ["--handler-threads", THREADS, "--metrics-port", health_port]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.py").write_text(APP)
        with serving(command, cwd=Path(folder), ready="Serving on") as server:
            client = Client(server.port, case)
            loading = asyncio.create_task(client.overload(seconds))
            while not (await asyncio.wait([loading], timeout=seconds / 20))[0] or not checks:
                checks.append(await asyncio.to_thread(check_health, health_port))
                heaps.append(await asyncio.to_thread(server.heap) / 2**20)
            recovery = await client.recovery(normal)
            outcomes = Counter(status for status, _ in await asyncio.gather(*loading.result()))
            client.close()
    quarter = max(len(heaps) // 4, 1)
    early, late = statistics.mean(heaps[: 2 * quarter][-quarter:]), statistics.mean(heaps[-quarter:])
    return Outcome(outcomes["204"], outcomes["503"], early, late, max(checks) * 1000, recovery)


@benchmark("overload")
@click.option("--handlers", default="", metavar="WORDS", help="Only the handlers whose names have these.")
@number_option("--seconds", 15, "Length of each overload.")
def main(handlers: str, seconds: int, output: Path) -> None:
    """Give a worker five times the load that it can serve. It takes about two and a half minutes."""
    allow_descriptors(8192)
    rows = []
    for names, case in CASES.items():
        if handlers in names[0]:
            rows.append([*names, *(outcome := asyncio.run(overload(case, seconds)))])
            progress(f"{'; clients '.join(names)}: {outcome}")
    title = f"{5 * CAPACITY} requests a second for {seconds} s, to a worker that can serve {CAPACITY}"
    columns = ["handler", "clients", "served", "503", "heap early, MiB", "heap late, MiB"]
    record(output, {"cases": Table(title, [*columns, "slowest /health, ms", "normal after, s"], rows)})


if __name__ == "__main__":
    main()
