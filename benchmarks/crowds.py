"""What rooms cost when they are crowded, many or long: presence, the boss's memory and replays."""

import selectors
import signal
import socket
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event

import click
from redis import Redis
from websockets.sync.client import connect

from benchmarks.harness.processes import (
    HOST,
    BenchmarkError,
    Server,
    allow_descriptors,
    heap,
    serving_scenarios,
)
from benchmarks.harness.results import Cell, Table, benchmark, number_option, progress, record
from benchmarks.rooms import BACKPLANES

CROWDS = [(2000, "no member"), (2000, "member"), (2000, "announce=False"), (10_000, "announce=False")]
PATHS = {
    "no member": "/crowd/loud?",
    "member": "/crowd/loud?member=",
    "announce=False": "/crowd/quiet?member=",
}
HISTORY_SIZE = 16 * 1024**2
MANY_ROOMS = [(150_000, 10), (5000, 8000)]  # how many, and the length of their names
REPLAYS = (20_000, 200_000)

HANDSHAKE = (
    "GET {} HTTP/1.1\r\nHost: benchmark\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)


@contextmanager
def another_room(server: Server) -> Iterator[list[float]]:
    """Meanwhile, somebody publishes to a room of their own. Gives the seconds that each message took."""
    waits, done = [], Event()

    def talk() -> None:
        while not done.wait(0.01):
            sent = time.monotonic()
            ws.send("hello")
            ws.recv(60)
            waits.append(time.monotonic() - sent)

    with connect(server.url("/rooms/another", "ws"), proxy=None) as ws, ThreadPoolExecutor(1) as pool:
        talking = pool.submit(talk)
        try:
            yield waits
        finally:
            done.set()
        talking.result()


class Members:
    """Sockets whose events are read and thrown away, since parsing them would be slower than the server.

    One that a reload closes comes back.
    """

    def __init__(self, stack: ExitStack, server: Server) -> None:
        self.received = 0  # bytes
        self._stack, self._server = stack, server
        self._selector = stack.enter_context(selectors.DefaultSelector())

    def join(self, paths: list[str]) -> None:
        for path in paths:
            self._open(path)
        if (accepted := self.read()) != len(paths):
            raise BenchmarkError(f"Only {accepted:,} of {len(paths):,} sockets were accepted.")

    def read(self) -> int:
        """Until the server has been quiet for a second. Returns how many sockets it accepted meanwhile."""
        accepted, buffer = 0, bytearray(2**18)
        while ready := self._selector.select(1.0):
            for key, _ in ready:
                if not (size := key.fileobj.recv_into(buffer)):
                    raise BenchmarkError("The server closed a member's socket.")
                self.received += size
                accepted += buffer.startswith(b"HTTP/1.1 101")
                if buffer.endswith(b"restarting", 0, size):
                    self._selector.unregister(key.fileobj)
                    key.fileobj.close()
                    self._open(key.data)
        return accepted

    def _open(self, path: str) -> None:
        sock = self._stack.enter_context(socket.create_connection((HOST, self._server.port)))
        sock.sendall(HANDSHAKE.format(path).encode())
        self._selector.register(sock, selectors.EVENT_READ, path)


def crowd(codecs: str, backplane: str, size: int, kind: str) -> tuple[float, float]:
    """The server's CPU in seconds, and another room's longest wait in ms."""
    with ExitStack() as stack:
        flags = stack.enter_context(BACKPLANES[backplane]())
        server = stack.enter_context(serving_scenarios("--codecs", codecs, *flags))
        before = server.cpu()
        with another_room(server) as waits:
            Members(stack, server).join([f"{PATHS[kind]}user-{number}" for number in range(size)])
        cpu = server.cpu() - before
        present = int(server.get(PATHS[kind].partition("?")[0]))
        if present != (0 if kind == "no member" else size):
            raise BenchmarkError(f"{present:,} of {size:,} members are present.")
        return cpu, max(waits) * 1000


def crowd_table(codecs: str, rounds: int) -> Table:
    cases = [(backplane, *each) for backplane in BACKPLANES for each in CROWDS]
    samples: dict[tuple, list[tuple[float, float]]] = {case: [] for case in cases}
    for case in cases * rounds:
        samples[case].append(crowd(codecs, *case))
        progress(f"{case}: {samples[case][-1]}")
    rows = [[*case, *map(statistics.median, zip(*found, strict=True))] for case, found in samples.items()]
    columns = ["backplane", "sockets", "joining with", "server's CPU, s", "another room's longest wait, ms"]
    return Table(f"A crowd joins one room at once ({codecs} codecs)", columns, rows)


def fill(server: Server, rooms: int, messages: int, name_length: int = 10, size: int = 10) -> None:
    query = f"messages={messages}&length={name_length}&size={size}"
    for first in range(0, rooms, 5000):
        server.get(f"/fill?first={first}&rooms={min(5000, rooms - first)}&{query}")


def memory_table() -> Table:
    rows = []
    for rooms, name_length in MANY_ROOMS:
        with serving_scenarios("--room-history-size", HISTORY_SIZE) as server:
            before = heap(server.process.pid)
            fill(server, rooms, 1, name_length)
            rows.append([rooms, name_length, (heap(server.process.pid) - before) / 2**20])
    title = f"One message in each of many rooms, with a history size of {HISTORY_SIZE // 2**20} MiB"
    return Table(title, ["rooms", "bytes in a name", "the boss's growth, MiB"], rows)


def replay_table() -> Table:
    rows = []
    for messages in REPLAYS:
        with serving_scenarios() as server:
            fill(server, 1, messages)
            before = server.cpu()
            server.get(f"/replay?messages={messages}")
            rows.append([messages, (server.cpu() - before) / messages * 1e6])
    return Table("A subscriber replays a long history", ["messages", "CPU per message, µs"], rows)


def reload_storm() -> list[Cell]:
    with serving_scenarios() as server, ExitStack() as stack:
        members = Members(stack, server)
        members.join([f"/crowd/loud?member={number}" for number in range(1500)])
        members.received = returned = 0
        server.process.send_signal(signal.SIGHUP)
        for _ in range(30):
            if (returned := returned + members.read()) == 1500:
                return ["1,500 members return from a reload", "MiB sent to them", members.received / 2**20]
        raise BenchmarkError(f"Only {returned:,} members came back.")


def history_storm() -> list[Cell]:
    with serving_scenarios() as server, ExitStack() as stack:
        fill(server, 1, 200, name_length=0, size=1000)
        before = server.heap()
        Members(stack, server).join(["/crowd/kept:0?since=start"] * 1000)
        growth = (server.heap() - before) / 2**20
        return ["1,000 sockets replay 200 messages of 1 KB", "the server's growth, MiB", growth]


def resync_storm() -> list[Cell]:
    with ExitStack() as stack:
        flags = stack.enter_context(BACKPLANES["Redis"]())
        server = stack.enter_context(serving_scenarios(*flags, "--ping-timeout", 600))  # nobody answers pings
        Members(stack, server).join([f"/many?first={first}&rooms=100" for first in range(0, 50_000, 100)])
        server.settle()
        with Redis.from_url(flags[1]) as redis:
            redis.client_kill_filter(_type="pubsub")
            killed = answered = time.monotonic()
            longest = 0.0
            while answered < killed + 15:
                if server.get("/fill?first=0&rooms=1&messages=1&length=0&size=10") == b"true":
                    longest, answered = max(longest, time.monotonic() - answered), time.monotonic()
                time.sleep(0.01)
            if len(redis.pubsub_channels("*room:many:*")) != 50_000:
                raise BenchmarkError("The worker did not subscribe to all its rooms again.")
        return ["a worker with 50,000 rooms loses Redis", "longest time with no publish, ms", longest * 1000]


def storm_table() -> Table:
    rows = [storm() for storm in (reload_storm, history_storm, resync_storm)]
    return Table("Everyone at once", ["event", "measure", "found"], rows)


@benchmark("crowds")
@click.option("--codecs", type=click.Choice(["standard", "fast"]), default="standard", help="The server's.")
@number_option("--rounds", 3, "The crowds' figures are the median of this many.")
def main(codecs: str, rounds: int, output: Path) -> None:
    """Measure crowds that join at once, the boss's memory with many rooms, and long replays."""
    allow_descriptors(max(size for size, _ in CROWDS) + 2000)
    record(
        output,
        {
            "joins": crowd_table(codecs, rounds),
            "memory": memory_table(),
            "replay": replay_table(),
            "storms": storm_table(),
        },
    )


if __name__ == "__main__":
    main()
