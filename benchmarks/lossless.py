"""The gateway's promise through many reloads and kills. `tests/gateway/storm.py` has the method."""

import io
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks.harness.processes import BenchmarkError, program
from benchmarks.harness.results import Table, benchmark, number_option, progress, record
from tests.gateway.storm import storm

COLUMNS = ["backplane", "messages", "deliveries", "confirmed", "unknown", "of which ran", "broken promises"]


@benchmark("lossless")
@number_option("--clients", 100, "Each makes about two calls a second.")
@number_option("--reloads", 20, "They come first.")
@number_option("--kills", 20, "Each is of a worker that has a call under way.")
def main(clients: int, reloads: int, kills: int, output: Path) -> None:
    """Call through reloads and kills, and exit with 1 if anything is lost or doubled."""
    program("redis-server")
    rows, broken = [], []
    for backplane in ("hub", "redis"):
        progress(backplane)
        with redirect_stdout(io.StringIO()):  # each process's log is printed as it ends
            found = storm(backplane, clients, reloads, kills, pause=1.0)
        broken += [f"{backplane}: {each}" for each in found.violations()]
        calls = len(found.paid), len(found.unknown), len({*found.unknown} & {*found.ran})
        rows.append([backplane, len(found.said), sum(map(len, found.heard)), *calls, len(found.violations())])
    title = f"{clients} clients through {reloads} reloads and {kills} killed workers"
    record(output, {"runs": Table(title, COLUMNS, rows)})
    if broken:
        raise BenchmarkError("\n".join(broken))


if __name__ == "__main__":
    main()
