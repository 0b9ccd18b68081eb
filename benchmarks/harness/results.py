"""What a run found and where it ran, as JSON for keeping and as Markdown for reading."""

import os
import platform
import re
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any, Self

import click
import msgspec

from benchmarks.harness.processes import ROOT, BenchmarkError, output_of

RESULTS = ROOT / "benchmarks" / "results"

Cell = str | int | float | None


class Table(msgspec.Struct):
    title: str
    columns: list[str]
    rows: list[list[Cell]]

    def column(self, name: str) -> dict[str, Cell]:
        """A column's values by the name of their row, less those that are missing."""
        at = self.columns.index(name)
        return {row[0]: row[at] for row in self.rows if row[at] is not None}

    def markdown(self) -> str:
        is_text = [any(isinstance(row[at], str) for row in self.rows) for at in range(len(self.columns))]
        rule = ["---" if text else "---:" for text in is_text]
        lines = [f"| {' | '.join(map(show, row))} |" for row in [self.columns, rule, *self.rows]]
        return "\n".join([f"**{self.title}**", "", *lines])


class Result(msgspec.Struct):
    command: str
    date: str
    machine: str
    tables: dict[str, Table]
    samples: dict[str, Any] = {}  # every round's figures, of which the tables have the medians

    @classmethod
    def load(cls, path: Path) -> Self:
        return msgspec.json.decode(path.read_bytes(), type=cls)

    def setting(self) -> str:
        return f"Measured on {self.date} with `{self.command}`: {self.machine}."


def show(cell: Cell) -> str:
    """A measured figure has three significant digits, or is a whole number."""
    if cell is None:
        return "–"
    if isinstance(cell, str):
        return cell
    decimals = 0 if isinstance(cell, int) or cell >= 99.95 else 1 if cell >= 9.995 else 2
    return f"{cell:,.{decimals}f}"


def progress(message: str) -> None:
    click.echo(message, err=True)


def benchmark(name: str) -> Callable[[Callable[..., None]], click.Command]:
    """Make a function a benchmark's command. It is given `output`, which it passes to `record`."""
    output = click.option(
        "--output",
        type=click.Path(dir_okay=False, path_type=Path),
        default=RESULTS / f"{name}.json",
        show_default=f"benchmarks/results/{name}.json",
        help="Where to write the results.",
    )
    command = click.command(name, context_settings={"show_default": True, "max_content_width": 110})
    return lambda function: command(output(function))


def number_option(flag: str, default: int, help: str) -> Callable[[Any], Any]:
    return click.option(flag, type=click.IntRange(min=1), default=default, metavar="N", help=help)


def record(output: Path, tables: dict[str, Table], samples: dict[str, Any] | None = None) -> None:
    """Print the tables, and save them with the command and the machine."""
    name = click.get_current_context().command.name
    result = Result(
        describe_command(name, sys.argv[1:]), str(date.today()), _machine(), tables, samples or {}
    )
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_bytes(msgspec.json.format(msgspec.json.encode(result), indent=1) + b"\n")
    click.echo("\n\n".join(["", *(table.markdown() for table in tables.values()), result.setting()]))


def describe_command(name: str, arguments: list[str]) -> str:
    """Paths mean nothing on another machine, so they are left out."""
    words = [re.sub(r"[^=]*/.*", "PATH", argument) for argument in arguments]
    return shlex.join(["python", "-m", f"benchmarks.{name}", *words])


def _machine() -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    facts = [
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}",
        f"{memory / 2**30:.0f} GiB",
        f"Linux {platform.release().partition('-')[0]}",
        f"Python {platform.python_version()}",
    ]
    with suppress(OSError, BenchmarkError):  # not a git checkout
        facts.append(f"commit {output_of('git', 'rev-parse', '--short', 'HEAD')}")
    return ", ".join(facts)
