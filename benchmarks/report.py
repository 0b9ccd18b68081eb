"""Puts saved results into a page, between markers such as these:

    <!-- results: compare cpu memory -->
    <!-- end -->

The first word is the benchmark, and the rest are the parts to show: its tables by name, `setting`
(the date, command and machine) and, for `compare`, `chart`. With no part named, all are shown.
"""

import re
from pathlib import Path

import click

from benchmarks import chart
from benchmarks.harness.processes import ROOT, BenchmarkError
from benchmarks.harness.results import RESULTS, Result

PAGE = ROOT / "docs" / "performance.md"
CHART = "performance.svg"

_START = "<!-- results:"
_BLOCK = re.compile(rf"({_START} *(\w+)([\w ]*)-->)(?:(?!{_START}).)*?(<!-- end -->)", re.DOTALL)


def _parts(name: str, results: Path) -> dict[str, str]:
    if not (path := results / f"{name}.json").exists():
        raise BenchmarkError(f"There is no {path}. Run python -m benchmarks.{name} first.")
    result = Result.load(path)
    parts = (
        {"chart": f"![CPU per operation and memory per socket, by server]({CHART})"}
        if name == "compare"
        else {}
    )
    return (
        parts
        | {key: table.markdown() for key, table in result.tables.items()}
        | {"setting": result.setting()}
    )


def fill(page: str, results: Path) -> str:
    def replace(block: re.Match[str]) -> str:
        start, name, wanted, end = block.groups()
        parts = _parts(name, results)
        if unknown := [key for key in wanted.split() if key not in parts]:
            raise BenchmarkError(f"{name} has no part {unknown[0]!r}. It has: {', '.join(parts)}.")
        return "\n\n".join([start, *(parts[key] for key in wanted.split() or parts), end])

    filled, count = _BLOCK.subn(replace, page)
    if not count or count != page.count(_START):
        raise BenchmarkError(f"The page needs pairs of markers: {_START} compare --> and then <!-- end -->.")
    return filled


def render(page: Path, results: Path) -> dict[Path, str]:
    """What the page, and the chart if it shows one, should contain."""
    files = {page: fill(page.read_text(encoding="utf-8"), results)}
    if f"]({CHART})" in files[page]:
        files[page.with_name(CHART)] = chart.draw(Result.load(results / "compare.json"))
    return files


@click.command()
@click.option(
    "--page",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    default=PAGE,
    show_default="docs/performance.md",
    help="The page to fill. The chart is written beside it.",
)
@click.option(
    "--results",
    type=click.Path(file_okay=False, path_type=Path),
    default=RESULTS,
    show_default="benchmarks/results",
    help="Where the results are.",
)
def main(page: Path, results: Path) -> None:
    """Write the saved results into the performance page. It takes a moment."""
    for path, text in render(page, results).items():
        path.write_text(text, encoding="utf-8")
        click.echo(f"Wrote {path}")


if __name__ == "__main__":
    main()
