"""Too many connections, too few descriptors, and clients that do not read."""

import os
import resource
import sys

import pytest

from framework.server.descriptors import raise_limit
from tests.server import specimen
from tests.server.support import connect, get, read_response, send_get, worker_pids
from tests.support.waiting import wait_for

needs_prlimit = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")


def allow_descriptors(pid, more):
    """Let a process open only `more` descriptors, or with `None` as many as it likes."""
    hard = resource.prlimit(pid, resource.RLIMIT_NOFILE)[1]
    used = {int(name) for name in os.listdir(f"/proc/{pid}/fd")}
    free = [number for number in range(max(used) + 100) if number not in used]
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (hard if more is None else free[more], hard))


def test_past_max_connections_a_request_gets_503_until_there_is_room(serve, peers):
    port = serve(specimen.app, workers=2, max_connections=2).listener.address[1]
    sockets = peers(port, 4)
    assert get(port)[0] == 503
    assert all(peer.echoes() for peer in sockets)
    sockets[0].close()
    wait_for(lambda: get(port)[0] == 200)


def test_refused_connections_do_not_count_towards_the_limit(serve, peers, stack):
    port = serve(specimen.app, max_connections=1, header_timeout=600).listener.address[1]
    [peer] = peers(port, 1)
    stack.enter_context(connect(port))
    assert get(port)[0] == 503
    peer.close()
    wait_for(lambda: get(port)[0] == 200)


def test_the_default_limit_comes_before_the_descriptors_run_out(spawn, project, peers):
    program = (
        "import framework, resource; resource.setrlimit(resource.RLIMIT_NOFILE, (64, 128));"
        "framework.run('main:app', port=0, access_log=False)"
    )
    server = spawn(sys.executable, "-c", program, cwd=project)
    peers(server.port, 96)
    assert get(server.port)[0] == 503


@needs_prlimit
def test_a_boss_out_of_descriptors_serves_the_backlog_later(run, peers, stack):
    server = run()
    [peer] = peers(server.port, 1)
    assert peer.echoes()
    hard = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)[1]
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, hard))
    waiting = [send_get(stack.enter_context(connect(server.port))) for _ in range(20)]
    server.expect("Cannot accept connections for now.*ulimit -n")
    assert peer.echoes()
    allow_descriptors(server.process.pid, None)
    assert {read_response(sock) for sock in waiting} == {(200, "one")}


@needs_prlimit
def test_a_worker_out_of_descriptors_loses_no_connection(run, stack):
    server = run()
    assert get(server.port) == (200, "one")
    allow_descriptors(worker_pids(server)[0], 3)
    waiting = [send_get(stack.enter_context(connect(server.port))) for _ in range(12)]
    server.expect("is out of file descriptors")
    allow_descriptors(worker_pids(server)[0], None)
    assert {read_response(sock) for sock in waiting} == {(200, "one")}


def test_a_client_that_stops_reading_is_dropped(run_in_threads):
    server = run_in_threads("--write-timeout", 0.2)
    with send_get(connect(server.port), "/flood"):
        assert int(server.expect(r"flood ended after (\d+)")[1]) < 64 << 20


def test_the_limit_is_raised_as_far_as_a_system_like_macos_grants(monkeypatch):
    granted = []

    def set_limit(_, limits):
        if not 0 < limits[0] <= 10240:
            raise ValueError("current limit exceeds maximum limit")
        granted.append(limits[0])

    monkeypatch.setattr(resource, "getrlimit", lambda _: (256, resource.RLIM_INFINITY))
    monkeypatch.setattr(resource, "setrlimit", set_limit)
    raise_limit()
    assert granted == [10240]
