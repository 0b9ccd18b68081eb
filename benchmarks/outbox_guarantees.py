"""The long form of the model test of transactions and access. `tests/sql/model.py` has the method."""

import io
import itertools
import random
from collections import Counter
from contextlib import ExitStack, closing, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.harness.processes import BenchmarkError, program
from benchmarks.harness.results import Table, benchmark, number_option, progress, record
from tests.sql.model import FAILURES, simulate
from tests.support.postgres import PostgresServer

COUNTS = {
    "committed": "commits",
    "failed": "rollbacks",
    "revoked": "revocations",
    "heard": "deliveries",
    "gaps": "gaps",
    "broken": "broken guarantees",
}


def run_once(database: str, backplane: str, seed: int, failures: list[str]) -> tuple[list[str], Counter[str]]:
    with redirect_stdout(io.StringIO()), ExitStack() as stack:  # each process's log is printed as it ends
        if database == "SQLite":
            postgres, url = None, f"sqlite+aiosqlite:///{stack.enter_context(TemporaryDirectory())}/app.db"
        else:
            postgres = stack.enter_context(closing(PostgresServer()))
            url = postgres.empty_database()
        return simulate(url, postgres, backplane, seed, failures)


@benchmark("outbox_guarantees")
@number_option("--seeds", 3, "Runs on each pair of database and backplane.")
@number_option("--first-seed", 1, "The seed of the first.")
@number_option("--failures", 10, "In each run.")
def main(seeds: int, first_seed: int, failures: int, output: Path) -> None:
    """Check commits and revocations through random failures, and exit with 1 if a guarantee is broken."""
    program("redis-server")
    rows, all_broken = [], []
    for database, backplane in itertools.product(["PostgreSQL", "SQLite"], FAILURES):
        name, total = f"{database}, {backplane}", Counter[str]()
        for seed in range(first_seed, first_seed + seeds):
            kinds = random.Random(seed).choices(FAILURES[backplane], k=failures)
            progress(f"{name}, seed {seed}: {' '.join(kinds)}")
            broken, counts = run_once(database, backplane, seed, kinds)
            total.update(counts, broken=len(broken))
            all_broken += [f"{name}, seed {seed}: {each}" for each in broken]
        rows.append([name, seeds * failures, *(total[key] for key in COUNTS)])
    columns = ["", "failures", *COUNTS.values()]
    record(output, {"runs": Table("Transactions and revocations through random failures", columns, rows)})
    if all_broken:
        raise BenchmarkError("\n".join(all_broken[:20]))


if __name__ == "__main__":
    main()
