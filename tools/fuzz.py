"""Fuzzes every parser that the project has written itself: `python -m tools.fuzz --seconds 60 [TARGET]...`.

It needs `pip install atheris`. An input that breaks a target is saved as `crash-*` in the current directory.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import click


def fuzz(name: str, seconds: int) -> None:
    """libFuzzer ends the process when it is done."""
    import atheris

    with atheris.instrument_imports(include=["framework", "h11", "wsproto"]):
        from tools.fuzz_targets import TARGETS

    target, seeds = TARGETS[name]
    corpus = Path(tempfile.gettempdir(), "framework-fuzz", name)  # kept, so that the next run builds on it
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    flags = [f"-max_total_time={seconds}", "-timeout=10", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([name, *flags, str(corpus)], target)
    atheris.Fuzz()


@click.command(help=__doc__)
@click.argument("targets", nargs=-1)
@click.option("--seconds", type=click.IntRange(min=1), default=60, help="For each target.")
@click.option("--child", is_flag=True, hidden=True)
def main(targets: tuple[str, ...], seconds: int, child: bool) -> None:
    if child:
        fuzz(targets[0], seconds)
    from tools.fuzz_targets import TARGETS

    if unknown := set(targets) - set(TARGETS):
        raise click.UsageError(f"There is no target {unknown.pop()!r}. Choose from {', '.join(TARGETS)}.")
    for name in targets or TARGETS:
        command = [sys.executable, "-m", "tools.fuzz", "--child", "--seconds", str(seconds), name]
        done = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        )
        if done.returncode:
            raise click.ClickException(f"{name} failed:\n{done.stdout[-4000:]}")
        runs = done.stdout.partition("number_of_executed_units:")[2].split()[0]
        click.echo(f"{name}: {int(runs):,} inputs in {seconds} s, no failure")


if __name__ == "__main__":
    main()
