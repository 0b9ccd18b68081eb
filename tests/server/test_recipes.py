"""The deployment page's unit, Dockerfile and manifest agree with the command and with each other."""

import json
import re

from framework.server.cli import run_command
from framework.server.settings import Settings
from tests.support.command import ROOT


def recipe(language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)[1]


def settings_of(command, variables):
    assert command[0].endswith("framework") and command[1] == "run"
    flags = run_command.make_context("run", command[2:]).params
    given = {name: value for name, value in flags.items() if value and name != "app"}
    return Settings.parse(given, variables)


def test_the_unit_allows_time_for_a_drain():
    unit = dict(re.findall(r"(\w+)=(.*)", recipe("ini")))
    settings = settings_of(unit["ExecStart"].split(), {})
    assert int(unit["TimeoutStopSec"]) > settings.drain_delay + settings.drain_timeout


def test_the_manifest_fits_the_image():
    manifest = recipe("yaml")
    variables = dict(re.findall(r'name: (FRAMEWORK_\w+), value: "?([^"}]+)', manifest))
    settings = settings_of(json.loads(recipe("dockerfile").partition("\nCMD ")[2]), variables)
    assert {name.removeprefix("FRAMEWORK_").lower() for name in variables} < set(settings.given)
    assert re.findall(r"containerPort: (\d+)", manifest) == [str(settings.port), str(settings.metrics_port)]
    grace = int(re.search(r"terminationGracePeriodSeconds: (\d+)", manifest)[1])
    assert grace > settings.drain_delay + settings.drain_timeout
    for probe, limit in [("startup", settings.startup_timeout), ("liveness", settings.worker_timeout)]:
        found = re.search(rf"{probe}Probe.*periodSeconds: (\d+), failureThreshold: (\d+)", manifest)
        assert int(found[1]) * int(found[2]) >= limit
