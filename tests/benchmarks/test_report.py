"""From samples to tables, the page and the chart."""

from xml.etree import ElementTree

import msgspec
import pytest
from click.testing import CliRunner

from benchmarks import chart, report
from benchmarks.compare import tabulate
from benchmarks.harness.load import Sample
from benchmarks.harness.processes import BenchmarkError
from benchmarks.harness.results import RESULTS, Result

SVG = "{http://www.w3.org/2000/svg}"
SAMPLES = {
    "<peer>": {"echo": [Sample(40.0, 1.0, 1.0)]},
    "framework": {"echo": [Sample(cpu, 1.0, 1.0) for cpu in (90.0, 10.0, 9.0)], "memory": [5.0]},
}


@pytest.fixture
def result():
    return Result("the command", "2026-01-02", "a machine", tabulate(SAMPLES, ["echo", "json", "memory"]))


@pytest.fixture
def results(tmp_path, result):
    (tmp_path / "compare.json").write_bytes(msgspec.json.encode(result))
    return tmp_path


def test_tables_hold_medians_and_gaps(result):
    assert result.tables["cpu"].rows == [["<peer>", 40.0, None], ["framework", 10.0, None]]
    assert result.tables["memory"].rows == [["framework", 5.0]]


def test_only_the_text_between_markers_is_replaced(results, result):
    page = "Before\n<!-- results: compare memory -->{}<!-- end -->\nAfter\n"
    table = result.tables["memory"].markdown()
    assert report.fill(page.format("\nstale\n"), results) == page.format(f"\n\n{table}\n\n")


def test_filling_again_changes_nothing(results):
    once = report.fill("<!-- results: compare --><!-- end -->", results)
    assert "a machine" in once
    assert report.fill(once, results) == once


@pytest.mark.parametrize(
    ("page", "message"),
    [
        ("No markers", "pairs of markers"),
        ("<!-- results: compare --> prose <!-- results: compare --><!-- end -->", "pairs of markers"),
        ("<!-- results: compare speed --><!-- end -->", "no part 'speed'"),
        ("<!-- results: soak --><!-- end -->", "Run python -m benchmarks.soak"),
    ],
)
def test_a_page_that_cannot_be_filled_is_refused(results, page, message):
    with pytest.raises(BenchmarkError, match=message):
        report.fill(page, results)


def test_bars_are_sorted_and_in_proportion(result):
    echo = ElementTree.fromstring(chart.draw(result)).find(f"{SVG}g[@transform]")
    bars = [
        (bar.findtext(f"{SVG}text"), bar.find(f"{SVG}rect").get("width")) for bar in echo.findall(f"{SVG}g")
    ]
    assert bars == [("framework", f"{chart.BAR_WIDTH / 4:.1f}"), ("<peer>", f"{chart.BAR_WIDTH:.1f}")]


def test_the_command_writes_the_page_and_its_chart(results, result):
    page = results / "page.md"
    page.write_text("<!-- results: compare chart --><!-- end -->")
    assert CliRunner().invoke(report.main, ["--page", page, "--results", results]).exit_code == 0
    assert "](performance.svg)" in page.read_text()
    assert (results / "performance.svg").read_text(encoding="utf-8") == chart.draw(result)


@pytest.mark.skipif(not RESULTS.exists(), reason="No results are saved")
def test_the_performance_page_shows_the_saved_results():
    for path, text in report.render(report.PAGE, RESULTS).items():
        assert path.read_text(encoding="utf-8") == text, "Run python -m benchmarks.report"
