"""What the outbox costs on PostgreSQL, beside the same handler with a publish that is only held."""

import asyncio
import io
import time
from contextlib import AsyncExitStack, ExitStack, closing, redirect_stdout
from pathlib import Path
from statistics import median

from benchmarks.harness.results import Table, benchmark, number_option, progress, record
from framework.client import Client
from tests.support.command import FRAMEWORK, Command
from tests.support.postgres import PostgresServer

HANDLERS = {"bare": "A bare publish", "stored": "The outbox", "idempotent": "The outbox and a stored result"}
COLUMNS = ["commit to delivery, ms", "call to delivery, ms", "commits a second"]
TEXT = "x" * 64


async def delays(url: str, handler: str, calls: int) -> tuple[float, float]:
    """The medians for calls that are made one at a time. All processes share the monotonic clock."""
    from_commit, from_call = [], []
    async with Client(url) as caller, Client(url) as listener:
        subscription = await listener.subscribe("comments")
        for _ in range(calls):
            began = time.monotonic()
            calling = asyncio.ensure_future(caller.call(handler, {"text": TEXT, "timed": True}))
            await anext(subscription)
            delivered = time.monotonic()
            from_commit.append(delivered - await caller.call("commit_time", {"id": await calling}))
            from_call.append(delivered - began)
    return median(from_commit) * 1000, median(from_call) * 1000


async def rate(url: str, handler: str, callers: int, seconds: float) -> float:
    """A commit counts once a subscriber has heard it."""

    async def keep_calling(client: Client) -> int:
        count = 0
        while time.monotonic() < began + seconds:
            await client.call(handler, {"text": TEXT})
            count += 1
        return count

    async with AsyncExitStack() as stack:
        listener, *clients = [await stack.enter_async_context(Client(url)) for _ in range(callers + 1)]
        subscription = await listener.subscribe("comments")
        began = time.monotonic()
        total = sum(await asyncio.gather(*map(keep_calling, clients)))
        async with asyncio.timeout(30):
            for _ in range(total):
                await anext(subscription)
        return total / (time.monotonic() - began)


def idle_queries(postgres: PostgresServer, seconds: float) -> float:
    """As PostgreSQL itself logs them."""
    postgres.run("ALTER SYSTEM SET log_statement = 'all'")
    postgres.run("SELECT pg_reload_conf()")
    postgres.command.expect("LOG:  execute")
    before = len(postgres.command.output)
    time.sleep(seconds)
    return postgres.command.output[before:].count("LOG:  ") / seconds


@benchmark("outbox")
@number_option("--rounds", 5, "The figures are the median of this many.")
@number_option("--seconds", 3, "Length of each measurement of a rate.")
@number_option("--callers", 32, "Clients that call at once, for the rate.")
def main(rounds: int, seconds: int, callers: int, output: Path) -> None:
    """Measure one worker on the hub, with a PostgreSQL that waits for the disk. It takes about 90 seconds."""
    samples: dict[str, list[tuple[float, ...]]] = {handler: [] for handler in HANDLERS}
    with redirect_stdout(io.StringIO()), ExitStack() as stack:  # each process's log is printed as it ends
        postgres = stack.enter_context(closing(PostgresServer(fsync="on")))
        command = [*FRAMEWORK, "run", "benchmarks.outbox_app:app", "--port", 0, "--no-access-log"]
        server = stack.enter_context(
            closing(Command(command, env={"DATABASE_URL": postgres.empty_database()}))
        )
        url = f"{server.ws_url}/live"
        for _ in range(rounds):
            for handler, found in samples.items():
                waits = asyncio.run(delays(url, handler, 60 * seconds))
                found.append((*waits, asyncio.run(rate(url, handler, callers, seconds))))
                progress(f"{handler}: {', '.join(f'{each:.2f}' for each in found[-1])}")
        idle = idle_queries(postgres, 4 * seconds)
    rows = [[name, *map(median, zip(*samples[handler], strict=True))] for handler, name in HANDLERS.items()]
    rows = [[*row, 100 * row[-1] / rows[0][-1]] for row in rows]
    tables = {
        "costs": Table(
            "A call that inserts a row and publishes it", ["", *COLUMNS, "% of the bare rate"], rows
        ),
        "idle": Table("An idle worker", ["", "a second"], [["Queries", idle]]),
    }
    record(output, tables, samples)


if __name__ == "__main__":
    main()
