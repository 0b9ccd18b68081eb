"""The `framework` command."""

from collections.abc import Callable, Container
from typing import Any

import click

from framework.server.run import run
from framework.server.settings import Option, options

# A thread cannot load new code, and a worker in a debugger is not hung.
_FIXED_IN_DEV = {"worker_type": "process", "worker_timeout": 0}


def _flag(option: Option) -> Callable[[Any], Any]:
    """Flags arrive as text or not at all: `Settings.load` converts them and knows the defaults."""
    if option.kind is bool:
        names = f"{option.flag}/--no-{option.flag[2:]}"
        return click.option(names, default=None, help=f"{option.help} [{'on' if option.default else 'off'}]")
    default = "" if option.default is None else f" [{option.default}]"
    return click.option(option.flag, metavar=option.metavar, help=option.help + default)


def _with_settings(without: Container[str] = ()) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for option in reversed(list(options())):
            if option.name not in without:
                command = _flag(option)(command)
        return command

    return decorate


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="loop-framework")
def main() -> None:
    """Serve HTTP and WebSocket routes."""


@main.command("run")
@click.argument("app", metavar="MODULE:APP")
@click.option("--reload", is_flag=True, hidden=True)
@_with_settings()
def run_command(app: str, reload: bool, **flags: Any) -> None:
    """Serve an App, or any ASGI application, in production.

    Every option is also an environment variable: FRAMEWORK_PORT sets --port.
    """
    if reload:
        raise click.UsageError(f"To reload on every save, use: framework dev {app}")
    run(app, **_given(flags))


@main.command("dev")
@click.argument("app", metavar="[MODULE:APP]", required=False)
@click.option("--watch", metavar="PATTERN", multiple=True, help="Also reload for these: ../lib, '*.md'.")
@click.option("--ignore", metavar="PATTERN", multiple=True, help="Never reload for these: uploads, '*.html'.")
@_with_settings(without=_FIXED_IN_DEV)
def dev_command(app: str | None, watch: tuple[str, ...], ignore: tuple[str, ...], **flags: Any) -> None:
    """Serve an app while you work on it.

    It reloads when you save, and shows errors in the browser. Unless told, it serves app:app or main:app.
    """
    from framework.server.dev.boss import develop

    develop(app, watch, ignore, **_given(flags), **_FIXED_IN_DEV)
