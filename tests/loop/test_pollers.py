import os
import select
import socket
from contextlib import closing

import pytest

from framework.loop import EventLoop
from framework.loop.event_loop import POLLERS, SPIN_LIMIT
from framework.loop.poller import EDGE, PEER_DONE, READ, WRITE
from tests.support.loops import open_descriptors, spy, turn
from tests.support.waiting import wait_for

linux = pytest.mark.skipif(not hasattr(select, "epoll"), reason="needs epoll")


@pytest.fixture
def table(stack, poller):
    return stack.enter_context(closing(POLLERS[poller]()))


def test_unread_input_is_reported_once_by_epoll_and_every_time_by_the_selector(table, poller, pair):
    table.register(pair[0].fileno(), READ | EDGE, print)
    pair[1].send(b"x")
    ready = [(pair[0].fileno(), READ)]
    assert table.poll(5) == ready
    assert table.poll(0) == ([] if poller == "epoll" else ready)


def test_a_registration_without_edge_is_level_triggered(table, pair):
    table.register(pair[0].fileno(), READ, print)
    pair[1].send(b"x")
    assert table.poll(5) == table.poll(0) == [(pair[0].fileno(), READ)]


@linux
def test_epoll_reports_a_fin_behind_unread_data(pair):
    with closing(POLLERS["epoll"]()) as table:
        table.register(pair[0].fileno(), READ | PEER_DONE | EDGE, print)
        pair[1].send(b"x")
        pair[1].shutdown(socket.SHUT_WR)
        assert table.poll(5) == [(pair[0].fileno(), READ | PEER_DONE)]


def test_interest_can_be_changed_emptied_and_withdrawn(table, pair):
    fd = pair[0].fileno()
    pair[1].send(b"x")
    table.register(fd, READ, print)
    for events in (WRITE, 0, READ | WRITE):
        table.modify(fd, events)
        assert table.poll(0) == ([(fd, events)] if events else [])
    table.unregister(fd)
    assert table.poll(0) == []


def test_each_wake_ends_one_poll(table):
    for _ in range(3):
        table.wake()
        assert table.poll(5)
        assert not table.poll(0)


def test_a_wake_after_close_touches_no_descriptor(poller, monkeypatch):
    table = POLLERS[poller]()
    signals = spy(monkeypatch, table, "_signal")
    table.close()
    table.wake()
    assert signals == []


def test_without_epoll_the_error_names_the_other_poller(monkeypatch):
    monkeypatch.delattr(select, "epoll", raising=False)
    with pytest.raises(ValueError, match=r"needs Linux.*'selector'"):
        EventLoop(poller="epoll")


@linux
def test_linux_defaults_to_epoll():
    with closing(EventLoop()) as loop:
        assert type(loop.poller) is POLLERS["epoll"]


def test_a_closed_loop_leaves_no_descriptor(poller):
    before = open_descriptors()
    EventLoop(poller=poller).close()
    assert open_descriptors() <= before


@linux
def test_the_spin_guard_clears_a_descriptor_closed_while_a_duplicate_lives(loop, pair, monkeypatch, caplog):
    polls = spy(monkeypatch, loop.poller, "poll")
    rebuild, rebuilt_after = loop.poller.rebuild, []

    def rebuild_and_stop():
        rebuilt_after.append(len(polls))
        rebuild()
        loop.stop()

    monkeypatch.setattr(loop.poller, "rebuild", rebuild_and_stop)
    copy = os.dup(pair[0].fileno())
    loop.add_reader(copy, print)
    os.close(copy)
    loop.remove_reader(copy)
    pair[1].send(b"x")
    loop.call_later(10, loop.stop)
    loop.run_forever()
    assert rebuilt_after == [SPIN_LIMIT] == [512]
    assert "rebuilding" in caplog.text

    polls.clear()
    loop.call_later(0.02, loop.stop)
    loop.run_forever()
    assert len(polls) <= 2


def test_empty_wake_ups_count_only_in_a_row(loop, monkeypatch):
    rebuilds, polls = spy(monkeypatch, loop.poller, "rebuild"), []

    def poll(timeout):
        polls.append(timeout)
        if len(polls) % SPIN_LIMIT == 0:
            loop.call_soon(loop.stop if len(polls) > 2 * SPIN_LIMIT else int)
        return []

    monkeypatch.setattr(loop.poller, "poll", poll)
    loop.run_forever()
    assert rebuilds == []


def test_a_rebuild_keeps_registrations_and_input_that_was_waiting(loop, pair, monkeypatch):
    rebuilds, seen = spy(monkeypatch, loop.poller, "rebuild"), []
    loop.poller.register(pair[0].fileno(), READ | EDGE, seen.append)
    loop.rebuild_poller()
    loop.call_soon(pair[1].send, b"x")
    loop.rebuild_poller()
    turn(loop, 3)
    assert len(rebuilds) == 2
    assert seen[0] == READ


def test_a_group_rebuilds_every_poller_and_still_wakes(make_group, monkeypatch):
    group = make_group(2)
    rebuilds = [spy(monkeypatch, loop.poller, "rebuild") for loop in group]
    group.rebuild_pollers()
    wait_for(lambda: all(rebuilds) and all(loop._asleep for loop in group))
    assert [loop.submit(int, "7").result(10) for loop in group] == [7, 7]
