"""The code in the docs runs, and their links lead somewhere."""

import re
import subprocess
import sys

import pytest

from tests.support.command import ROOT
from tests.support.pages import python_blocks

PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "benchmarks/README.md",
    *sorted(ROOT.glob("docs/*.md")),
]

# Each page has a process of its own. It is forked, so that what most pages import is imported once.
IMPORT_EACH = """
import gc, os, sys
import fastapi, framework.testing, sqlalchemy.ext.asyncio

gc.freeze()
for folder in sys.argv[1:]:
    if not os.fork():
        os.chdir(folder)
        import main
        print("The page ran.")
        break
    if os.wait()[1]:
        sys.exit(f"The code in {folder} failed.")
"""


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.timeout(180)
def test_the_code_of_each_page_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET_KEY", "only for this test")
    for page in filter(python_blocks, PAGES):
        folder = tmp_path / "-".join(page.relative_to(ROOT).parts)
        folder.mkdir()
        (folder / "main.py").write_text("\n\n".join(python_blocks(page)))
    command = [sys.executable, "-W", "error", "-c", IMPORT_EACH, *sorted(tmp_path.iterdir())]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=170)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("The page ran.") == len(list(tmp_path.iterdir())) > 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_of_a_page_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


def test_the_readmes_example_is_a_part_of_the_tutorial():
    """The tutorial's own tests run that code."""
    [example] = re.findall(r"```py\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    lines = {line.partition("  #")[0] for line in example.splitlines()}
    assert len(lines) > 10
    assert lines <= set((ROOT / "docs/tutorial.md").read_text().splitlines())
