"""Many WebSockets for a long time, through reloads, to show errors and leaks.

A reload replaces the workers, which would hide any leak. So the reloads come early, and the last
workers are compared with themselves: through a steady load, and refilled after the crowd has gone.
"""

import asyncio
import gc
import re
import signal
import time
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.crowd import DOCUMENT, Crowd
from benchmarks.harness.load import kib_per_socket
from benchmarks.harness.processes import (
    BenchmarkError,
    Server,
    allow_descriptors,
    descriptors,
    heap,
    serving_scenarios,
)
from benchmarks.harness.results import Table, benchmark, number_option, progress, record, show

MIB = 2**20
RELOADS = 2
GROWTH = 1.1  # how much the heap may grow under a steady load
SAME = 0.2  # how much memory per socket may differ with the number of sockets
COMPRESSED_KIB = 64
RECLAIM_WAIT = 2  # seconds, in which workers see that the crowd has gone


class Level(NamedTuple):
    descriptors: int
    boss_mib: float
    workers_mib: float

    @classmethod
    def of(cls, server: Server) -> "Level":
        boss = heap(server.process.pid)
        return cls(sum(map(descriptors, server.pids())), boss / MIB, (server.heap() - boss) / MIB)

    @property
    def mib(self) -> float:
        return self.boss_mib + self.workers_mib


class Findings(NamedTuple):
    errors: int
    before: Level
    full: Level  # on the last workers, once the crowd has come back
    halfway: Level  # from there to the end: by now the allocator has seen sockets come and go
    end: Level
    after: Level
    refilled: Level  # by the same crowd
    few_kib: float
    many_kib: float
    compressed_kib: float

    def criteria(self) -> list[tuple[str, float, float]]:
        """What is checked, its value, and the most that passes."""
        before, after = self.before, self.after
        difference = 100 * abs(self.many_kib / self.few_kib - 1)
        return [
            ("unexpected errors, in the clients and the server's log", self.errors, 0),
            ("descriptors afterwards", after.descriptors, before.descriptors),
            ("boss's heap afterwards, MiB", after.boss_mib, before.boss_mib * GROWTH),
            ("heap at the end of the steady load, MiB", self.end.mib, self.halfway.mib * GROWTH),
            ("heap when emptied and filled again, MiB", self.refilled.mib, self.end.mib * GROWTH),
            ("difference in heap per socket between few and many, %", difference, 100 * SAME),
            ("heap per idle socket with compression, KiB", self.compressed_kib, COMPRESSED_KIB),
        ]


async def until(condition: Callable[[], bool], timeout: float = 90) -> bool:
    deadline = time.monotonic() + timeout
    while not (met := condition()) and time.monotonic() < deadline:
        await asyncio.sleep(0.25)
    return met


async def compressed_kib(server: Server, sockets: int) -> float:
    crowd, heaps = Crowd(server), []
    async with AsyncExitStack() as stack:
        for count in (1, sockets):
            for _ in range(count):
                await crowd.echo(await stack.enter_async_context(crowd.socket("/echo", True)), DOCUMENT)
            heaps.append(server.heap())
    return (heaps[1] - heaps[0]) / sockets / 1024


class Soak:
    def __init__(self, server: Server, sockets: int) -> None:
        self.server, self.sockets = server, sockets
        self.crowd = Crowd(server)
        self.started = time.monotonic()

    async def run(self, seconds: int) -> list[Level]:
        """The levels, in the order that `Findings` has them."""
        before = Level.of(self.server)
        async with self.crowd.visiting(self.sockets):
            await self._fill()
            end = time.monotonic() + seconds
            for _ in range(RELOADS):
                await self._hold(seconds / 10)
                await self._reload()
            loaded, steady = [Level.of(self.server)], max(end - time.monotonic(), seconds / 4)
            for _ in range(2):
                await self._hold(steady / 2)
                loaded.append(Level.of(self.server))
        await until(lambda: Level.of(self.server).descriptors <= before.descriptors, timeout=15)
        await asyncio.sleep(RECLAIM_WAIT)
        self.server.settle()
        after = Level.of(self.server)
        self._say("emptied")
        async with self.crowd.visiting(self.sockets):
            await self._fill()
            return [before, *loaded, after, Level.of(self.server)]

    def _say(self, news: str) -> None:
        state = f"{self.crowd.open:,} sockets, {self.crowd.errors.total()} errors"
        progress(f"{time.monotonic() - self.started:4.0f} s  {news}: {state}")

    async def _fill(self) -> None:
        if not await until(lambda: self.crowd.open >= 0.99 * self.sockets):  # some are always on their way
            raise BenchmarkError(f"Only {self.crowd.open} sockets opened: {self.crowd.errors.most_common(3)}")
        self._say("full")

    async def _hold(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            await asyncio.sleep(min(left, 15))
            self._say(f"holding in {self.server.heap() / MIB:.0f} MiB")

    async def _reload(self) -> None:
        old = self.server.pids() - {self.server.process.pid}
        self._say("reloading")
        self.crowd.reloading = True
        self.server.process.send_signal(signal.SIGHUP)
        if not await until(lambda: not old & self.server.pids()):
            raise BenchmarkError(f"The old workers did not end. The log:\n{self.server.log.read_text()}")
        await self._fill()
        self.crowd.reloading = False


def tabulate(found: Findings, crowd: Crowd, sockets: int) -> dict[str, Table]:
    criteria = [[*each, "pass" if each[1] <= each[2] else "FAIL"] for each in found.criteria()]
    levels = [
        ["idle, before", *found.before],
        ["loaded, after the last reload", *found.full],
        ["loaded, halfway from there", *found.halfway],
        ["loaded, at the end", *found.end],
        ["idle, afterwards", *found.after],
        ["loaded again", *found.refilled],
    ]
    memory = [
        [sockets // 10, "no", found.few_kib],
        [sockets, "no", found.many_kib],
        [sockets // 10, "negotiated and used", found.compressed_kib],
    ]
    return {
        "traffic": Table(
            f"Traffic among {sockets:,} sockets", ["event", "count"], sorted(crowd.events.items())
        ),
        "levels": Table("The server's use", ["when", "descriptors", "boss, MiB", "workers, MiB"], levels),
        "memory": Table("Heap per idle WebSocket", ["sockets", "compression", "KiB"], memory),
        "criteria": Table("Criteria", ["check", "found", "at most", "result"], criteria),
    }


@benchmark("soak")
@click.option("--sockets", type=click.IntRange(min=10), default=15_000, metavar="N", help="How many to hold.")
@number_option("--seconds", 300, "How long to hold them; longer if the reloads need it.")
@number_option("--workers", 2, "The server's.")
@click.option("--codecs", type=click.Choice(["standard", "fast"]), default="standard", help="The server's.")
def main(sockets: int, seconds: int, workers: int, codecs: str, output: Path) -> None:
    """Hold WebSockets through churn, HTTP traffic, slow readers and two reloads.

    It takes about a minute more than --seconds, and exits with 1 if a criterion fails.
    """
    allow_descriptors(sockets + 2000)
    gc.set_threshold(100_000)  # collections among so many clients would pause them all, and often
    per_socket = []
    for count in (sockets // 10, sockets):
        with serving_scenarios("--codecs", codecs) as server:
            per_socket.append(kib_per_socket(server, count))
        progress(f"{count:,} idle sockets: {show(per_socket[-1])} KiB each")
    with serving_scenarios("--codecs", codecs) as server:
        per_socket.append(asyncio.run(compressed_kib(server, sockets // 10)))
    progress(f"With compression: {show(per_socket[-1])} KiB each")

    with serving_scenarios("--codecs", codecs, "--workers", workers) as server:
        soak = Soak(server, sockets)
        levels = asyncio.run(soak.run(seconds))
        log = server.log.read_text()
    errors = soak.crowd.errors
    errors.update(re.findall(r"^(?:\S+ \S+ (?:ERROR|CRITICAL) .*|Traceback .*)", log, re.MULTILINE))
    progress(
        "\n".join([f"The server's log:\n{log[-4000:]}", *(f"{n} × {e}" for e, n in errors.most_common(20))])
    )

    found = Findings(errors.total(), *levels, *per_socket)
    record(output, tabulate(found, soak.crowd, sockets))
    if failed := [name for name, value, most in found.criteria() if value > most]:
        raise BenchmarkError(f"The soak failed on: {'; '.join(failed)}.")


if __name__ == "__main__":
    main()
