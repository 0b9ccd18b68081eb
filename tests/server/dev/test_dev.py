"""`framework dev`, from the terminal and from clients that are not browsers."""

import os
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from framework.server.dev.boss import find_app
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


def test_it_prints_the_routes_and_stops_on_ctrl_c(dev):
    server = dev()
    assert server.url
    server.expect(r"GET +/pid +pid\n(?s:.*)WEBSOCKET +/ws +echo\n")
    os.killpg(server.process.pid, signal.SIGINT)
    assert server.wait() == 0
    assert server.output.endswith("Stopped.\n")


def test_a_connection_opened_ahead_of_need_does_not_keep_the_old_code(dev):
    server = dev("--header-timeout", 600, "--drain-timeout", 600)
    with connect(server.port) as early:
        assert get(server.port, "/pid")[0] == 200
        server.signal(signal.SIGHUP)
        assert early.recv(1) == b""


def test_open_connections_do_not_hold_a_reload_up(dev, project, peers):
    server = dev("--drain-timeout", 600)
    [peer] = peers(server.port, 1)
    with connect(server.port) as events, connect(server.port) as endless:
        send_get(events, "/events").recv(1)
        send_get(endless, "/flood").recv(1)
        edit(project / "main.py", '"one"', '"two"')
        wait_for(lambda: get(server.port) == (200, "two"))
        assert read_to_end(events).endswith(b"0\r\n\r\n")
    assert peer.close_code() == 1012


def test_no_request_fails_across_an_edit_a_syntax_error_and_its_repair(dev, project):
    server = dev("--no-access-log")
    with traffic(server.port) as answers:
        wait_for(lambda: answers["one"])
        edit(project / "main.py", '"one"', '"two"')
        wait_for(lambda: answers["two"])
        edit(project / "main.py", '"two"', '"three')
        wait_for(lambda: answers[500])
        edit(project / "main.py", '"three', '"four"')
        wait_for(lambda: answers["four"])
    assert answers.keys() == {"one", "two", 500, "four"}
    assert "SyntaxError" in server.output


def test_a_request_during_a_reload_waits_for_the_new_code(dev, project):
    server = dev()
    assert get(server.port) == (200, "one")
    (project / "hold-start").touch()
    edit(project / "main.py", '"one"', '"two"')
    server.expect(r"starting \d+\n", 2)
    with send_get(connect(server.port)) as waiting:
        (project / "hold-start").unlink()
        assert read_response(waiting) == (200, "two")


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("import not_installed", "No module named 'not_installed'"),
        ("open('fail-start', 'w').close()", "ConnectionError: no database"),
    ],
)
def test_an_app_that_is_broken_from_the_start_recovers(dev, project, mistake, words):
    edit(project / "main.py", 'VERSION = "one"', mistake)
    server = dev()
    status, text = get(server.port)
    assert status == 500
    assert words in text
    assert words in server.output
    (project / "fail-start").unlink(missing_ok=True)
    edit(project / "main.py", mistake, 'VERSION = "two"')
    wait_for(lambda: get(server.port) == (200, "two"))


def test_an_edit_that_kills_the_worker_is_reported(dev, project):
    server = dev()
    assert server.url
    edit(project / "main.py", '"one"', "os._exit(3)")
    wait_for(lambda: get(server.port) == (500, "The worker exited with status 3 before it was ready.\n"))


def test_a_crash_gives_its_traceback_in_dev_only(dev, run):
    status, text = get(dev().port, "/crash")
    assert status == 500
    assert text.startswith("Traceback")
    assert text.count('File "') == 1
    assert text.endswith("ValueError: on purpose\n")
    assert "on purpose" not in get(run().port, "/crash")[1]


def test_pages_on_other_local_ports_may_open_websockets(dev):
    with closing(Peer(connect(dev().port), extra_headers=[(b"origin", b"http://localhost:5173")])) as peer:
        assert peer.echoes()


def test_a_handler_that_blocks_the_loop_is_named(dev):
    server = dev()
    with send_get(connect(server.port), "/block"):
        server.expect(r'block\(\) has blocked the event loop.*\n  File ".*main.py", line \d+, in block')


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
