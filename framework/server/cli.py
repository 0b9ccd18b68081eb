"""The `framework` command."""

from collections.abc import Callable
from typing import Any

import click

from framework.server.run import run
from framework.server.settings import Option, options


def _flag(option: Option) -> Callable[[Any], Any]:
    """Flags arrive as text or not at all: `Settings.load` converts them and knows the defaults."""
    if option.kind is bool:
        names = f"{option.flag}/--no-{option.flag[2:]}"
        return click.option(names, default=None, help=f"{option.help} [{'on' if option.default else 'off'}]")
    metavar = "|".join(option.choices) or {int: "N", float: "SECONDS", str: "TEXT"}[option.kind]
    default = "" if option.default is None else f" [{option.default}]"
    return click.option(option.flag, metavar=metavar, help=option.help + default)


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(list(options())):
        command = _flag(option)(command)
    return command


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="loop-framework")
def main() -> None:
    """Serve HTTP and WebSocket routes."""


@main.command("run")
@click.argument("app", metavar="MODULE:APP")
@with_settings
def run_command(app: str, **flags: Any) -> None:
    """Serve an app in production.

    Every option is also an environment variable: FRAMEWORK_PORT sets --port.
    """
    run(app, **_given(flags))
