"""Which changes cause a reload."""

import os
import shutil

import pytest

from framework.server.dev.watcher import Watcher, scan
from tests.support.waiting import wait_for


@pytest.fixture
def changes(project, stack):
    """The names of the files that have been reported."""
    seen = set()
    stack.enter_context(Watcher(str(project), lambda paths: seen.update(map(os.path.basename, paths))))
    return seen


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_environments_hidden_directories_and_data_are_left_out(project):
    ignored = ["env/pyvenv.cfg", "env/lib/a.py", ".git/b.py", "node_modules/c.html", "app.db", "main.py~"]
    for name in [*ignored, "templates/page.html", ".env"]:
        write(project / name)
    directories, files = scan(str(project))
    assert directories == {str(project), str(project / "templates")}
    assert set(map(os.path.basename, files)) == {"main.py", "page.html", ".env"}


def test_a_directory_is_watched_each_time_it_is_made(project, changes):
    for _ in range(2):
        for name in ("first.py", "second.py"):
            write(project / "new/deep" / name)
            wait_for(lambda: name in changes)  # noqa: B023
        changes.clear()
        shutil.rmtree(project / "new")
        wait_for(lambda: changes == {"first.py", "second.py"})
        changes.clear()


def test_saving_unchanged_code_counts_but_rewriting_a_template_does_not(project):
    write(project / "page.html", "same")
    before = scan(str(project))[1]

    def changed():
        for path in (project / "page.html", project / "main.py"):
            write(path, path.read_text())
        return {path for path, _ in before.items() ^ scan(str(project))[1].items()}

    assert wait_for(changed) == {str(project / "main.py")}
