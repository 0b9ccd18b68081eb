"""`framework dev`, from the terminal and from clients that are not browsers."""

import os
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from framework.server.dev.boss import find_app
from tests.server import specimen
from tests.server.support import Peer, connect, edit, get, read_response, read_to_end, send_get, traffic
from tests.support.command import FRAMEWORK
from tests.support.waiting import wait_for

APP = "app = App()"


@pytest.mark.parametrize(
    ("files", "module"),
    [
        ({"app.py": APP, "main.py": APP}, "app"),
        ({"main.py": ""}, "main"),
        ({"app/__init__.py": "", "app/main.py": APP}, "app.main"),
        ({"app/__init__.py": "", "main.py": "from app.web import app"}, "main"),
        ({"app/__init__.py": "from .db import engine  # for the app", "app/main.py": "app = 1"}, "app.main"),
    ],
)
def test_the_app_is_found(tmp_path, monkeypatch, files, module):
    monkeypatch.chdir(tmp_path)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert find_app() == module


@pytest.mark.parametrize(
    ("arguments", "words"), [([], "no app.py or main.py"), (["nope"], "no module 'nope'")]
)
def test_without_an_app_it_says_so_in_one_line(dev, project, arguments, words):
    (project / "main.py").unlink()
    server = dev(*arguments)
    assert server.wait() == 1
    [line] = server.output.splitlines()
    assert words in line


def test_it_prints_the_routes_explains_mistakes_and_stops_on_ctrl_c(dev, project):
    server = dev()
    server.expect(r"GET +/pid +pid\n(?s:.*)WEBSOCKET +/ws +echo\n")
    status, text = get(server.port, "/crash")
    assert (status, text[:9], text.count('File "')) == (500, "Traceback", 1)
    assert text.endswith("ValueError: on purpose\n")
    with closing(Peer(connect(server.port), extra_headers=[(b"origin", b"http://localhost:5173")])) as peer:
        assert peer.echoes()  # for a page on another local port
    with send_get(connect(server.port), "/block"):
        server.expect(r'block\(\) has blocked the event loop.*\n  File ".*main.py", line \d+, in block')
        (project / "go").touch()
    os.killpg(server.process.pid, signal.SIGINT)
    assert server.wait() == 0
    assert server.output.endswith("Stopped.\n")


def test_only_dev_shows_a_traceback(serve):
    assert "on purpose" not in get(serve(specimen.app).listener.address[1], "/crash")[1]


def test_in_a_reload_no_connection_keeps_the_old_code_and_requests_wait_for_the_new(dev, project, peers):
    server = dev("--header-timeout", 600, "--drain-timeout", 600)
    with connect(server.port) as unused, connect(server.port) as events, connect(server.port) as endless:
        [peer] = peers(server.port, 1)
        send_get(events, "/events").recv(1)
        send_get(endless, "/flood").recv(1)
        (project / "hold-start").touch()
        edit(project / "main.py", '"one"', '"two"')
        server.expect(r"starting \d+\n", 2)
        with send_get(connect(server.port)) as waiting:
            (project / "hold-start").unlink()
            assert read_response(waiting) == (200, "two")
        assert read_to_end(events).endswith(b"data: hello\n\n\r\n")  # cut, with no last chunk
        assert read_to_end(unused) == b""
    assert peer.close_code() == 1012


def test_each_way_of_failing_to_start_is_shown_and_no_request_fails_until_it_is_mended(dev, project):
    def shows(words):
        wait_for(lambda: words in get(server.port)[1])
        server.expect(words)

    edit(project / "main.py", '"one"', "__import__('not_installed')")
    server = dev("--no-access-log")
    with traffic(server.port) as answers:
        shows("No module named 'not_installed'")
        wait_for(lambda: answers[500])
        edit(project / "main.py", "__import__('not_installed')", "os._exit(3)")
        shows("The worker exited with status 3 before it was ready.")
        (project / "fail-start").touch()
        edit(project / "main.py", "os._exit(3)", '"one"')
        shows("ConnectionError: no database")
        (project / "fail-start").unlink()
        edit(project / "main.py", '"one"', '"two"')
        wait_for(lambda: answers["two"])
    assert answers.keys() - {"one"} == {500, "two"}


def test_a_breakpoint_stops_in_the_handler(spawn, project, stack):
    edit(project / "main.py", "async def version():", "async def version():\n    breakpoint()")
    os.mkfifo(project / "keyboard")
    keyboard = stack.enter_context(open(project / "keyboard", "r+b", buffering=0))  # noqa: SIM115
    arguments = ["sh", "-c", 'exec "$@" <keyboard', "sh", *FRAMEWORK, "dev", "--port", 0]
    server = spawn(*arguments, cwd=project, env={"PYTHONBREAKPOINT": "", "FRAMEWORK_WORKER_TIMEOUT": "0.1"})
    with send_get(connect(server.port)) as request:
        server.expect(r"\(Pdb\)")
        keyboard.write(b"!time.sleep(0.5)\np VERSION * 2\ncontinue\n")
        assert read_response(request) == (200, "one")
    assert "'oneone'" in server.output
    assert "blocked" not in server.output


def test_the_server_does_not_import_the_dev_code():
    program = "import sys, framework.server.cli, framework.server.worker_process; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "framework.server.server" in modules
    assert not {"framework.server.dev", "watchfiles"} & set(modules)
