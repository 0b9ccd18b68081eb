"""What a keyed publish to a gateway's room costs across two workers, beside another checkout."""

import random
import shutil
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click

from benchmarks.gateway import TEXT, Socket, many
from benchmarks.harness.processes import HOST, ROOT, Server, framework_command, program, scratch, serving
from benchmarks.harness.results import Table, benchmark, number_option, progress, record

WORKERS = 2
MESSAGES_PER_CALL = 20  # from each of a handler's tasks


class Load(NamedTuple):
    name: str
    at_once: int
    rooms: int
    by_calls: bool  # whether each publish is a client's call, whose cost is then part of the server's


LOADS = [
    Load("64 tasks, one room", 64, 1, False),
    Load("64 tasks, 16 rooms", 64, 16, False),
    Load("64 clients' calls, one room", 64, 1, True),
    Load("one client's calls", 1, 1, True),
]


def peer(server: Server, rooms: int = 0) -> Socket:
    client = Socket(server, "/live")
    client.ask("hello")
    client.expect("result")
    for number in range(rooms):
        client.ask("subscribe", room=f"chat:{number}")
        client.expect("result")
        client.expect("state")
    return client


def one_round(load: Load, callers: list[Socket], listeners: list[Socket]) -> int:
    """Returns the number of publishes, each of which every listener has then received."""
    rooms = [f"chat:{number % load.rooms}" for number in range(load.at_once)]
    if load.by_calls:
        count = load.at_once
        for caller, room in zip(callers, rooms, strict=True):
            text = TEXT + "y" * random.randrange(13)  # equal sizes would leave a full history's size as it is
            caller.ask(
                "call", name="say", key=f"{time.monotonic_ns():020}", args={"room": room, "text": text}
            )
    else:
        count, share = load.at_once * MESSAGES_PER_CALL, rooms[: load.at_once // WORKERS]
        arguments = {"rooms": share, "text": TEXT, "count": MESSAGES_PER_CALL}
        for caller in callers:
            caller.ask("call", name="produce", key="k" * 20, args=arguments)
    for caller in callers:
        caller.expect("result")
    for listener in listeners:
        for _ in range(count):
            listener.expect(TEXT)
    return count


def run(server: Server, measured: Server, load: Load, publishes: int) -> float:
    """The µs of CPU that `measured` spends on a publish. The boss gives each socket to the emptier worker."""
    with ExitStack() as stack:
        listeners = many(stack, WORKERS, lambda: peer(server, load.rooms))
        callers = many(stack, load.at_once if load.by_calls else WORKERS, lambda: peer(server))
        before, done = measured.cpu(), 0
        while done < publishes:
            done += one_round(load, callers, listeners)
        cost = (measured.cpu() - before) * 1e6 / done
    server.settle()
    return cost


def costs(checkout: Path, on_redis: bool, warm_up: int, publishes: int) -> list[float]:
    """For each load, the cost to Redis, or on the hub to the whole server."""
    shutil.copy(ROOT / "benchmarks" / "publish_app.py", scratch())  # apart from this checkout's framework
    flags: list[object] = ["--workers", WORKERS, "--codecs", "fast"]
    with ExitStack() as stack:
        if on_redis:
            command = [program("redis-server"), "--bind", HOST, "--port", "{port}", "--save", ""]
            redis = stack.enter_context(serving(command, cwd=scratch(), ready="Ready to accept connections"))
            flags += ["--backplane", redis.url("", "redis")]
        command = ["env", f"PYTHONPATH={checkout.resolve()}", *framework_command("publish_app:app", *flags)]
        server = stack.enter_context(serving(command, cwd=scratch(), ready="Serving on"))
        run(server, server, LOADS[1], warm_up)
        measured = redis if on_redis else server
        return [run(server, measured, load, publishes // (4 if load.at_once == 1 else 1)) for load in LOADS]


@benchmark("publish")
@click.option(
    "--baseline",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    required=True,
    help="A checkout of the release to compare with.",
)
@number_option("--rounds", 3, "The figures are the median of this many.")
@number_option("--publishes", 20_000, "In each measurement.")
@number_option(
    "--warm-up", 120_000, "Publishes that fill history and keys, so that each later one drops both."
)
def main(baseline: Path, rounds: int, publishes: int, warm_up: int, output: Path) -> None:
    """Measure the CPU of a keyed publish, with a subscriber on each worker. A round takes about 3 minutes."""
    samples: dict[str, list[list[float]]] = defaultdict(list)
    spenders = {"Redis": True, "the server, on the hub": False}
    for _ in range(rounds):
        for spender, on_redis in spenders.items():
            for name, checkout in ("baseline", baseline), ("this checkout", ROOT):
                samples[f"{spender}: {name}"].append(found := costs(checkout, on_redis, warm_up, publishes))
                progress(f"{spender}, {name}: {[round(each, 1) for each in found]}")
    rows = []
    for spender in spenders:
        for index, load in enumerate(LOADS):
            before, after = (
                median(found[index] for found in samples[f"{spender}: {name}"])
                for name in ("baseline", "this checkout")
            )
            rows.append([spender, load.name, before, after, after / before])
    columns = ["CPU of", "publishers", "baseline, µs", "this checkout, µs", "ratio"]
    record(output, {"costs": Table("A keyed publish across two workers", columns, rows)}, samples)


if __name__ == "__main__":
    main()
