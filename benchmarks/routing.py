"""The cost of finding a route, among few routes and among many."""

import timeit
from pathlib import Path
from statistics import median

from benchmarks.harness.results import Table, benchmark, number_option, progress, record
from framework import App
from framework.web.route_table import RouteTable

SIZES = (10, 1000)
MATCHES = 50_000

# The paths are those of the resource that was declared last, where a list of routes would be slowest.
CASES = {
    "no parameter": "/api/resource{last}",
    "two parameters": "/api/resource{last}/7/comments/42",
    "no such route": "/api/resource{last}/7/missing",
}


async def _index() -> None: ...


async def _comment(id: int, comment: int) -> None: ...


def build(routes: int) -> RouteTable:
    app, table = App(), RouteTable()
    for number in range(routes // 2):
        app.get(f"/api/resource{number}")(_index)
        app.get(f"/api/resource{number}/{{id}}/comments/{{comment}}")(_comment)
    for route in app.routes:
        table.add(route)
    return table


def path_of(case: str, routes: int) -> str:
    return CASES[case].format(last=routes // 2 - 1)


def nanoseconds(case: str, routes: int) -> float:
    names = {"match": build(routes).match, "path": path_of(case, routes)}
    return timeit.timeit("match('GET', path)", number=MATCHES, globals=names) * 1e9 / MATCHES


@benchmark("routing")
@number_option("--rounds", 7, "The figures are the median of this many.")
def main(rounds: int, output: Path) -> None:
    """Time a match with 10 and with 1,000 routes. It takes about 5 seconds."""
    rows = []
    for case in CASES:
        progress(f"Matching: {case}")
        samples = [[nanoseconds(case, size) for size in SIZES] for _ in range(rounds)]
        rows.append([case, *map(median, zip(*samples, strict=True))])
    columns = ["path", *(f"{size:,} routes" for size in SIZES)]
    record(output, {"match": Table("Time to match a path, in ns", columns, rows)})


if __name__ == "__main__":
    main()
