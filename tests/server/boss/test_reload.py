"""SIGHUP."""

import math
import os
import py_compile
import select
import shutil
import signal
import sys
from collections import Counter

import pytest

from framework.server.worker.drain import restart_interval
from tests.server import specimen
from tests.server.support import (
    TIMEOUT,
    alive,
    connect,
    edit,
    get,
    read_response,
    send_get,
    traffic,
    worker_pids,
)
from tests.support.waiting import wait_for


def reload(server, count=1):
    assert server.url
    server.signal(signal.SIGHUP)
    server.expect("Reloaded", count)


def test_a_reload_fails_no_request_and_one_in_flight_finishes_on_the_old_code(run, project, peers):
    server = run("--workers", 2)
    sockets = peers(server.port, 40)
    shares = Counter(peer.pid for peer in sockets)
    assert len(shares) == 2 and max(shares.values()) <= 25
    with send_get(connect(server.port), "/wait") as slow, traffic(server.port) as answers:
        server.expect("waiting")
        wait_for(lambda: answers["one"])
        edit(project / "main.py", '"one"', '"two"')
        reload(server)
        assert get(server.port) == (200, "two")
        assert {peer.close_code() for peer in sockets} == {1012}
        (project / "go").touch()
        assert read_response(slow) == (200, "one")
        wait_for(lambda: answers["two"] and not any(map(alive, shares)))
    assert answers.keys() == {"one", "two"}


@pytest.mark.parametrize("workers", [1, 2, 4, 16])
def test_at_most_100_of_400_are_sent_away_in_100_ms(workers):
    assert workers * math.ceil(0.1 / restart_interval(400 // workers, workers, within=15)) <= 100


@pytest.mark.parametrize(("connections", "seconds"), [(100, 0.8), (1000, 8), (5000, 15), (100_000, 15)])
def test_the_spread_grows_with_the_connections_up_to_the_time_allowed(connections, seconds):
    assert connections * restart_interval(connections, 4, within=15) == pytest.approx(seconds)


def test_a_shutdown_hurries_a_paced_restart(run, peers, project):
    edit(
        project / "main.py",
        "app = App(",
        "import framework.server.worker.drain as w\nw._RESTARTS_PER_SECOND = 2\napp = App(",
    )
    server = run("--drain-timeout", 600)
    sockets = peers(server.port, 100)
    reload(server)
    select.select([peer.socket for peer in sockets], [], [], TIMEOUT)  # the first has been sent away
    server.signal(signal.SIGTERM)
    codes = Counter(peer.close_code() for peer in sockets)
    assert codes.keys() == {1001, 1012}


def test_a_reload_that_fails_says_why_and_leaves_the_old_workers_serving(run, project, peers):
    server = run(env={"PYTHONPATH": os.pathsep.join([str(project), *sys.path])})
    [peer] = peers(server.port, 1)
    upgrade = project / "sitecustomize.py"
    with traffic(server.port) as answers:
        edit(project / "main.py", '"one"', "missing")
        server.signal(signal.SIGHUP)
        server.expect(r"The reload failed(?s:.*)NameError: name 'missing'")
        edit(project / "main.py", "= missing", '= "two"')
        upgrade.write_text("from framework.server.ipc import link; link.PROTOCOL_VERSION += 1")
        server.signal(signal.SIGHUP)
        server.expect(r"Restart the server(?s:.*)The reload failed")
        assert peer.echoes()
        wait_for(lambda: answers["one"])
        upgrade.unlink()
        reload(server)
        wait_for(lambda: answers["two"])
    assert answers.keys() == {"one", "two"}


def test_a_reload_during_the_start_is_kept_and_a_later_one_overtakes_it(run, project):
    (project / "hold-start").touch()
    edit(project / "main.py", '"one"', '"one"\nHOLD = "hold-start"')
    edit(project / "main.py", 'exists("hold-start")', "exists(HOLD)")
    server = run()
    server.expect(r"starting \d+\n")
    (project / "hold-reload").touch()
    edit(project / "main.py", '"hold-start"', '"hold-reload"')
    server.signal(signal.SIGHUP)
    (project / "hold-start").unlink()
    server.expect(r"starting \d+\n", 2)
    assert get(server.port) == (200, "one")
    edit(project / "main.py", '"one"\nHOLD = "hold-reload"', '"two"\nHOLD = "nothing"')
    reload(server)
    assert get(server.port) == (200, "two")
    wait_for(lambda: not any(map(alive, worker_pids(server)[:2])))


def test_a_deploy_may_switch_a_symlink_to_a_release_whose_bytecode_looks_current(run, project):
    current, release = project.with_name("current"), project.with_name("release")
    source, second = shutil.copytree(project, release) / "main.py", 1_700_000_000
    os.utime(source, (second + 0.1, second + 0.1))
    cached = py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    os.utime(cached, (second + 0.2, second + 0.2))
    edit(source, '"one"', '"two"')  # of the same size, and in the same second
    os.utime(source, (second + 0.3, second + 0.3))
    current.symlink_to(project)
    server = run(cwd=current, env={"PWD": str(current)})
    assert get(server.port) == (200, "one")
    current.unlink()
    current.symlink_to(release)
    shutil.rmtree(project)
    reload(server)
    assert get(server.port) == (200, "two")


def test_a_reload_takes_new_certificates_unless_they_are_unusable(run, project, certify):
    def served(context):
        with context.wrap_socket(connect(server.port), server_hostname="localhost") as sock:
            return read_response(send_get(sock)) == (200, "one")

    old = certify()
    server = run("--certfile", "cert.pem", "--keyfile", "key.pem")
    assert served(old)
    new = certify()
    reload(server)
    assert served(new)
    (project / "key.pem").write_text("half written")
    server.signal(signal.SIGHUP)
    server.expect("The reload failed.*Cannot use cert.pem")
    assert served(new)


def test_thread_workers_say_that_they_cannot_reload(serve, caplog):
    server = serve(specimen.app)
    server.reload()
    wait_for(lambda: "Thread workers cannot load new code" in caplog.text)
    assert get(server.listener.address[1]) == (200, "one")
