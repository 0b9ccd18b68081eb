"""The long form of the model test of jobs. `tests/jobs/model.py` has the method."""

import io
import random
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks.harness.processes import BenchmarkError, program
from benchmarks.harness.results import Table, benchmark, number_option, progress, record
from tests.jobs.model import simulate

COUNTS = {
    "done": "done",
    "cancelled": "cancelled",
    "interrupted": "interrupted, without resume",
    "resumed": "resumptions",
    "items": "items delivered",
}


@benchmark("job_guarantees")
@number_option("--jobs", 200, "Each has three followers. Three in four have resume=True.")
@number_option("--failures", 10, "So many reloads and so many kills, and a freeze for every five of those.")
@number_option("--seed", 1, "Chooses the order of the failures, and their victims.")
def main(jobs: int, failures: int, seed: int, output: Path) -> None:
    """Follow jobs through random failures, and exit with 1 if a guarantee is broken. It takes six minutes."""
    program("redis-server")
    rows, all_broken = [], []
    for backplane in "hub", "redis":
        kinds = ["reload", "kill"] * failures + ["freeze"] * (failures // 5)
        random.Random(seed).shuffle(kinds)
        progress(f"{backplane}: {' '.join(kinds)}")
        with redirect_stdout(io.StringIO()):  # each process's log is printed as it ends
            broken, counts = simulate(backplane, seed, jobs, kinds)
        rows.append([backplane, len(kinds), *(counts[key] for key in COUNTS), len(broken)])
        all_broken += [f"{backplane}: {each}" for each in broken]
    columns = ["", "failures", *COUNTS.values(), "broken guarantees"]
    record(output, {"runs": Table(f"{jobs} jobs through reloads, kills and freezes", columns, rows)})
    if all_broken:
        raise BenchmarkError("\n".join(all_broken[:20]))


if __name__ == "__main__":
    main()
