"""The overload benchmark comes to its end, and sees requests both served and shed."""

import asyncio
import sys

import pytest

from benchmarks.overload import overload


@pytest.mark.skipif(sys.platform != "linux", reason="The benchmarks read /proc")
def test_a_short_overload_is_reported():
    report = asyncio.run(overload(("--max-in-flight", 10), patience=30, seconds=1))
    assert all(words in report for words in ("'204'", "'503'", "/health {'200'}"))
