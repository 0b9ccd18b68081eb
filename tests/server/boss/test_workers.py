"""Spreading connections over workers, and what happens when a process fails."""

import os
import signal
from collections import Counter

import pytest

from tests.server.support import alive, connect, expect_total, get, read_response, send_get, worker_pids
from tests.support.waiting import wait_for


def test_new_connections_go_to_the_emptier_worker_and_a_stopped_one_is_passed_over(run, peers, stack):
    server = run("--workers", 2, "--metrics-port", 0)
    held, *others = peers(server.port, 20)
    for peer in others:
        if peer.pid == held.pid:
            peer.close()
    expect_total(server, 1 + sum(peer.pid != held.pid for peer in others), "connections")
    assert Counter(peer.pid for peer in peers(server.port, 8))[held.pid] >= 6

    os.kill(held.pid, signal.SIGSTOP)
    queued = [send_get(stack.enter_context(connect(server.port)), "/pid") for _ in range(40)]
    assert {int(read_response(sock)[1]) for sock in queued} == set(worker_pids(server)) - {held.pid}
    os.kill(held.pid, signal.SIGCONT)
    assert held.echoes()
    wait_for(lambda: get(server.port, "/pid")[1] == str(held.pid))


def test_a_killed_worker_costs_only_its_own_connections_and_a_killed_boss_is_a_drain(run, peers):
    server = run("--workers", 2)
    sockets = peers(server.port, 6)
    victim = sockets[0].pid
    os.kill(victim, signal.SIGKILL)
    assert all(peer.close_code() == 1006 if peer.pid == victim else peer.echoes() for peer in sockets)
    server.expect(rf"\(pid {victim}\) was killed by signal 9; replacing it")
    server.expect(r"starting \d+\n", count=3)
    wait_for(lambda: get(server.port, "/pid")[1] == str(worker_pids(server)[2]))

    server.signal(signal.SIGKILL)
    assert {peer.close_code() for peer in sockets if peer.pid != victim} == {1001}
    wait_for(lambda: not any(map(alive, worker_pids(server))))
    assert server.output.count("lifespan over") == 2


def test_a_worker_that_is_blocked_or_stopped_is_replaced_and_the_log_says_where(run):
    server = run("--worker-timeout", 1)
    with send_get(connect(server.port), "/hold-gil"):
        server.expect(r'blocked for 1s \(--worker-timeout\)(?s:.*)main.py", line \d+ in hold_gil')
    victim = int(get(server.port, "/pid")[1])
    os.kill(victim, signal.SIGSTOP)
    assert int(get(server.port, "/pid")[1]) != victim
    server.expect("the process may be stopped")
    wait_for(lambda: not alive(victim))


def test_a_blocked_thread_worker_is_passed_over_and_named(run):
    server = run("--worker-type", "thread", "--workers", 2, "--worker-timeout", 1)
    with send_get(connect(server.port), "/block"):
        server.expect(r"blocked for 1s(?s:.*)in block\n")
        assert [get(server.port) for _ in range(4)] == [(200, "one")] * 4


def test_queued_connections_survive_a_workers_death_and_its_failed_replacements(run, project, stack):
    server = run()
    victim = int(get(server.port, "/pid")[1])
    (project / "fail-start").touch()
    os.kill(victim, signal.SIGSTOP)
    queued = [send_get(stack.enter_context(connect(server.port))) for _ in range(300)]
    os.kill(victim, signal.SIGKILL)
    assert [server.expect(r"next try in ([\d.]+)s", count)[1] for count in (1, 2)] == ["0.1", "0.2"]
    (project / "fail-start").unlink()
    assert {read_response(sock) for sock in queued} == {(200, "one")}


def test_sigterm_drains_and_replaces_one_worker_but_ends_a_child_that_it_has_forked(run, peers):
    server = run()
    [peer] = peers(server.port, 1)
    assert get(server.port, "/fork") == (200, '{"code":-15}')
    assert peer.echoes()
    os.kill(peer.pid, signal.SIGTERM)
    assert peer.close_code() == 1012
    assert int(get(server.port, "/pid")[1]) != peer.pid


@pytest.mark.parametrize(("path", "timeout"), [("/block", 0), ("/hold-gil", 1)])
def test_a_stuck_worker_does_not_outlive_the_boss(run, path, timeout):
    server = run("--drain-timeout", 0.1, "--worker-timeout", timeout)
    with send_get(connect(server.port), path):
        server.expect("blocking")
        server.signal(signal.SIGKILL)
        wait_for(lambda: not any(map(alive, worker_pids(server))))
