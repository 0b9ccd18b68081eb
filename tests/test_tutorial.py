"""The tutorial, followed as it is written."""

import sys

import httpx
import pytest

from tests.support.command import ROOT
from tests.support.pages import python_blocks


@pytest.fixture
def project(tmp_path):
    *main, tests = python_blocks(ROOT / "docs/tutorial.md")
    (tmp_path / "main.py").write_text("\n\n".join(main))
    (tmp_path / "test_main.py").write_text(tests)
    return tmp_path


def test_its_tests_pass(project, spawn):
    run = spawn(sys.executable, "-m", "pytest", cwd=project)
    assert run.wait(50) == 0
    assert "2 passed" in run.output


def test_a_post_appears_on_its_page(project, cli, browser):
    url = cli("dev", "--port", 0, cwd=project).expect(r"http://127.0.0.1:\d+")[0]
    assert httpx.get(f"{url}/docs").status_code == 200
    page = browser.new_page()
    page.goto(url)
    page.click("button")
    page.wait_for_selector("output:has-text('$.text')")
    page.fill("input", "Hi")
    page.click("button")
    assert page.inner_text("li") == "Ann: Hi"
    httpx.post(f"{url}/boards/news", json={"author": "Bob", "text": "Hello"}).raise_for_status()
    page.wait_for_selector("li:text-is('Bob: Hello')")
