"""Starting, and failing to."""

import asyncio
import signal
import socket
import sys
import threading
import time

import httpx
import pytest

from framework import App
from framework.server.errors import StartupError
from framework.server.loader import import_app
from framework.server.server import Server
from framework.server.settings import Settings
from framework.server.worker.pipelines import load_codecs
from tests.server.support import alive, append, edit, get, worker_pids
from tests.support.waiting import wait_for

both_kinds = pytest.mark.parametrize("kind", ["process", "thread"])


def failure(command):
    assert command.wait() == 1
    return command.output


def test_a_port_in_use_is_one_line(run_in_threads):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        assert failure(run_in_threads("--port", port)) == (
            f"Error: Cannot listen on 127.0.0.1:{port}: it is in use. "
            "Stop the other server, or choose another with --port.\n"
        )


def test_a_wrong_import_path_is_one_line(cli, project):
    [line] = failure(cli("run", "main:ap", "--port", 0, "--workers", 2, cwd=project)).splitlines()
    assert "'ap' does not exist. Did you mean main:app?" in line


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("mian:app", "There is no module 'mian'"),
        ("tests.server.specimen:VERSION", "'VERSION' is not an App"),
        ("pkg.main:app", "There is no module 'pkg.main'"),
        (":app", "does not name an app"),
    ],
)
def test_what_is_wrong_with_an_import_path_is_named(target, words):
    with pytest.raises(StartupError, match=words):
        import_app(target, Settings())


@both_kinds
def test_a_failed_import_shows_only_the_users_frames(run, project, kind):
    (project / "helper.py").write_text("import not_installed\n")
    edit(project / "main.py", "import asyncio", "import helper")
    output = failure(run("--worker-type", kind))
    files = [line.split('"')[1] for line in output.splitlines() if line.startswith("  File")]
    assert files == [str(project / "main.py"), str(project / "helper.py")]
    assert output.endswith("No module named 'not_installed'\n")


def test_a_syntax_error_shows_only_its_place(serve, project, monkeypatch):
    (project / "broken.py").write_text("def broken(:\n")
    monkeypatch.syspath_prepend(project)
    with pytest.raises(StartupError) as raised:
        serve("broken:app")
    output = str(raised.value)
    assert output.count('File "') == 1
    assert "def broken(:" in output


def test_a_failed_lifespan_ends_the_command_with_one_traceback(run, project):
    (project / "fail-start").touch()
    server = run("--workers", 2)
    output = failure(server)
    assert output.count("ConnectionError: no database") == output.count('File "') == 1
    assert not any(map(alive, worker_pids(server)))


def test_a_worker_that_dies_on_import_ends_the_command(run, project):
    (project / "main.py").write_text("import os; os._exit(3)")
    assert failure(run()) == "Error: The worker exited with status 3 before it was ready.\n"


def test_a_stop_during_the_import_is_clean(run, project):
    (project / "main.py").write_text("import os, time; print('importing', os.getpid()); time.sleep(60)")
    server = run()
    pid = int(server.expect(r"importing (\d+)\n")[1])
    server.signal(signal.SIGINT)
    assert server.wait() == 0
    assert not alive(pid)
    assert "Traceback" not in server.output


def test_a_signal_while_threads_import_the_app_is_a_clean_stop(run_in_threads, project):
    append(project, "import signal; os.kill(os.getpid(), signal.SIGTERM)")
    assert run_in_threads().wait() == 0


@both_kinds
def test_a_stop_during_the_lifespan_cancels_it(run, project, kind):
    (project / "hold-start").touch()
    server = run("--worker-type", kind)
    server.expect(r"starting \d+\n")
    server.signal(signal.SIGTERM)
    assert server.wait() == 0
    assert "lifespan over" in server.output
    assert "Serving" not in server.output


@pytest.mark.parametrize("head_start", [None, 0, 0.002, 0.005])
def test_a_kill_before_or_early_in_the_start_leaves_no_lifespan_running(head_start):
    async def never_ready(app):
        try:
            running.append(app)
            await asyncio.Future()
            yield
        finally:
            running.clear()

    running, threads = [], set(threading.enumerate())
    server = Server(App(lifespan=never_ready), Settings(port=0, worker_type="thread"))
    if head_start is None:
        server.kill(), server.close()
    server.start()
    if head_start is not None:
        time.sleep(head_start)
        server.kill()
    server.stopped.result(20)
    server.close()
    wait_for(lambda: threads.issuperset(threading.enumerate()))
    assert server.started.cancelled() and not running


def test_an_error_after_the_start_is_not_hidden_by_another(serve, monkeypatch):
    server = serve(App(), drain_delay=600)
    monkeypatch.setattr(server.supervisor, "announce_leaving", lambda: 1 / 0)
    server.stop(delayed=True)
    assert isinstance(server.stopped.exception(20), ZeroDivisionError)


def test_a_stop_does_not_wait_for_a_redis_that_never_answers():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"redis://127.0.0.1:{silent.getsockname()[1]}"
        server = Server(App(), Settings(port=0, worker_type="thread", backplane=url))
        server.start()
        with silent.accept()[0]:
            server.close()
    assert server.started.cancelled()


def test_run_takes_keywords_and_the_scripts_path(spawn, project):
    script = "import framework\nif __name__ == '__main__': framework.run('main', port=0, drain_timeout=7)"
    (project / "serve.py").write_text(script)
    server = spawn(sys.executable, project / "serve.py", cwd=project.parent)
    assert get(server.port) == (200, "one")
    server.signal(signal.SIGINT)
    server.expect("for up to 7s")


def test_run_on_import_is_explained(spawn, project):
    (project / "main.py").write_text("import framework\nframework.run('main:app', port=0)")
    assert "Put it under 'if __name__" in failure(spawn(sys.executable, "main.py", cwd=project))


def test_the_boss_imports_no_user_code_and_none_shadows_the_servers_imports(run, project):
    (project / "selectors.py").write_text("raise SystemExit('shadowed')")
    edit(project / "main.py", "app = App(", 'say(f"imported by {os.getpid()}")\napp = App(')
    server = run()
    assert server.url
    assert server.output.count("imported by") == 1
    assert int(server.expect(r"imported by (\d+)")[1]) != server.process.pid


def test_a_unix_socket_replaces_a_stale_one_and_is_removed(run_in_threads, serve, project):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(path := str(project / "s"))
    server = run_in_threads("--uds", "s")
    assert server.url == "unix:s"
    with httpx.Client(transport=httpx.HTTPTransport(uds=path, verify=False)) as client:
        assert client.get("http://site/who").json() == {"client": "", "url": "http://site/who"}
    with pytest.raises(StartupError, match="it is in use"):
        serve(App(), uds=path)
    server.signal(signal.SIGTERM)
    assert server.wait() == 0
    assert not (project / "s").exists()


def test_the_fast_codecs_are_used_if_they_are_installed(run_in_threads, monkeypatch):
    run_in_threads().expect("with 1 thread worker and the fast codecs")
    monkeypatch.setitem(sys.modules, "framework.http.http1.httptools_codec", None)
    assert load_codecs("auto")[0] == "standard"
    with pytest.raises(StartupError, match="needs the 'speed' extra"):
        load_codecs("fast")
