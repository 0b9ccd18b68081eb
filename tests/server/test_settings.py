"""Settings, and their reference page. Run this module to rewrite the page's table."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from framework.loop.group import usable_cores
from framework.server.cli import main
from framework.server.errors import StartupError
from framework.server.settings import Settings, options
from tests.server.support import get

PAGE = Path(__file__).parents[2] / "docs/settings.md"
HEADER = "| Flag | Default | Meaning |\n|---|---|---|\n"


def page_as_it_should_be():
    rows = ""
    for option in options():
        default = "epoll" if option.name == "poller" else option.default  # the same on every system
        if option.kind is bool:
            flag, default = f"`{option.flag}`, `--no-{option.flag[2:]}`", "on" if default else "off"
        else:
            flag = f"`{option.flag} {option.metavar}`".replace("|", r"\|")
            default = "" if default is None else f"{default:g}" if option.kind is float else default
        rows += f"| {flag} | {default} | {option.help.replace('*', chr(92) + '*')} |\n"
    return PAGE.read_text().partition(HEADER)[0] + HEADER + rows


def test_the_reference_is_current():
    assert PAGE.read_text() == page_as_it_should_be(), "Run: python -m tests.server.test_settings"


def test_a_keyword_beats_a_variable_which_beats_the_default():
    settings = Settings.parse({"port": 1}, {"FRAMEWORK_PORT": "2", "FRAMEWORK_DRAIN_TIMEOUT": "2.5"})
    assert (settings.port, settings.drain_timeout, settings.host) == (1, 2.5, "127.0.0.1")


def test_a_flag_beats_a_variable_and_both_reach_the_workers(run):
    variables = {"FRAMEWORK_WORKERS": "3", "FRAMEWORK_MAX_HEAD_SIZE": "100"}
    server = run("--workers", 1, env=variables)
    assert get(server.port, "/" + "a" * 100)[0] == 414
    assert "with 1 process worker " in server.output


@pytest.mark.parametrize(
    ("variables", "name", "value"),
    [
        ({"WEB_CONCURRENCY": "3"}, "workers", 3),
        ({"WEB_CONCURRENCY": "3", "FRAMEWORK_WORKERS": "2"}, "workers", 2),
        ({"FRAMEWORK_WORKERS": "Auto"}, "workers", usable_cores()),
        ({"FRAMEWORK_PORT": ""}, "port", 8000),
        ({"FRAMEWORK_PORT": " 81\n"}, "port", 81),
        ({"FRAMEWORK_LOG_LEVEL": "WARNING"}, "log_level", "warning"),
        *(({"FRAMEWORK_ACCESS_LOG": word}, "access_log", False) for word in ("0", "False", "no", "off")),
        *(
            ({"FRAMEWORK_PROXY_PROTOCOL": word}, "proxy_protocol", True)
            for word in ("1", "true", "YES", "on")
        ),
    ],
)
def test_variables_are_read_as_people_write_them(variables, name, value):
    assert getattr(Settings.parse({}, variables), name) == value


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"prot": 1}, "There is no setting 'prot'. Did you mean 'port'?"),
        ({"port": "http"}, "--port must be a whole number, not 'http'."),
        ({"port": 65536}, "--port must be at most 65535"),
        ({"workers": 0}, "--workers must be above 0."),
        ({"workers": "many"}, "--workers must be a whole number or auto"),
        ({"drain_timeout": "nan"}, "--drain-timeout must be"),
        ({"drain_timeout": "inf"}, "--drain-timeout must be"),
        ({"worker_type": "fibre"}, "--worker-type must be process or thread"),
        ({"keyfile": "key.pem"}, "--keyfile needs --certfile"),
        ({"trusted_proxy": "*"}, "Write it like 127.0.0.1,10.0.0.0/8."),
    ],
)
def test_a_mistake_is_named(given, message):
    with pytest.raises(StartupError) as caught:
        Settings.parse(given, {})
    assert message in str(caught.value)


def test_a_mistake_in_a_variable_names_the_variable():
    with pytest.raises(StartupError, match="FRAMEWORK_PORT must be a whole number"):
        Settings.parse({}, {"FRAMEWORK_PORT": "eighty"})


def test_every_setting_is_a_flag():
    text = CliRunner().invoke(main, ["run", "--help"]).output
    assert [option.flag for option in options() if option.flag not in text] == []


if __name__ == "__main__":
    PAGE.write_text(page_as_it_should_be())
