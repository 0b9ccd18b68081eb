"""A refresh of a large room, and races of revoking access against subscribing."""

import asyncio
import random
import time
from collections import Counter
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median

from benchmarks.harness.processes import BenchmarkError, allow_descriptors, framework_command, serving
from benchmarks.harness.results import Table, benchmark, number_option, progress, record
from benchmarks.rooms import BACKPLANES
from framework.client import CallError, Client

APP = "benchmarks.refresh_app:app"
RACES_PER_ROOM = 10


async def connect(stack: AsyncExitStack, url: str, user: int | None = None) -> Client:
    return await stack.enter_async_context(Client(f"{url}/live", auth={"user": user}, compression=None))


async def race(url: str, count: int) -> Counter[str]:
    """Each user's access is revoked just after their check, and then their id is published to the room."""
    rng = random.Random(0)

    async def listen(client: Client, user: int, room: str) -> str:
        outcome = "stopped at the join"
        try:
            events = await client.subscribe(room)
            outcome = "admitted, then put out"
            async for event in events:
                if event.type == "message" and event.data == user:
                    break
        except CallError as error:
            if error.status != 403:
                raise
            return outcome
        return "leaked"

    async def one(client: Client, admin: Client, user: int) -> str:
        room = f"race:{user // RACES_PER_ROOM}"
        listening = asyncio.create_task(listen(client, user, room))
        await admin.call("revoke", {"user": user, "room": room, "by_refresh": user % 2 == 0})
        return await listening

    async with AsyncExitStack() as stack:
        admins = [await connect(stack, url) for _ in range(count // 50 + 1)]
        clients = [await connect(stack, url, user) for user in range(count)]
        races = [one(client, rng.choice(admins), user) for user, client in enumerate(clients)]
        return Counter(await asyncio.gather(*races))


async def refresh(url: str, count: int, rounds: int) -> list[float]:
    """Seconds until all have the new state, handlers at once, and a small room's longest refresh in ms."""
    async with AsyncExitStack() as stack:
        editor = await connect(stack, url)
        small = await editor.subscribe("page:small")
        crowd = [await (await connect(stack, url)).subscribe("page:large") for _ in range(count)]
        samples = []
        for _ in range(rounds):
            await editor.call("most_handlers")
            began, waits = time.perf_counter(), []
            everyone = asyncio.gather(*map(anext, crowd))
            await editor.call("edit", {"name": "large"})
            while not everyone.done():
                asked = time.perf_counter()
                await editor.call("edit", {"name": "small"})
                await anext(small)
                waits.append(time.perf_counter() - asked)
            took = time.perf_counter() - began
            if {event.type for event in await everyone} != {"state"}:
                raise BenchmarkError("A subscriber got something other than its new state.")
            samples.append((took, await editor.call("most_handlers"), max(waits) * 1000))
        return [median(each) for each in zip(*samples, strict=True)]


@benchmark("refresh")
@number_option("--subscribers", 2000, "In the room that is refreshed.")
@number_option("--races", 3000, "Users who subscribe at once while their access is revoked.")
@number_option("--rounds", 5, "The refresh's figures are the median of this many.")
def main(subscribers: int, races: int, rounds: int, output: Path) -> None:
    """Refresh a room whose handler takes 5 ms, and race revoking against subscribing. It takes a minute."""
    allow_descriptors(2 * max(subscribers, races) + 1000)
    kinds = ["stopped at the join", "admitted, then put out", "leaked"]
    refreshes, outcomes = [], []
    for name, backplane in BACKPLANES.items():
        with backplane() as flags:
            with serving(framework_command(APP, *flags)) as server:
                refreshes.append([name, *asyncio.run(refresh(server.url(""), subscribers, rounds))])
            with serving(framework_command(APP, *flags, "--workers", 2, "--worker-type", "thread")) as server:
                counts = asyncio.run(race(server.url(""), races))
        outcomes.append([name, *(counts[kind] for kind in kinds)])
        progress(f"{refreshes[-1]} {outcomes[-1]}")
        if counts["leaked"]:
            raise BenchmarkError(f"{counts['leaked']} users heard a message after their access was revoked.")
    columns = ["backplane", "all have the state, s", "handlers at once", "another room's longest refresh, ms"]
    tables = {
        "refresh": Table(f"A refresh of {subscribers:,} subscribers on one worker", columns, refreshes),
        "races": Table(f"{races:,} races of revoking against subscribing", ["backplane", *kinds], outcomes),
    }
    record(output, tables)


if __name__ == "__main__":
    main()
