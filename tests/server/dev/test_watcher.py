"""Which changes cause a reload."""

import os
import shutil
import sys

import pytest

from framework.server.dev.watcher import ProjectFiles, Watcher
from tests.server.support import get
from tests.support.waiting import wait_for


@pytest.fixture
def changes(project, stack):
    """The names of the files that have been reported."""
    seen = set()
    files = ProjectFiles(str(project))
    stack.enter_context(Watcher(files, lambda paths: seen.update(map(os.path.basename, paths))))
    return seen


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_environments_hidden_directories_and_data_are_left_out(project):
    files = ProjectFiles(str(project))
    ignored = ["env/pyvenv.cfg", "env/lib/a.py", ".git/b.py", "node_modules/c.html", "app.db", "main.py~"]
    for name in [*ignored, "templates/page.html", ".env"]:
        write(project / name)
    assert files.scan() == [str(project / ".env"), str(project / "templates/page.html")]
    assert files.directories == {str(project), str(project / "templates")}


USUAL = {"a.py", "uploads/a.html", "deep/uploads/a.html"}
OTHERS = {"a.md", "text/a.md", "text/more/a.md", "text/.a.md.swp", ".hidden/a.txt", "../lib/a.py", "../a.py"}


@pytest.mark.parametrize(
    ("watch", "ignore", "difference"),
    [
        ([], ["uploads"], {"uploads/a.html", "deep/uploads/a.html"}),
        ([], ["uploads/"], {"uploads/a.html", "deep/uploads/a.html"}),
        ([], ["./uploads"], {"uploads/a.html"}),
        ([], ["deep/**/*.html", "*.py"], {"deep/uploads/a.html", "a.py"}),
        ([], ["upload", "root*"], set()),
        (["*.md"], [], {"a.md", "text/a.md", "text/more/a.md"}),
        (["text/*.md"], [], {"text/a.md"}),
        (["text"], ["more"], {"text/a.md"}),
        ([".hidden", "../lib/"], [], {".hidden/a.txt", "../lib/a.py"}),
        (["../a.py", "text/.a.md.swp"], [], {"../a.py", "text/.a.md.swp"}),
    ],
)
def test_watch_adds_files_and_ignore_takes_them_away(tmp_path, watch, ignore, difference):
    root = tmp_path / "root[1]"
    for name in USUAL | OTHERS:
        write(root / name)
    files = ProjectFiles(str(root), watch, ignore)
    for name in USUAL | OTHERS:
        (root / name).unlink()
    assert {os.path.relpath(path, root) for path in files.scan()} == USUAL ^ difference


def test_the_flags_reach_the_watcher(dev, project):
    write(project / "../lib/words.txt")
    server = dev("--ignore", "uploads", "--watch", "../lib", "--watch", "templats")
    assert get(server.port) == (200, "one")
    write(project / "uploads/report.html")
    write(project / "../lib/words.txt", "new")
    server.expect(r"\.\./lib/words\.txt changed")
    assert "report.html" not in server.output
    assert server.output.count("matches no file") == server.output.count("--watch templats matches") == 1


def test_a_path_to_watch_must_exist(dev):
    server = dev("--watch", "../nowhere/*.py")
    assert server.wait() == 1
    assert server.output == "Error: --watch names ../nowhere, which does not exist.\n"


def test_a_directory_is_watched_each_time_it_is_made(project, changes):
    for _ in range(2):
        for name in ("first.py", "second.py"):
            write(project / "new/deep" / name)
            wait_for(lambda: name in changes)  # noqa: B023
        changes.clear()
        shutil.rmtree(project / "new")
        wait_for(lambda: changes == {"first.py", "second.py"})
        changes.clear()


@pytest.mark.skipif(sys.platform == "darwin", reason="its file system takes only UTF-8")
def test_odd_files_do_not_stop_the_watch(project, changes):
    odd = os.fsdecode(b"caf\xe9")
    os.mkfifo(project / "pipe.html")
    for name in ("a.py", f"{odd}.py", "b.py", f"{odd}/c.py", "d.py"):
        write(project / name)
        wait_for(lambda: os.path.basename(name) in changes)  # noqa: B023


def test_saving_unchanged_code_counts_but_rewriting_a_template_does_not(project):
    write(project / "page.html", "same")
    files = ProjectFiles(str(project))

    def changed():
        for path in (project / "page.html", project / "main.py"):
            write(path, path.read_text())
        return files.scan()

    assert wait_for(changed) == [str(project / "main.py")]
