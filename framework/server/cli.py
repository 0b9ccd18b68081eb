"""The `framework` command."""

from pathlib import Path
from typing import Any

import click

from framework.server.errors import StartupError
from framework.server.loader import import_app
from framework.server.run import run
from framework.server.settings import Option, Settings, options
from framework.web.app import App

# `framework dev` needs processes, since a thread cannot load new code. It has no worker timeout, since that
# would kill a worker that is paused in a debugger. And after an edit, no job should go on with the old code.
_FIXED_IN_DEV = {"worker_type": "process", "worker_timeout": 0, "job_drain_timeout": 0}


def _flag(option: Option) -> click.Option:
    """The click option for a setting. It has no type or default, because `Settings.load` applies both."""
    if option.kind is bool:
        help = f"{option.help} [{'on' if option.default else 'off'}]"
        return click.Option([f"{option.flag}/--no-{option.flag[2:]}"], default=None, help=help)
    help = option.help if option.default is None else f"{option.help} [{option.default}]"
    return click.Option([option.flag], metavar=option.metavar, help=help, multiple=option.is_list)


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value not in (None, ())}


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="loop-framework")
def main() -> None:
    """Serve HTTP and WebSocket routes."""


@main.command("run")
@click.argument("app", metavar="MODULE:APP")
@click.option("--reload", is_flag=True, hidden=True)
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
def dev_command(app: str | None, watch: tuple[str, ...], ignore: tuple[str, ...], **flags: Any) -> None:
    """Serve an app while you work on it.

    It reloads when you save, and shows errors in the browser. By default it serves app:app or main:app.
    """
    from framework.server.dev.boss import develop

    develop(app, watch, ignore, **_given(flags), **_FIXED_IN_DEV)


run_command.params += map(_flag, options())
dev_command.params += (_flag(option) for option in options() if option.name not in _FIXED_IN_DEV)


@main.command("inspect")
@click.option("--user", metavar="ID", help="Show only this user, to see why they get no events.")
@click.option("--room", metavar="NAME", help="Show only this room.")
@click.option("--follow", is_flag=True, help="Go on printing the trail as it grows.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")
@click.option("--limit", type=click.IntRange(1), default=50, metavar="N", help="Rows in each table. [50]")
@click.option("--pid", type=int, metavar="PID", help="Which server, if several run on this host.")
def inspect_command(**options: Any) -> None:
    """Show a running server's peers, rooms and jobs, and its latest refusals, gaps and disconnects."""
    from framework.inspector.command import inspect

    inspect(**options)


@main.command("schema")
@click.argument("app", metavar="MODULE:APP")
@click.option("--output", default="schema", metavar="FOLDER", help="Where to write. [schema]")
@click.option("--gateway", metavar="PATH", help="Which gateway, if the app has several.")
@click.option("--factory", is_flag=True, help="Call MODULE:APP to get the app.")
def schema_command(app: str, output: str, gateway: str | None, factory: bool) -> None:
    """Write a gateway's AsyncAPI document, and its browser client with TypeScript declarations."""
    from framework.gateway.schema.files import schema_files

    try:
        loaded = import_app(app, Settings(factory=factory))()
        if not isinstance(loaded, App) or not loaded.gateways:
            raise StartupError(f"{app} has no gateway. For its routes, use app.openapi().")
        paths = {each.handlers.path: each.handlers for each in loaded.gateways}
        if len(chosen := [each for path, each in paths.items() if gateway in (None, path)]) != 1:
            raise StartupError(f"Choose with --gateway from {', '.join(paths)}.")
        Path(output).mkdir(parents=True, exist_ok=True)
        for name, text in schema_files(chosen[0], loaded.title, loaded.version).items():
            Path(output, name).write_text(text, "utf-8")
            click.echo(f"Wrote {Path(output, name)}")
    except (StartupError, OSError) as error:
        raise click.ClickException(str(error)) from None
