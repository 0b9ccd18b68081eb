"""Reading what the kernel and the load generators say, and running servers."""

import sys

import pytest

from benchmarks.harness.load import Sample
from benchmarks.harness.processes import BenchmarkError, parse_stat, serving
from benchmarks.harness.results import Table, describe_command, show
from tests.support.waiting import wait_for

linux = pytest.mark.skipif(sys.platform != "linux", reason="The benchmarks read /proc")


@pytest.mark.parametrize("name", ["python", "a b", "odd) S 1 (name"])
def test_stat_gives_the_session_and_user_plus_kernel_ticks(name):
    assert parse_stat(f"50 ({name}) S 1 49 48 0 -1 4194304 9 0 0 0 120 34 7 7 20 0 1") == (48, 154)


def test_a_sample_comes_from_the_last_line_of_output():
    output = 'Running 2s test\n{"count": 4000, "seconds": 2.0, "p99_ms": 1.5, "errors": 0}\n'
    assert Sample.parse(output, cpu_seconds=0.1) == Sample(cpu_us=25, per_second=2000, p99_ms=1.5)


@pytest.mark.parametrize(
    ("report", "message"), [('{"count": 9, "errors": 3}', "3 requests failed"), ('{"count": 0}', "nothing")]
)
def test_a_failed_load_gives_no_figure(report, message):
    with pytest.raises(BenchmarkError, match=message):
        Sample.parse(report, cpu_seconds=1)


def test_each_figure_has_its_own_median():
    assert Sample.median([Sample(1, 30, 200), Sample(2, 10, 300), Sample(9, 20, 100)]) == (2, 20, 200)


@pytest.mark.parametrize(
    ("cell", "text"),
    [(1.234, "1.23"), (9.999, "10.0"), (12.34, "12.3"), (99.99, "100"), (12345.6, "12,346"), (2, "2")],
)
def test_figures_are_shown_to_three_digits(cell, text):
    assert show(cell) == text


def test_a_table_aligns_numbers_right_and_marks_gaps():
    table = Table("Cost", ["server", "echo"], [["a", 1.5], ["b", None]])
    assert table.markdown() == "**Cost**\n\n| server | echo |\n| --- | ---: |\n| a | 1.50 |\n| b | – |"


def test_the_recorded_command_has_no_paths():
    command = describe_command("scaling", ["--rounds", "5", "--python", "/opt/python", "--output=/a/b.json"])
    assert command == "python -m benchmarks.scaling --rounds 5 --python PATH --output=PATH"


@linux
def test_a_server_that_fails_to_start_is_reported_with_its_log():
    command = [sys.executable, "-c", "raise SystemExit('no such app')"]
    with pytest.raises(BenchmarkError, match=r"(?s)did not start.*no such app"), serving(command):
        pass


@linux
def test_a_servers_children_are_counted_and_end_with_it():
    with serving(["sh", "-c", "sleep 60 & echo up; wait"], ready="up") as server:
        assert len(server.pids()) == 2
    assert wait_for(lambda: not server.pids())
