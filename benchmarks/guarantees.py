"""The long form of the rooms' model test: many seeds and failures, on each backplane."""

import io
import random
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path

import click

from benchmarks.harness.processes import BenchmarkError, program
from benchmarks.harness.results import Table, benchmark, number_option, progress, record
from tests.rooms.model import FAILURES, simulate

COUNTS = {"published": "published", "message": "received", "connections": "connections", "gap": "gaps"}


@benchmark("guarantees")
@click.option(
    "--backplane", "backplanes", type=click.Choice(list(FAILURES)), multiple=True, default=list(FAILURES)
)
@number_option("--seeds", 5, "Runs on each backplane.")
@number_option("--first-seed", 1, "The seed of the first.")
@number_option("--failures", 10, "In each run.")
def main(backplanes: list[str], seeds: int, first_seed: int, failures: int, output: Path) -> None:
    """Check the delivery guarantees through random failures, and exit with 1 if one is broken."""
    program("redis-sentinel")
    rows, all_broken = [], []
    for backplane in backplanes:
        total: Counter[str] = Counter()
        for seed in range(first_seed, first_seed + seeds):
            kinds = random.Random(seed).choices(FAILURES[backplane], k=failures)
            progress(f"{backplane}, seed {seed}: {' '.join(kinds)}")
            with redirect_stdout(io.StringIO()):  # each process's log is printed as it ends
                broken, counts = simulate(backplane, seed, kinds)
            total.update(counts, broken=len(broken))
            all_broken += [f"{backplane}, seed {seed}: {each}" for each in broken]
        rows.append([backplane, seeds * failures, *(total[name] for name in COUNTS), total["broken"]])
    columns = ["backplane", "failures", *COUNTS.values(), "broken guarantees"]
    record(output, {"runs": Table("Messages through random failures", columns, rows)})
    if all_broken:
        raise BenchmarkError("\n".join(all_broken[:20]))


if __name__ == "__main__":
    main()
