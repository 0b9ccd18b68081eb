"""The overload benchmark comes to its end."""

import asyncio
import sys

import pytest

from benchmarks.overload import Case, overload
from tests.support.programs import require


@pytest.mark.skipif(sys.platform != "linux", reason="The benchmarks read /proc")
def test_a_short_overload_is_reported():
    require("curl")
    outcome = asyncio.run(overload(Case("/sleeping", 30, keep_alive=True), seconds=0.1, normal=30))
    assert outcome.served > 0
    assert outcome.refused == 0
