"""What a second worker gains, as a thread and as a process."""

import sys
from pathlib import Path

import click

from benchmarks.harness.load import Sample, http_load
from benchmarks.harness.processes import serving_scenarios
from benchmarks.harness.results import Cell, Table, benchmark, number_option, progress, record


def measure(python: str, worker_type: str, rounds: int, seconds: int) -> list[Cell]:
    samples: dict[int, list[Sample]] = {1: [], 2: []}
    for workers in [1, 2] * rounds:
        with serving_scenarios("--workers", workers, "--worker-type", worker_type, python=python) as server:
            sample = http_load(server, seconds, "/heavy")
            interpreter = server.get("/interpreter").decode()  # asked last: an import can turn the GIL on
        progress(f"{interpreter}, {workers} × {worker_type}: {sample}")
        samples[workers].append(sample)
    one, two = (Sample.median(each).per_second for each in samples.values())
    return [interpreter, worker_type, one, two, two / one]


@benchmark("scaling")
@click.option(
    "--python",
    "pythons",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="An interpreter that has the project's dependencies; may be repeated.  [default: this one]",
)
@number_option("--rounds", 3, "The figures are the median of this many.")
@number_option("--seconds", 2, "Length of each measurement.")
def main(pythons: tuple[str, ...], rounds: int, seconds: int, output: Path) -> None:
    """Serve a handler that computes for about a millisecond, on one worker and on two.

    It takes about 30 seconds for each interpreter.
    """
    rows = [
        measure(str(Path(python).absolute()), worker_type, rounds, seconds)
        for python in pythons or [sys.executable]
        for worker_type in ("thread", "process")
    ]
    columns = ["Python", "worker type", "1 worker", "2 workers", "gain"]
    record(output, {"workers": Table("Requests per second to a handler that computes", columns, rows)})


if __name__ == "__main__":
    main()
