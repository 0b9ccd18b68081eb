"""Stopping."""

import os
import signal

import pytest

from tests.server.support import (
    alive,
    append,
    connect,
    get,
    read_response,
    read_to_end,
    send_get,
    worker_pids,
)
from tests.support.waiting import wait_for

both_kinds = pytest.mark.parametrize("kind", ["process", "thread"])


def refuses(port):
    try:
        connect(port).close()
    except ConnectionError:
        return True
    return False


@both_kinds
def test_a_drain_finishes_what_is_in_flight_and_then_the_lifespan(run, project, peers, kind):
    server = run("--worker-type", kind)
    [peer] = peers(server.port, 1)
    with send_get(connect(server.port), "/wait") as slow:
        server.expect("waiting")
        server.signal(signal.SIGTERM)
        assert peer.close_code() == 1001
        assert refuses(server.port)
        server.expect("handler saw 1001")
        assert "lifespan over" not in server.output
        (project / "go").touch()
        assert read_response(slow) == (200, "one")
    assert server.wait() == 0
    assert "lifespan over" in server.output


def test_idle_connections_and_event_streams_do_not_hold_a_drain_up(run_in_threads):
    server = run_in_threads("--drain-timeout", 600, "--header-timeout", 600)
    with connect(server.port) as silent, connect(server.port) as kept, connect(server.port) as stream:
        read_response(send_get(kept))
        send_get(stream, "/events").recv(1)
        server.signal(signal.SIGTERM)
        assert server.wait() == 0
        assert read_to_end(silent) == read_to_end(kept) == b""
        assert not read_to_end(stream).endswith(b"\r\n0\r\n\r\n")  # what is cut must not look complete


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_to_the_whole_group_is_a_shutdown(run, peers, number):
    server = run()
    sockets = peers(server.port, 2)
    os.killpg(server.process.pid, number)
    assert {peer.close_code() for peer in sockets} == {1001}
    assert server.wait() == 0
    assert server.output.count("lifespan over") == len(worker_pids(server)) == 1
    assert "Traceback" not in server.output


def test_at_the_timeout_handlers_are_cancelled(run_in_threads):
    server = run_in_threads("--drain-timeout", 1)
    with send_get(connect(server.port), "/wait") as slow:
        server.expect("waiting")
        server.signal(signal.SIGTERM)
        assert read_to_end(slow) == b""
    assert server.wait() == 0
    server.expect(r"cancelling 1 handlers(?s:.*)wait over")
    assert "Cut short: GET /wait (1)." in server.output


@both_kinds
def test_a_blocked_worker_is_ended_at_the_timeout_and_fails_the_exit(run, kind):
    server = run("--drain-timeout", 0.1, "--worker-type", kind)
    with send_get(connect(server.port), "/block"):
        server.expect("blocking")
        server.signal(signal.SIGTERM)
        assert server.wait() == 1
    assert "did not finish within --drain-timeout" in server.output
    assert not any(map(alive, worker_pids(server)))


def test_a_second_signal_exits_at_once(run):
    server = run("--drain-timeout", 600)
    with send_get(connect(server.port), "/block"):
        server.expect("blocking")
        server.signal(signal.SIGINT)
        server.expect("Draining")
        server.signal(signal.SIGINT)
        assert server.wait() == 130
    wait_for(lambda: not any(map(alive, worker_pids(server))))


def test_a_lifespan_that_fails_at_shutdown_is_logged_and_fails_the_exit(run, project):
    (project / "fail-stop").touch()
    server = run()
    assert get(server.port) == (200, "one")
    server.signal(signal.SIGTERM)
    assert server.wait() == 1
    assert "ConnectionError: lost the database" in server.output


POOLS = """
import atexit, concurrent.futures

atexit.register(say, "at exit")
processes, threads = concurrent.futures.ProcessPoolExecutor(1), concurrent.futures.ThreadPoolExecutor(1)
processes.submit(int).result()
threads.submit(time.sleep, 600)
"""


def test_pools_that_the_app_leaves_open_do_not_hold_the_exit_up(run, project):
    append(project, POOLS)
    server = run("--drain-timeout", 600)
    assert server.url
    server.signal(signal.SIGTERM)
    assert server.wait() == 0
    assert server.output.count("at exit") == 1
