"""A worker under five times the load that it can serve: its memory, `/health`, and how soon it recovers.

python -m benchmarks.overload
"""

import asyncio
import socket
import statistics
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from benchmarks.harness.processes import HOST, allow_descriptors, serving

THREADS, WORK = 10, 0.1
CAPACITY = THREADS / WORK  # requests a second
APP = f"""
import time
from framework import App

app = App()

@app.get("/")
def work():
    time.sleep({WORK})
"""
# What the server is told, and how many seconds a client waits before it leaves.
CASES = {
    "defaults, clients leave after 1 s": ((), 1.0),
    "--max-in-flight 100, clients wait": (("--max-in-flight", 100), 30.0),
}


async def ask(port: int, path: str, patience: float) -> tuple[str, float]:
    """The status, or `left`, and the seconds that it took."""
    began, status = time.monotonic(), "left"
    with suppress(TimeoutError):
        async with asyncio.timeout(patience):
            reader, writer = await asyncio.open_connection(HOST, port)
            with closing(writer):
                writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
                status = (await reader.readline()).split()[1].decode()
    return status, time.monotonic() - began


async def load(port: int, seconds: float, patience: float) -> list[asyncio.Task[tuple[str, float]]]:
    """Requests start on time, however many are still unanswered."""
    began, requests = time.monotonic(), []
    while (elapsed := time.monotonic() - began) < seconds:
        while len(requests) < elapsed * 5 * CAPACITY:
            requests.append(asyncio.create_task(ask(port, "/", patience)))
        await asyncio.sleep(0.005)
    return requests


async def overload(flags: tuple[object, ...], patience: float, seconds: float) -> str:
    with socket.create_server((HOST, 0)) as probe:
        health_port = probe.getsockname()[1]
    heaps, checks = [], []
    command = [sys.executable, "-m", "framework", "run", "main:app", "--port", "{port}", *flags]
    command += ["--handler-threads", THREADS, "--metrics-port", health_port]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.py").write_text(APP)
        with serving(command, cwd=Path(folder), ready="Serving on") as server:
            loading = asyncio.create_task(load(server.port, seconds, patience))
            while not (await asyncio.wait([loading], timeout=seconds / 20))[0]:
                checks.append(await ask(health_port, "/health", 10))
                heaps.append(server.heap() / 2**20)
            ended = time.monotonic()
            while (answer := await ask(server.port, "/", 30))[0] != "204" or answer[1] > 1.5 * WORK:
                await asyncio.sleep(0.01)
            recovery = time.monotonic() - ended - answer[1]
            outcomes = Counter(status for status, _ in await asyncio.gather(*loading.result()))
    quarter = max(len(heaps) // 4, 1)
    return (
        f"{dict(outcomes)}; heap {statistics.mean(heaps[: 2 * quarter][-quarter:]):.1f} MiB in the second "
        f"quarter and {statistics.mean(heaps[-quarter:]):.1f} in the last; /health {set(dict(checks))} "
        f"within {max(took for _, took in checks) * 1000:.0f} ms; normal {recovery:.1f} s after the end"
    )


def main() -> None:
    allow_descriptors(4096)
    for name, (flags, patience) in CASES.items():
        print(f"{name}: {asyncio.run(overload(flags, patience, seconds=15))}")


if __name__ == "__main__":
    main()
