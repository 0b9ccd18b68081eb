"""The overload benchmarks come to their end."""

import asyncio
import sys

import pytest

from benchmarks.mixed_traffic import mixed_traffic
from benchmarks.overload import Case, overload
from tests.support.programs import require


@pytest.mark.skipif(sys.platform != "linux", reason="The benchmarks read /proc")
def test_a_short_overload_is_reported():
    require("curl")
    outcome = asyncio.run(overload(Case("/sleeping", 30, keep_alive=True), 0.1, filling=0, normal=30))
    assert outcome.served > 0
    assert outcome.refused == 0


@pytest.mark.skipif(sys.platform != "linux", reason="The benchmarks read /proc")
def test_a_little_mixed_traffic_is_reported():
    answers, _ = asyncio.run(mixed_traffic(seed=1, seconds=0.2, crowd=10))
    assert {status for status, _ in answers["steady"] + answers["ramp"]} == {"204"}
