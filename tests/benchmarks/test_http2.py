"""The HTTP/2 benchmark counts only requests that succeeded."""

import sys

import pytest

from benchmarks import http2
from benchmarks.harness.processes import BenchmarkError, framework_command, serving
from tests.support.programs import require

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The benchmarks read /proc")


def test_a_load_is_measured_unless_its_requests_fail():
    require("h2load")
    with serving(framework_command("benchmarks.app:app", "--http2")) as server:
        assert http2.cpu_per_request(server, 320, *http2.LOADS["json, 10 streams"]) > 0
        with pytest.raises(BenchmarkError, match="Not every request"):
            http2.cpu_per_request(server, 16, "/nowhere", 1, {})
