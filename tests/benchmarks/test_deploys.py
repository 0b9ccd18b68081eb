"""Each deploy that the benchmark times comes to its end."""

import asyncio
import re
import sys

import pytest

from benchmarks import deploys

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The benchmarks read /proc")


@pytest.mark.parametrize("measure", [deploys.drain, deploys.dev_reload])
def test_a_timed_deploy_finishes(measure):
    assert asyncio.run(measure()) > 0


def test_a_reload_reports_its_closes_and_answers():
    report = asyncio.run(deploys.reload(workers=2, sockets=4))
    assert re.fullmatch(r"shares \[2, 2\], codes \{1012: 4\} .* statuses \{200: \d+\}", report)
