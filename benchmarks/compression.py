"""The choices in permessage-deflate, each varied alone, and what a compressing socket costs a real server."""

import json
import random
import time
import tracemalloc
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

from websockets.extensions.permessage_deflate import ClientPerMessageDeflateFactory
from websockets.sync.client import connect

from benchmarks.harness.processes import BenchmarkError, allow_descriptors, serving_scenarios
from benchmarks.harness.results import Cell, Table, benchmark, number_option, progress, record
from framework.websocket.codecs import deflate

PROSE = " ".join(topics.values()).split()  # English that every Python has: its language reference
NAMES = ["ada", "grace", "linus", "guido", "margaret", "dennis", "barbara", "ken", "radia", "donald"]
STREAM_BYTES = 200_000
# Whether the browser's offer has `client_max_window_bits`.
BROWSERS = {"Chrome": True, "Firefox": None}


def words(rng: random.Random, most: int) -> str:
    start = rng.randrange(len(PROSE))
    return " ".join(PROSE[start : start + rng.randint(1, most)])


def tick(rng: random.Random) -> object:
    symbol = rng.choice(["BTC-USD", "ETH-USD", "SOL-EUR"])
    return {"type": "tick", "symbol": symbol, "price": rng.randrange(10**6) / 100, "size": rng.randrange(500)}


def chat(rng: random.Random) -> object:
    data = {"name": rng.choice(NAMES), "text": words(rng, 25), "at": 1_790_000_000 + rng.randrange(10**5)}
    return {
        "type": "message",
        "room": "chat:lobby",
        "cursor": f"1.5f3a9c1e.{rng.randrange(999)}",
        "data": data,
    }


def records(rng: random.Random) -> object:
    return [
        {
            "id": rng.randbytes(8).hex(),
            "owner": rng.choice(NAMES),
            "title": words(rng, 10),
            "done": n % 3 == 0,
        }
        for n in range(80)
    ]


def stream_of(kind: Callable[[random.Random], object]) -> list[bytes]:
    rng, messages, size = random.Random(0), [], 0
    while size < STREAM_BYTES:
        messages.append(json.dumps(kind(rng), separators=(",", ":"), ensure_ascii=False).encode())
        size += len(messages[-1])
    return messages


class Choice(NamedTuple):
    window_bits: int = deflate.WINDOW_BITS
    memory_level: int = deflate.MEMORY_LEVEL
    level: int = deflate.LEVEL
    min_size: int = deflate.MIN_SIZE
    context_takeover: bool = True

    def compressor(self) -> "zlib._Compress":
        return zlib.compressobj(self.level, zlib.DEFLATED, -self.window_bits, self.memory_level)

    def send(self, messages: list[bytes]) -> tuple[float, float]:
        """The percentage of the bytes that is left, and the microseconds for each message."""
        compressor, sent, started = self.compressor(), 0, time.process_time()
        for message in messages:
            if len(message) < self.min_size:
                sent += len(message)
                continue
            if not self.context_takeover:
                compressor = self.compressor()
            sent += len(compressor.compress(message) + compressor.flush(zlib.Z_SYNC_FLUSH)) - 4
        return 100 * sent / sum(map(len, messages)), (time.process_time() - started) * 1e6 / len(messages)

    def kib(self) -> float:
        """What a socket that has a compressor keeps between messages: that, and a window each way."""
        if not self.context_takeover:
            return 0
        tracemalloc.start()
        compressor = self.compressor()
        compressor.compress(b"hello")
        size = tracemalloc.get_traced_memory()[0] + 2 * 2**self.window_bits
        tracemalloc.stop()
        return size / 1024


def choices() -> dict[str, Choice]:
    tried = {
        "window_bits": (9, 10, 11, 12, 13, 15),
        "memory_level": (1, 2, 3, 4, 5, 8),
        "level": (1, 3, 6, 9),
        "min_size": (0, 64, 128, 256),
        "context_takeover": (False,),
    }
    ours = Choice()
    return {
        "ours": ours,
        **{
            f"{name.replace('_', ' ')} {value}": ours._replace(**{name: value})
            for name, values in tried.items()
            for value in values
            if value != getattr(ours, name)
        },
        "zlib's defaults": Choice(15, 8, 6, 0),
    }


def compare_choices(rounds: int) -> Table:
    streams = {kind.__name__: stream_of(kind) for kind in (tick, chat, records)}
    rows = []
    for name, choice in choices().items():
        best = [min(choice.send(messages) for _ in range(rounds)) for messages in streams.values()]
        rows.append([name, choice.kib(), *(figure for pair in best for figure in pair)])
    sizes = ", ".join(f"{name} {sum(map(len, each)) // len(each):,} B" for name, each in streams.items())
    columns = ["choice", "KiB", *(f"{name}, {unit}" for name in streams for unit in ("%", "µs"))]
    return Table(f"State kept, size left and time to compress ({sizes})", columns, rows)


def idle_kib(codecs: str, browser: str, sockets: int) -> float:
    """The server's heap for each socket that has echoed more than fills zlib's windows."""
    message, heaps = stream_of(records)[0].decode(), []
    offer = ClientPerMessageDeflateFactory(client_max_window_bits=BROWSERS[browser])
    with serving_scenarios("--codecs", codecs) as server, ExitStack() as stack:
        for count in (1, sockets):
            for _ in range(count):
                url = server.url("/echo", "ws")
                ws = stack.enter_context(connect(url, extensions=[offer], ping_interval=None, proxy=None))
                ws.send(message)
                if ws.recv(30) != message or not ws.protocol.extensions:
                    raise BenchmarkError("The server did not echo with compression.")
            heaps.append(server.heap())
    return (heaps[1] - heaps[0]) / sockets / 1024


@benchmark("compression")
@number_option("--rounds", 5, "A time is the least of this many.")
@number_option("--sockets", 1000, "How many to measure memory among.")
def main(rounds: int, sockets: int, output: Path) -> None:
    """Compare deflate's settings, then measure idle sockets on a server. It takes about 20 seconds."""
    allow_descriptors(sockets + 100)
    progress("Compressing")
    compared = compare_choices(rounds)
    rows: list[list[Cell]] = []
    for browser in BROWSERS:
        progress(f"Holding {sockets:,} sockets with {browser}'s offer")
        rows.append([browser, *(idle_kib(codecs, browser, sockets) for codecs in ("standard", "fast"))])
    memory = Table("Heap per idle socket with compression used, in KiB", ["offer", "standard", "fast"], rows)
    record(output, {"choices": compared, "memory": memory})


if __name__ == "__main__":
    main()
