"""Runs the Autobahn WebSocket test suite against this checkout: `python -m tools.autobahn --quick`.

The suite needs Python 2.7, which the first run installs with micromamba.
"""

import fcntl
import fnmatch
import json
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import click

from benchmarks.app import app
from framework.server.server import Server
from framework.server.settings import Settings

HOME = Path(sys.prefix) / "autobahn"  # inside the virtualenv, so it goes when that does
PYTHON = HOME / "env" / "bin" / "python"
CONDA_PACKAGES = ["python=2.7.15", "pip=20.1.1"]
# The suite pins its direct dependencies itself; the rest of this list is what they pull in.
PIP_PACKAGES = """
    autobahntestsuite==25.10.1 attrs==21.4.0 Automat==22.10.0 cffi==1.15.1 constantly==15.1.0
    enum34==1.1.10 hyperlink==21.0.0 idna==2.10 ipaddress==1.0.23 linecache2==1.0.0 pyasn1==0.5.1
    pyasn1-modules==0.3.0 pycparser==2.21 PyHamcrest==1.10.1 traceback2==1.4.0 typing==3.10.0.0
    ujson==2.0.3 wsaccel==0.6.6
"""

LIST_CASES = "from autobahntestsuite.case import Cases; print(' '.join(case.__name__ for case in Cases))"
SLOW = ("9.", "12.", "13.")
# JSON, binary and fragmented payloads, then one case for each set of deflate parameters.
QUICK_COMPRESSION = ["12.1.3", "12.2.1", "12.1.11", *(f"13.{group}.1" for group in range(1, 8))]
LARGEST_MESSAGE = 16 * 1024**2
FINE = ("OK", "INFORMATIONAL")
PASSING = (*FINE, "NON-STRICT")


def run(*command: object) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    if done.returncode:
        raise click.ClickException(f"{words[0]} exited with status {done.returncode}:\n{done.stdout[-3000:]}")
    return done.stdout


def install() -> None:
    HOME.mkdir(exist_ok=True)
    wanted = " ".join(CONDA_PACKAGES) + PIP_PACKAGES
    with (HOME / "installed").open("a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)
        stamp.seek(0)
        if stamp.read() == wanted and PYTHON.exists():
            return
        if not shutil.which("micromamba"):
            raise click.ClickException(
                "The suite runs on Python 2.7. Put micromamba on PATH to install that."
            )
        click.echo(f"Installing the suite in {HOME}", err=True)
        stamp.truncate(0)
        shutil.rmtree(HOME / "env", ignore_errors=True)
        channel = ["--override-channels", "-c", "conda-forge"]
        run("micromamba", "create", "-qy", "-p", HOME / "env", *channel, *CONDA_PACKAGES)
        run(PYTHON, "-Es", "-m", "pip", "install", "-q", *PIP_PACKAGES.split())
        stamp.write(wanted)


def select(patterns: list[str], quick: bool) -> list[str]:
    names = re.findall(r"Case([\d_]+)", run(PYTHON, "-Es", "-c", LIST_CASES))
    cases = [name.replace("_", ".") for name in names]
    if quick:
        cases = [case for case in cases if case in QUICK_COMPRESSION or not case.startswith(SLOW)]
    return [case for case in cases if any(fnmatch.fnmatch(case, pattern) for pattern in patterns)]


def examine(url: str, cases: list[str]) -> dict[str, Any]:
    """The report of each case that ran, by its id."""
    with tempfile.TemporaryDirectory() as folder:
        spec = Path(folder, "spec.json")
        servers = [{"agent": "server", "url": url}]
        spec.write_text(json.dumps({"outdir": folder, "servers": servers, "cases": cases}))
        run(PYTHON, "-Es", PYTHON.with_name("wstest"), "--mode", "fuzzingclient", "--spec", spec)
        reports = [json.loads(path.read_text()) for path in Path(folder).glob("server_case_*.json")]
    return {report["id"]: report for report in reports}


def verdict(report: dict[str, str] | None) -> tuple[str, str]:
    if report is None:
        return "NOT RUN", "The suite gave no report."
    if report["behavior"] in PASSING and report["behaviorClose"] not in FINE:
        return "UNCLEAN", report["resultClose"]
    return report["behavior"], report["result"]


@click.command(help=__doc__)
@click.option("--codecs", type=click.Choice(["standard", "fast"]), default="standard", help="The server's.")
@click.option("--quick", is_flag=True, help="Leave out the slow cases: 9.*, and most of 12.* and 13.*.")
@click.option("--cases", "patterns", default="*", help="Ids or patterns, such as '1.*,2.5'.")
def main(codecs: str, quick: bool, patterns: str) -> None:
    install()
    if not (cases := select(patterns.replace(",", " ").split(), quick)):
        raise click.UsageError(f"No case matches {patterns!r}.")
    settings = Settings(
        port=0, worker_type="thread", codecs=codecs, ws_max_size=LARGEST_MESSAGE, access_log=False
    )
    with Server(app, settings) as server:
        reports = examine(server.url.replace("http", "ws", 1) + "/echo", cases)
    counts: Counter[str] = Counter()
    for case in cases:
        name, explanation = verdict(reports.get(case))
        counts[name] += 1
        if name not in FINE:
            click.echo(f"{case} {name}: {explanation[:120]}")
    click.echo(", ".join(f"{count} {name}" for name, count in counts.most_common()))
    sys.exit(any(name not in PASSING for name in counts))


if __name__ == "__main__":
    main()
