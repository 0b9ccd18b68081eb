"""Uneven traffic that a worker has the capacity for, none of which may be refused.

A steady flow of requests that await runs throughout. Beside it come handlers that stall the loop, plain
handlers that sleep, bursts, and in the middle a crowd of waiting clients that grows, as in a load test.
"""

import asyncio
import random
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness.processes import BenchmarkError, allow_descriptors, framework_command, serving
from benchmarks.harness.results import Cell, Table, benchmark, number_option, record
from benchmarks.overload import Case, Client

APP = """
import asyncio, time
from framework import App

app = App()

@app.get("/async")
async def asynchronous(wait: float = 0, compute: float = 0):
    if wait:
        await asyncio.sleep(wait)
    end = time.thread_time() + compute
    while time.thread_time() < end:
        pass

@app.get("/plain")
def plain(wait: float):
    time.sleep(wait)

@app.get("/crowded")
def crowded():
    time.sleep(0.1)
"""

Answers = dict[str, list[tuple[str, float]]]  # for each kind of traffic, statuses and the seconds they took


def schedule(seed: int, seconds: float) -> list[tuple[float, str, str]]:
    """When each request is sent, its kind of traffic and its path."""
    chance = random.Random(seed)

    def times(rate: float) -> Iterator[float]:
        at = 0.0
        while (at := at + chance.expovariate(rate)) < seconds:
            yield at

    plan = [(at, "steady", "/async?wait=0.1") for at in times(400)]
    plan += [(at, "plain def", f"/plain?wait={chance.choice([0, 0.01, 0.3])}") for at in times(50)]
    for at in times(2):
        wait, compute = chance.choice([0, 0.02]), chance.choice([0.07, 0.07, 0.07, 0.3])
        plan.append((at, "stall", f"/async?wait={wait}&compute={compute}"))
    for at in times(0.25):
        path = chance.choice(["/async?wait=0.1", "/async?wait=0.02&compute=0.002", "/plain?wait=0.05"])
        plan += [(at, "burst", path)] * chance.randint(100, 500)
    return sorted(plan)


async def mixed_traffic(seed: int, seconds: float, crowd: int) -> tuple[Answers, float]:
    """The answers, and the share of one core that the server used."""
    answers: Answers = defaultdict(list)

    async def ask(kind: str, path: str) -> None:
        answers[kind].append(await client.ask(path))

    async def join_crowd(index: int) -> None:
        """The crowd gathers in the third fifth of the run, and stays for the fourth."""
        await asyncio.sleep((2 + index / crowd) * seconds / 5)
        await ask("ramp", "/crowded")
        while time.monotonic() - began < 4 * seconds / 5:
            await ask("ramp", "/crowded")

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.py").write_text(APP)
        with serving(framework_command("main:app"), cwd=Path(folder), ready="Serving on") as server:
            client, began, cpu = Client(server.port, Case("", 30, True)), time.monotonic(), server.cpu()
            async with asyncio.TaskGroup() as requests:
                for index in range(crowd):
                    requests.create_task(join_crowd(index))
                for at, kind, path in schedule(seed, seconds):
                    if (early := began + at - time.monotonic()) > 0:
                        await asyncio.sleep(early)
                    requests.create_task(ask(kind, path))
            client.close()
            return answers, (server.cpu() - cpu) / (time.monotonic() - began)


@benchmark("mixed_traffic")
@number_option("--seed", 1, "Chooses the traffic.")
@number_option("--seconds", 30, "Length of the run.")
@number_option("--crowd", 1000, "Clients in the crowd that gathers.")
def main(seed: int, seconds: int, crowd: int, output: Path) -> None:
    """Send a worker uneven traffic below its capacity. It passes if every request is served."""
    allow_descriptors(8192)
    answers, busy = asyncio.run(mixed_traffic(seed, seconds, crowd))
    rows: list[list[Cell]] = []
    for kind, each in sorted(answers.items()):
        lost, times = sum(status != "204" for status, _ in each), [1000 * took for _, took in each]
        rows.append([kind, len(each), lost, statistics.median(times), max(times), "fail" if lost else "pass"])
    title = f"Mixed traffic for {seconds} s, which keeps the worker {busy:.0%} busy"
    columns = ["traffic", "requests", "not served", "median, ms", "slowest, ms", "verdict"]
    record(output, {"traffic": Table(title, columns, rows)})
    if any(row[-1] == "fail" for row in rows):
        raise BenchmarkError("Some requests were not served.")


if __name__ == "__main__":
    main()
