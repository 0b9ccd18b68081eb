"""A route with three nested dependencies, beside the same on FastAPI."""

import json
from pathlib import Path
from statistics import median

from benchmarks.compare import peers_venv_option
from benchmarks.contestants import contestants, install_peers
from benchmarks.harness.load import http_load
from benchmarks.harness.processes import BenchmarkError, Server
from benchmarks.harness.results import Table, benchmark, number_option, progress, record

SERVERS = ("framework", "framework-standard", "fastapi")
ROUTES = {
    "no dependency": "/users/7?q=x",
    "three nested": "/nested/7?q=x",
    "one of them yields": "/yielding/7?q=x",
}


def cpu_per_request(server: Server, path: str, seconds: int) -> float:
    if (body := json.loads(server.get(path))) != {"id": 7, "q": "x"}:
        raise BenchmarkError(f"{path} answered {body!r}.")
    return http_load(server, seconds, path).cpu_us


@benchmark("dependencies")
@number_option("--rounds", 5, "The figures are the median of this many.")
@number_option("--seconds", 1, "Length of each measurement.")
@peers_venv_option
def main(rounds: int, seconds: int, peers_venv: Path, output: Path) -> None:
    """Measure a request's CPU with and without async dependencies. It takes about 80 seconds."""
    install_peers(peers_venv)
    chosen = [contestants(peers_venv)[name] for name in SERVERS]
    samples: dict[str, list[list[float]]] = {name: [] for name in SERVERS}
    for contestant in chosen * rounds:
        with contestant.start() as server:
            found = [cpu_per_request(server, path, seconds) for path in ROUTES.values()]
        progress(f"{contestant.name}: {', '.join(f'{each:.0f} µs' for each in found)}")
        samples[contestant.name].append(found)
    rows = [[name, *map(median, zip(*each, strict=True))] for name, each in samples.items()]
    table = Table("CPU per request, in µs (lower is better)", ["server", *ROUTES], rows)
    record(output, {"cpu": table}, samples)


if __name__ == "__main__":
    main()
