"""Spreading connections over workers, and what happens when a process fails."""

import os
import re
import signal
from collections import Counter

import pytest

from tests.server.support import alive, connect, get, read_response, send_get, worker_pids
from tests.support.waiting import wait_for


def test_new_connections_go_to_the_emptier_worker(run, peers):
    server = run("--workers", 2, "--metrics-port", 0)
    first = peers(server.port, 20)
    for peer in first:
        if peer.pid == first[0].pid:
            peer.close()
    metrics_port = int(server.expect(r":(\d+)/metrics")[1])
    wait_for(lambda: re.search(r'connections\{worker="\d"\} 0', get(metrics_port, "/metrics")[1]))
    assert Counter(peer.pid for peer in peers(server.port, 10))[first[0].pid] >= 8


def test_a_killed_worker_costs_only_its_own_connections(run, peers):
    server = run("--workers", 2)
    sockets = peers(server.port, 6)
    victim = sockets[0].pid
    os.kill(victim, signal.SIGKILL)
    assert all(peer.close_code() == 1006 if peer.pid == victim else peer.echoes() for peer in sockets)
    server.expect(rf"\(pid {victim}\) was killed by signal 9; replacing it")
    server.expect(r"starting \d+\n", count=3)
    wait_for(lambda: get(server.port, "/pid")[1] == str(worker_pids(server)[2]))


def test_connections_queued_to_a_worker_survive_its_death(run, stack):
    server = run()
    victim = int(get(server.port, "/pid")[1])
    os.kill(victim, signal.SIGSTOP)
    queued = [send_get(stack.enter_context(connect(server.port))) for _ in range(300)]
    os.kill(victim, signal.SIGKILL)
    assert {read_response(sock) for sock in queued} == {(200, "one")}


def test_a_stopped_worker_is_passed_over_until_it_continues(run, peers, stack):
    server = run("--workers", 2)
    [held] = peers(server.port, 1)
    os.kill(held.pid, signal.SIGSTOP)
    queued = [send_get(stack.enter_context(connect(server.port)), "/pid") for _ in range(40)]
    assert {int(read_response(sock)[1]) for sock in queued} == set(worker_pids(server)) - {held.pid}
    os.kill(held.pid, signal.SIGCONT)
    assert held.echoes()
    wait_for(lambda: get(server.port, "/pid")[1] == str(held.pid))


def test_a_stopped_worker_is_replaced(run):
    server = run("--worker-timeout", 1)
    victim = int(get(server.port, "/pid")[1])
    os.kill(victim, signal.SIGSTOP)
    assert int(get(server.port, "/pid")[1]) != victim
    assert "the process may be stopped" in server.output
    wait_for(lambda: not alive(victim))


@pytest.mark.parametrize(("path", "function"), [("/block", "block"), ("/hold-gil", "hold_gil")])
def test_a_blocked_worker_has_its_stack_logged_and_is_replaced(run, path, function):
    server = run("--worker-timeout", 1)
    with send_get(connect(server.port), path):
        server.expect(rf'blocked for 1s \(--worker-timeout\)(?s:.*)main.py", line \d+ in {function}')
    assert get(server.port) == (200, "one")


def test_a_blocked_thread_worker_is_passed_over_and_named(run):
    server = run("--worker-type", "thread", "--workers", 2, "--worker-timeout", 1)
    with send_get(connect(server.port), "/block"):
        server.expect(r"blocked for 1s(?s:.*)in block\n")
        assert [get(server.port) for _ in range(4)] == [(200, "one")] * 4


def test_failed_replacements_back_off_while_requests_wait(run, project):
    server = run()
    victim = int(get(server.port, "/pid")[1])
    (project / "fail-start").touch()
    os.kill(victim, signal.SIGKILL)
    with send_get(connect(server.port)) as waiting:
        delays = [server.expect(r"next try in ([\d.]+)s", count)[1] for count in (1, 2, 3)]
        (project / "fail-start").unlink()
        assert read_response(waiting) == (200, "one")
    assert delays == ["0.1", "0.2", "0.4"]


def test_sigterm_to_one_worker_drains_and_replaces_it(run, peers):
    server = run()
    [peer] = peers(server.port, 1)
    os.kill(peer.pid, signal.SIGTERM)
    assert peer.close_code() == 1012
    assert int(get(server.port, "/pid")[1]) != peer.pid


def test_a_forked_child_can_be_terminated(run):
    assert get(run().port, "/fork") == (200, '{"code":-15}')


def test_workers_drain_when_the_boss_is_killed(run, peers):
    server = run("--workers", 2)
    sockets = peers(server.port, 2)
    server.signal(signal.SIGKILL)
    assert [peer.close_code() for peer in sockets] == [1001, 1001]
    wait_for(lambda: not any(map(alive, worker_pids(server))))
    assert server.output.count("lifespan over") == 2


@pytest.mark.parametrize(("path", "timeout"), [("/block", 0), ("/hold-gil", 1)])
def test_a_stuck_worker_does_not_outlive_the_boss(run, path, timeout):
    server = run("--drain-timeout", 0.1, "--worker-timeout", timeout)
    with send_get(connect(server.port), path):
        server.expect("blocking")
        server.signal(signal.SIGKILL)
        wait_for(lambda: not any(map(alive, worker_pids(server))))
