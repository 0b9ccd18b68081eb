"""What a job's item costs beside a publish, how soon a late follower catches up, and how late timers are."""

import asyncio
import io
import os
import time
from collections.abc import AsyncIterable
from contextlib import ExitStack, closing, redirect_stdout
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.harness.processes import BenchmarkError, parse_stat, program
from benchmarks.harness.results import Cell, Table, benchmark, number_option, progress, record
from framework.client import Client
from tests.support.command import FRAMEWORK, Command
from tests.support.postgres import PostgresServer
from tests.support.redis import RedisServer

RATE, LONG_JOB = 50, 20_000


def serve(stack: ExitStack, *flags: object, **env: str) -> Command:
    command = [*FRAMEWORK, "run", "benchmarks.jobs_app:app", "--port", 0, "--no-access-log", *flags]
    return stack.enter_context(closing(Command(command, env=env)))


def cpu(commands: list[Command]) -> float:
    """The seconds that these commands and their children have used so far."""
    sessions, ticks = {command.process.pid for command in commands}, 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            session, used = parse_stat(stat.read_text())
        except OSError:  # that process has just ended
            continue
        ticks += used if session in sessions else 0
    return ticks / os.sysconf("SC_CLK_TCK")


async def take(items: AsyncIterable[object], count: int) -> None:
    async for _ in items:
        if not (count := count - 1):
            return
    raise BenchmarkError(f"{count} items are missing.")


async def cost(commands: list[Command], job: str, jobs: int, seconds: int) -> tuple[float, float]:
    """Microseconds of CPU for each item, and the items a second that reached a follower."""
    count = RATE * seconds
    async with Client(f"{commands[0].ws_url}/live") as client:
        readers = []
        for number in range(jobs):
            room = f"room:{job} {commands[0].port} {number}"
            await client.call("start", {"job": job, "room": room, "count": count, "rate": RATE})
            readers.append(await (client.follow if job == "yielding" else client.subscribe)(room))
        before, began = cpu(commands), time.monotonic()
        await client.call("begin")
        await asyncio.gather(*(take(reader, count) for reader in readers))
        return (cpu(commands) - before) / (jobs * count) * 1e6, jobs * count / (time.monotonic() - began)


async def catch_up(server: Command) -> float:
    """The milliseconds in which a new follower gets all of a finished job."""
    async with Client(f"{server.ws_url}/live") as client:
        await client.call(
            "start", {"job": "yielding", "room": (room := f"room:{time.time()}"), "count": LONG_JOB}
        )
        _ = [item async for item in await client.follow(room)]
        began = time.monotonic()
        await take(await client.follow(room), LONG_JOB)
        return (time.monotonic() - began) * 1000


async def lateness(servers: list[Command], count: int, spread: float) -> list[Cell]:
    """Timers whose times lie within `spread` seconds: how many started, and how many ms late."""
    async with Client(f"{servers[0].ws_url}/live") as one, Client(f"{servers[1].ws_url}/live") as other:
        first = time.time() + 2 + count / 100
        await one.call("set_timers", {"times": [first + spread * number / count for number in range(count)]})
        if time.time() > first:
            raise BenchmarkError("The timers were due before they were all set. The machine is too busy.")
        await asyncio.sleep(first + spread + 5 - time.time())
        started = [*await one.call("take_started"), *await other.call("take_started")]
    if len(started) != count or len(dict(started)) != count:
        raise BenchmarkError(f"{count} timers started {len(started)} jobs, in {len(dict(started))} rooms.")
    late = [seconds * 1000 for _, seconds in started]
    return [count, min(late), median(late), max(late)]


@benchmark("jobs")
@number_option("--jobs", 500, f"Jobs at once, each with {RATE} items a second and one follower.")
@number_option("--seconds", 4, "Length of each job.")
@number_option("--timers", 1000, "Timers, on two servers that share PostgreSQL and Redis.")
def main(jobs: int, seconds: int, timers: int, output: Path) -> None:
    """Measure one worker on the hub and on Redis, and then timers. It takes about 90 seconds."""
    program("redis-server")
    costs: list[list[Cell]] = []
    with redirect_stdout(io.StringIO()), ExitStack() as stack:  # each process's log is printed as it ends
        redis = stack.enter_context(closing(RedisServer(stack.enter_context(TemporaryDirectory()))))
        for name, flags in ("Hub", ()), ("Redis", ("--backplane", redis.url)):
            with ExitStack() as one_server:
                commands = [serve(one_server, *flags), *([redis.command] if flags else [])]
                commands[0].expect("Serving on")
                row = [asyncio.run(cost(commands, job, jobs, seconds)) for job in ("yielding", "publishing")]
                costs.append(
                    [name, *row[0], *row[1], median(asyncio.run(catch_up(commands[0])) for _ in range(3))]
                )
                progress(str(costs[-1]))
        url = stack.enter_context(closing(PostgresServer(fsync="on"))).empty_database()
        servers = [serve(stack, "--backplane", redis.url, DATABASE_URL=url) for _ in range(2)]
        delays = [
            [name, *asyncio.run(lateness(servers, timers, spread))]
            for name, spread in (("Within one second", 1.0), ("At one moment", 0.0))
        ]
    columns = ["", "CPU an item, µs", "items a second", "CPU a publish, µs", "publishes a second"]
    tables = {
        "costs": Table(
            f"{jobs} jobs, with the CPU of the whole server and of Redis",
            [*columns, f"following {LONG_JOB:,} items, ms"],
            costs,
        ),
        "timers": Table(
            "How late timers start", ["Due", "started", "least, ms", "median, ms", "most, ms"], delays
        ),
    }
    record(output, tables)


if __name__ == "__main__":
    main()
