"""The load generators: wrk for HTTP and wsload.c for WebSockets. Both run on the last core."""

import functools
import json
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple, Self

from benchmarks.harness.processes import BenchmarkError, Server, output_of, pinned, program, scratch

HERE = Path(__file__).parent
CONNECTIONS = 64


class Sample(NamedTuple):
    cpu_us: float  # the server's, for one operation
    per_second: float
    p99_ms: float

    @classmethod
    def parse(cls, output: str, cpu_seconds: float) -> Self:
        """Read the line of JSON that ends a load generator's output."""
        report = json.loads(output.splitlines()[-1])
        if report.get("errors"):
            raise BenchmarkError(f"{report['errors']} requests failed.")
        if not report["count"]:
            raise BenchmarkError("The server completed nothing.")
        return cls(cpu_seconds * 1e6 / report["count"], report["count"] / report["seconds"], report["p99_ms"])

    @classmethod
    def median(cls, samples: Sequence[Self]) -> Self:
        return cls(*map(median, zip(*samples, strict=True)))

    def __str__(self) -> str:
        return f"{self.cpu_us:.1f} µs, {self.per_second:,.0f} a second, p99 {self.p99_ms:.1f} ms"


def http_load(
    server: Server, seconds: int, path: str, *, headers: Sequence[str] = (), varying: bool = False
) -> Sample:
    flags = ["-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout=30s", f"-s{HERE / 'wrk.lua'}"]
    flags += [f"-H{header}" for header in headers]
    server.settle()
    before = server.cpu()
    output = output_of(*pinned(-1), program("wrk"), *flags, server.url(path), *["varying"] * varying)
    return Sample.parse(output, server.cpu() - before)


def websocket_load(
    server: Server, seconds: float, mode: str, path: str, sockets: int = CONNECTIONS, size: int = 64
) -> Sample:
    """The modes are described in wsload.c. An operation is one message received."""
    with _connected(server, mode, path, sockets, size, seconds) as load:
        before = server.cpu()
        print(file=load.stdin, flush=True)
        return Sample.parse(_next_line(load), server.cpu() - before)


def _heap_holding(server: Server, sockets: int) -> int:
    """The server's heap while it has this many idle WebSockets, each of which has echoed a message."""
    with _connected(server, "hold", "/echo", sockets, 64, 0):
        return server.heap()


def kib_per_socket(server: Server, sockets: int) -> float:
    """Give this a new server: one that has had many sockets reuses their memory."""
    empty = _heap_holding(server, 1)  # whatever is loaded on first use is no socket's cost
    return (_heap_holding(server, sockets + 1) - empty) / sockets / 1024


@functools.cache
def _wsload(tls: bool) -> Path:
    built = scratch() / f"wsload-{tls}"
    output_of(program("cc"), "-O2", "-o", built, HERE / "wsload.c", *["-DTLS", "-lssl"] * tls)
    return built


@contextmanager
def _connected(server: Server, mode: str, *arguments: object) -> Iterator[subprocess.Popen[str]]:
    command = [*pinned(-1), _wsload(server.tls), mode, str(server.port), *map(str, arguments)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as load:
        try:
            _next_line(load)
            server.settle()
            yield load
        finally:
            load.kill()


def _next_line(load: subprocess.Popen[str]) -> str:
    if line := load.stdout.readline():
        return line
    raise BenchmarkError(load.stderr.read().strip())
