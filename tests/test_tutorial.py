"""The tutorial, followed as it is written."""

import re
import signal
import sys

import httpx
import pytest

from tests.support.command import ROOT
from tests.support.pages import python_blocks

TUTORIAL = ROOT / "docs/tutorial.md"


@pytest.fixture
def project(tmp_path):
    *main, tests = python_blocks(TUTORIAL)
    (tmp_path / "main.py").write_text("\n\n".join(main))
    (tmp_path / "test_main.py").write_text(tests)
    (tmp_path / "index.html").write_text(re.search(r"```html\n(.*?)```", TUTORIAL.read_text(), re.S)[1])
    return tmp_path


def test_its_test_passes_and_leaves_the_real_database_alone(project, spawn):
    run = spawn(sys.executable, "-m", "pytest", cwd=project)
    assert run.wait(50) == 0
    assert "1 passed" in run.output
    assert not (project / "ideas.db").exists()


def test_its_page_is_live_and_counts_every_vote_through_a_reload(project, cli, browser):
    server = cli("dev", "--port", 0, cwd=project)
    url = server.url
    assert httpx.get(f"{url}/docs", timeout=20).status_code == 200
    page = browser.new_page()
    page.goto(url)
    page.click("text=Add")
    page.wait_for_selector("output:has-text('text')")
    for text in "Dark mode", "<b>Search</b>":
        page.fill("input", text)
        page.click("text=Add")
    page.click("p:has-text('Search') button")
    page.wait_for_selector("p:first-child:has-text('▲ 1<b>Search</b>')")
    httpx.delete(f"{url}/ideas/1", timeout=20).raise_for_status()
    page.wait_for_selector("text=Dark mode", state="detached")

    vote = "() => (document.querySelector('p button').click(), votes++)"
    page.evaluate(f"window.votes = 1, window.voting = setInterval({vote}, 250)")
    server.signal(signal.SIGHUP)
    server.expect("GET /live", count=2)
    votes = page.evaluate("clearInterval(voting), votes")
    page.fill("input", "Last")  # calls run in order, so all votes are in once this shows
    page.click("text=Add")
    page.wait_for_selector("p:has-text('Last')")
    assert page.inner_text("p button") == f"▲ {votes}"
