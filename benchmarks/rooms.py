"""What a delivery in a room costs, and how fast rooms are across workers."""

import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path

import click
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from benchmarks.contestants import PEERS
from benchmarks.harness.load import Sample, websocket_load
from benchmarks.harness.processes import (
    HOST,
    BenchmarkError,
    Server,
    allow_descriptors,
    pinned,
    program,
    scratch,
    serving,
    serving_scenarios,
)
from benchmarks.harness.results import Table, benchmark, number_option, progress, record

MEMBERS = (1000, 10_000)
TALKERS = (2, 32)
KINDS = READING, STALLED, FLOOR = "all reading", "with one who never reads", "floor"

FILLER, FILLERS = "x" * 2**19, 32  # 16 MiB, which is more than the kernel will buffer for a socket
BACKLOG = 2**26  # so that the member who never reads is still there to be paid for


@contextmanager
def stalled_member(server: Server) -> Iterator[None]:
    """A member who reads nothing meanwhile, and whose messages already wait in the server."""
    join = partial(connect, server.url("/room", "ws"), compression=None, proxy=None, ping_interval=None)
    with join(max_queue=1, close_timeout=0) as stalled:
        stalled.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**17)  # or Linux may grow it
        with join() as publisher:
            for _ in range(FILLERS):
                publisher.send(FILLER)
                publisher.recv(10)
        yield
        try:
            for _ in range(FILLERS + 1):
                stalled.recv(10)
        except (ConnectionClosed, TimeoutError) as error:
            raise BenchmarkError(f"The member who never reads did not stay in the room: {error}") from None


def delivery(codecs: str, seconds: int, members: int, kind: str) -> Sample:
    """The floor does nothing but send, so it shows how the kernel's share changes with the room's size."""
    if kind == FLOOR:
        start = serving([*pinned(0), sys.executable, PEERS / "floor.py", "{port}"])
    else:
        start = serving_scenarios("--codecs", codecs, "--ws-max-backlog", BACKLOG, pin=True)
    with start as server, stalled_member(server) if kind == STALLED else nullcontext():
        return websocket_load(server, seconds, "fanout", "/room", members)


@contextmanager
def redis() -> Iterator[list[str]]:
    command = [program("redis-server"), "--bind", HOST, "--port", "{port}", "--save", ""]
    with serving(command, cwd=scratch(), ready="Ready to accept connections") as server:
        yield ["--backplane", server.url("", "redis")]


BACKPLANES: dict[str, Callable[[], AbstractContextManager[list[str]]]] = {
    "built in": lambda: nullcontext([]),
    "Redis": redis,
}


def conversation(codecs: str, seconds: int, members: int, backplane: str) -> Sample:
    """The boss gives each connection to the emptier worker, so half of the members are on each."""
    with (
        BACKPLANES[backplane]() as flags,
        serving_scenarios("--codecs", codecs, "--workers", 2, *flags) as server,
    ):
        return websocket_load(server, seconds, "chat", "/room", members)


def medians(measure: Callable[..., Sample], cases: list[tuple], rounds: int) -> dict[tuple, Sample]:
    samples: dict[tuple, list[Sample]] = {case: [] for case in cases}
    for case in cases * rounds:
        samples[case].append(measure(*case))
        progress(f"round {len(samples[case])}/{rounds}  {case[0]:,} members, {case[1]}: {samples[case][-1]}")
    return {case: Sample.median(found) for case, found in samples.items()}


def delivery_table(codecs: str, seconds: int, rounds: int) -> Table:
    cases = [(members, kind) for members in MEMBERS for kind in KINDS]
    found = medians(partial(delivery, codecs, seconds), cases, rounds)
    rows = [[members, *(found[members, kind].cpu_us for kind in KINDS)] for members in MEMBERS]
    return Table(f"CPU per delivery on one worker, in µs ({codecs} codecs)", ["members", *KINDS], rows)


def conversation_table(codecs: str, seconds: int, rounds: int) -> Table:
    cases = [(members, backplane) for backplane in BACKPLANES for members in TALKERS]
    found = medians(partial(conversation, codecs, seconds), cases, rounds)
    rows = [
        [backplane, members, sample.per_second / members, sample.per_second, sample.p99_ms]
        for (members, backplane), sample in found.items()
    ]
    columns = ["backplane", "members", "publishes a second", "deliveries a second", "p99 delivery, ms"]
    return Table(
        f"A room across two workers, in which every member publishes ({codecs} codecs)", columns, rows
    )


@benchmark("rooms")
@click.option("--codecs", type=click.Choice(["standard", "fast"]), default="standard", help="The server's.")
@number_option("--rounds", 3, "The figures are the median of this many.")
@number_option("--seconds", 2, "Length of each measurement.")
def main(codecs: str, rounds: int, seconds: int, output: Path) -> None:
    """Measure deliveries in large rooms, then publishing across two workers with and without Redis.

    A round takes about 45 seconds, so the default run takes a little over 2 minutes.
    """
    allow_descriptors(max(MEMBERS) + 2000)
    program("redis-server")  # to say now, not after a minute, that it is missing
    arguments = codecs, seconds, rounds
    record(output, {"delivery": delivery_table(*arguments), "workers": conversation_table(*arguments)})


if __name__ == "__main__":
    main()
