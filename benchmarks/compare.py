"""The framework beside other Python servers."""

import http.client
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import median
from typing import Any

import click

from benchmarks.contestants import DEPLOYED, PEERS, Contestant, contestants, install_peers
from benchmarks.harness.load import Sample
from benchmarks.harness.processes import ROOT, BenchmarkError, allow_descriptors
from benchmarks.harness.results import Table, benchmark, number_option, progress, record
from benchmarks.workloads import IDLE_SOCKETS, WORKLOADS

Samples = dict[str, dict[str, list[Any]]]  # by server, then by workload, one for each round

METRICS = {
    "cpu": ("CPU per operation, in µs (lower is better)", "cpu_us"),
    "throughput": ("Operations per second (higher is better)", "per_second"),
    "latency": ("p99 latency under full load, in ms (lower is better)", "p99_ms"),
}


def measure(contestant: Contestant, workloads: list[str], seconds: int) -> Iterator[tuple[str, Any]]:
    """One round of one server. A workload that fails gives its error, and the rest get a new server."""
    left = [name for name in workloads if name in contestant.workloads]
    while left:
        name = left.pop(0)
        try:
            with contestant.start() as server:
                yield name, WORKLOADS[name].measure(server, seconds)
                if contestant.name in DEPLOYED and b"GET /plaintext" not in server.log.read_bytes():
                    raise BenchmarkError("The access log is off.")
                while left and not WORKLOADS[name].alone and not WORKLOADS[left[0]].alone:
                    name = left.pop(0)
                    yield name, WORKLOADS[name].measure(server, seconds)
        except (BenchmarkError, OSError, ValueError, http.client.HTTPException) as error:
            yield name, error


def tabulate(samples: Samples, workloads: list[str]) -> dict[str, Table]:
    timed, tables = [name for name in workloads if name != "memory"], {}
    for key, (title, field) in METRICS.items():
        rows = [
            [server, *(getattr(Sample.median(row[name]), field) if name in row else None for name in timed)]
            for server, row in samples.items()
        ]
        tables[key] = Table(title, ["server", *timed], rows)
    rows = [[server, median(row["memory"])] for server, row in samples.items() if "memory" in row]
    title = f"Heap per idle WebSocket among {IDLE_SOCKETS:,}, in KiB (lower is better)"
    tables["memory"] = Table(title, ["server", "memory"], rows)
    return {key: table for key, table in tables.items() if table.rows and table.columns[1:]}


def selection(flag: str, known: Iterable[str]) -> Callable[[Any], Any]:
    choice = click.Choice(list(known))

    def split(context: click.Context, parameter: click.Parameter, value: str | None) -> list[str]:
        names = value.split(",") if value else choice.choices
        return [choice.convert(name.strip(), parameter, context) for name in names]

    return click.option(
        flag, callback=split, metavar="A,B", help=f"Only these of: {', '.join(choice.choices)}."
    )


peers_venv_option = click.option(
    "--peers-venv",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default=ROOT / ".venv-peers",
    show_default=".venv-peers",
    envvar="PEERS_VENV",
    show_envvar=True,
    help="The peers' virtualenv, which is made on first use.",
)


@benchmark("compare")
@selection("--servers", contestants(ROOT))
@selection("--workloads", WORKLOADS)
@number_option("--rounds", 3, "The figures are the median of this many.")
@number_option("--seconds", 2, "Length of each measurement.")
@peers_venv_option
def main(
    servers: list[str], workloads: list[str], rounds: int, seconds: int, peers_venv: Path, output: Path
) -> None:
    """Measure CPU, throughput, latency and memory, of the framework and its peers.

    A round of everything takes about 4 minutes, so the default run takes about 12.
    """
    allow_descriptors(IDLE_SOCKETS + 2000)
    chosen = [contestants(peers_venv)[name] for name in servers]
    if any(contestant.cwd == PEERS for contestant in chosen):
        install_peers(peers_venv)
    versions = Table("Versions", ["server", "on"], [[each.name, each.versions()] for each in chosen])
    samples: Samples = defaultdict(dict)
    failures = []
    for number in range(1, rounds + 1):
        for contestant in chosen:
            for workload, found in measure(contestant, workloads, seconds):
                label = f"round {number}/{rounds}  {contestant.name:<22}{workload:<11}"
                if isinstance(found, Exception):
                    failures.append(f"{label}FAILED: {found}")
                    progress(failures[-1])
                else:
                    samples[contestant.name].setdefault(workload, []).append(found)
                    progress(label + (f"{found:.1f} KiB" if workload == "memory" else str(found)))
    record(output, tabulate(samples, workloads) | {"versions": versions}, samples)
    if failures:
        raise BenchmarkError("\n".join(["The tables lack these measurements:", *failures]))


if __name__ == "__main__":
    main()
