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
from framework.overload import QUEUE_TIMEOUT
from framework.threads import HANDLER_THREADS

CAPACITY, THREADS = 100, 10  # requests a second, for each of these handlers
_PROBE_INTERVAL = 0.2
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
    "def, sleeping": ("/sleeping", THREADS),
    "def, computing": ("/computing-in-thread", THREADS),
    f"def, computing on {HANDLER_THREADS} threads": ("/computing-in-thread", HANDLER_THREADS),
    "async, computing": ("/computing", THREADS),
    "async, computing after an await": ("/computing-later", THREADS),
}


class Case(NamedTuple):
    path: str
    patience: float  # how many seconds a client waits before it leaves
    keep_alive: bool = False
    threads: int = THREADS


class Outcome(NamedTuple):
    served: int
    refused: int
    early_heap: float  # MiB, in the first half of the time for which the queue is full
    late_heap: float  # and in the second half
    slowest_health: float  # ms
    recovery: float  # seconds

    def failures(self) -> list[str]:
        checks = {
            "memory grows": self.late_heap > 1.1 * self.early_heap,
            "/health is slow": self.slowest_health > 1000,
            "recovery is slow": self.recovery > QUEUE_TIMEOUT,
        }
        return [name for name, failed in checks.items() if failed]


CLIENTS = {"leave": (1.0, False), "wait": (30.0, True)}
CASES = {
    (handler, clients): Case(path, *manner, threads)
    for handler, (path, threads) in HANDLERS.items()
    for clients, manner in CLIENTS.items()
}


class Client:
    def __init__(self, port: int, case: Case) -> None:
        self._port, self._case = port, case
        self._idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def ask(self, path: str = "") -> tuple[str, float]:
        """The status, or `left`, and the seconds that it took."""
        began, status, writer = time.monotonic(), "left", None
        with suppress(TimeoutError):
            async with asyncio.timeout(self._case.patience):
                idle = self._idle
                reader, writer = idle.pop() if idle else await asyncio.open_connection(HOST, self._port)
                writer.write(f"GET {path or self._case.path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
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

    async def recovery(self, normal: float, load: list[asyncio.Task[tuple[str, float]]]) -> float:
        """The seconds after which every request was answered within `normal`.

        It asks five times a second, until the whole `load` has ended and five answers in a row were normal.
        """
        began, last_slow, in_a_row = time.monotonic(), 0.0, 0

        async def probe() -> None:
            nonlocal last_slow, in_a_row
            asked = time.monotonic() - began
            status, took = await self.ask()
            in_a_row += 1
            if status != "204" or took > normal:
                last_slow, in_a_row = max(last_slow, asked + _PROBE_INTERVAL), 0

        async with asyncio.TaskGroup() as probes:
            while in_a_row < 5 or not all(request.done() for request in load):
                probes.create_task(probe())
                await asyncio.sleep(_PROBE_INTERVAL)
        return last_slow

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


async def overload(case: Case, seconds: float, filling: float, normal: float = 0.25) -> Outcome:
    """The load lasts for `filling` seconds, in which the queue fills, and then for `seconds`."""
    with socket.create_server((HOST, 0)) as probe:
        health_port = probe.getsockname()[1]
    heaps, checks = [], []
    command = [sys.executable, "-m", "framework", "run", "main:app", "--port", "{port}"]
    command += ["--handler-threads", case.threads, "--metrics-port", health_port]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.py").write_text(APP)
        with serving(command, cwd=Path(folder), ready="Serving on") as server:
            client = Client(server.port, case)
            loading = asyncio.create_task(client.overload(filling + seconds))
            full = time.monotonic() + filling
            while not (await asyncio.wait([loading], timeout=0.4))[0] or len(heaps) < 2:
                checks.append(await asyncio.to_thread(check_health, health_port))
                if time.monotonic() > full:
                    heaps.append(await asyncio.to_thread(server.heap) / 2**20)
            recovery = await client.recovery(normal, loading.result())
            outcomes = Counter(status for status, _ in await asyncio.gather(*loading.result()))
            client.close()
    early, late = statistics.mean(heaps[: len(heaps) // 2]), statistics.mean(heaps[len(heaps) // 2 :])
    return Outcome(outcomes["204"], outcomes["503"], early, late, max(checks) * 1000, recovery)


@benchmark("overload")
@click.option("--handlers", default="", metavar="WORDS", help="Only the handlers whose names have these.")
@number_option("--seconds", 8, "Length of each overload, once its queue is full.")
def main(handlers: str, seconds: int, output: Path) -> None:
    """Give a worker five times the load that it can serve. It takes about four minutes.

    A case passes if memory grows by under a tenth once the queue is full, /health answers within a second,
    and service is normal within --queue-timeout of the end.
    """
    allow_descriptors(16384)
    rows = []
    for names, case in CASES.items():
        if handlers in names[0]:
            outcome = asyncio.run(overload(case, seconds, filling=min(case.patience, QUEUE_TIMEOUT) + 2))
            rows.append([*names, *outcome, ", ".join(outcome.failures()) or "pass"])
            progress(f"{'; clients '.join(names)}: {outcome}: {rows[-1][-1]}")
    title = f"{5 * CAPACITY} requests a second, to a worker that can serve {CAPACITY}"
    columns = ["handler", "clients", "served", "503", "heap early, MiB", "heap late, MiB"]
    columns += ["slowest /health, ms", "normal after, s", "verdict"]
    record(output, {"cases": Table(title, columns, rows)})
    if any(row[-1] != "pass" for row in rows):
        raise BenchmarkError("Some cases failed.")


if __name__ == "__main__":
    main()
