import asyncio
import os
import threading
import time
from concurrent.futures import wait
from types import SimpleNamespace

import pytest

from framework.loop import EventLoop, EventLoopGroup, FewestConnections, RejectedExecutionError
from framework.loop.group import dispose
from tests.support.loops import open_descriptors, turn
from tests.support.waiting import wait_for


class Member:
    """The least that a loop takes as a channel."""

    def __init__(self):
        self.heard = []

    def attach(self, loop):
        self.loop = loop
        self.heard.append("attach")

    def close(self):
        self.heard.append("close")
        self.loop.channels.discard(self)

    def abort(self):
        self.heard.append("abort")


def thread_name():
    return threading.current_thread().name


def test_there_is_one_loop_per_usable_core(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 4, 5}, raising=False)
    with EventLoopGroup() as group:
        assert len(group) == len(set(group)) == 3


def test_work_goes_round_the_named_threads(make_group):
    group = make_group(3, name="w")
    assert [group.submit(thread_name).result(10) for _ in range(4)] == ["w-0", "w-1", "w-2", "w-0"]


def test_fewest_connections_counts_channels_from_the_moment_they_are_registered(make_group):
    group = make_group(3, chooser=FewestConnections())
    for _ in range(3):
        next(iter(group)).register(Member())
    for _ in range(6):
        group.register(Member())
    assert [loop.connections for loop in group] == [3, 3, 3]


def test_equally_loaded_members_take_turns():
    members, choose = [SimpleNamespace(connections=0, name=name) for name in "abc"], FewestConnections()
    assert [choose(members).name for _ in range(4)] == list("abca")


def test_a_refused_channel_is_not_counted(make_loop):
    loop = make_loop(max_pending_tasks=1)
    loop.execute(int)
    with pytest.raises(RejectedExecutionError):
        loop.register(Member())
    assert loop.connections == 0


def test_submit_gives_results_and_errors_of_functions_and_coroutines(make_group):
    group = make_group()
    assert group.submit(divmod, 7, 2).result(10) == (3, 1)
    assert group.submit(asyncio.sleep, 0, "slept").result(10) == "slept"
    assert isinstance(group.submit(int, "x").exception(10), ValueError)


def test_schedule_waits_for_its_delay(make_group):
    group, started = make_group(), time.monotonic()
    assert group.schedule(0.03, time.monotonic).result(10) >= started + 0.03


def test_cancelling_a_scheduled_call_removes_its_timer(loop):
    future = loop.schedule(1000, int)
    turn(loop, 2)
    assert len(loop._timers) == 1
    future.cancel()
    turn(loop, 3)
    assert len(loop._timers) == 0


def test_a_call_cancelled_before_it_starts_never_runs(loop):
    ran = []
    loop.submit(ran.append, 1).cancel()
    turn(loop, 4)
    assert ran == []


def test_shutdown_cancels_waiting_calls_and_tells_those_who_wait(make_group):
    group = make_group()
    futures = [group.schedule(1000, int), group.submit(asyncio.sleep, 1000)]
    group.shutdown_gracefully().result(10)
    assert not wait(futures, 5).not_done
    assert all(future.cancelled() for future in futures)


def test_closing_a_loop_cancels_calls_that_never_began(loop):
    future = loop.submit(int)
    loop.close()
    assert future.cancelled()


def test_calls_that_race_with_shutdown_are_refused_or_completed(make_group):
    group, futures = make_group(), []
    loop = group.next()
    group.shutdown_gracefully()
    with pytest.raises(RejectedExecutionError):
        while True:
            futures.append(loop.schedule(1000, int))
            wait(futures[-1:], 0.0001)
    assert not wait(futures, 10).not_done


@pytest.mark.parametrize(("owner", "step"), [(EventLoop, "__init__"), (threading.Thread, "start")])
def test_a_child_that_fails_to_start_stops_the_started_ones(poller, monkeypatch, owner, step):
    original, calls, before = getattr(owner, step), [], open_descriptors()

    def third_fails(self, **options):
        calls.append(step)
        if len(calls) == 3:
            raise OSError("no more")
        original(self, **options)

    monkeypatch.setattr(owner, step, third_fails)
    with pytest.raises(OSError, match="no more"):
        EventLoopGroup(4, name="partial", poller=poller)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("partial")]
    assert open_descriptors() <= before


def test_shutdown_closes_channels_and_lets_coroutines_clean_up(make_group):
    group, member, cleaned, started = make_group(2), Member(), [], threading.Event()

    async def work():
        try:
            started.set()
            await asyncio.sleep(1000)
        finally:
            cleaned.append(await asyncio.sleep(0.001, "cleaned"))

    group.register(member)
    group.submit(work)
    assert started.wait(10)
    assert group.shutdown_gracefully() is group.shutdown_gracefully() is group.terminated
    assert group.terminated.result(10) is None
    assert (member.heard, cleaned) == (["attach", "close"], ["cleaned"])
    assert all(loop.is_closed() for loop in group)


def test_a_task_in_the_quiet_period_is_taken_and_starts_it_again(make_group, monkeypatch):
    group, clock = make_group(), [0.0]
    loop = group.next()
    monkeypatch.setattr(loop, "time", lambda: clock[0])

    def move_to(now):
        """Returns once the loop has looked at whether it is quiet."""
        wait_for(lambda: clock[0] < loop._timers.next_due < clock[0] + 1)
        clock[0] = now
        loop.poller.wake()
        wait_for(lambda: loop.is_closed() or now < loop._timers.next_due < now + 1)

    group.shutdown_gracefully(quiet_period=10, timeout=100)
    move_to(7)
    assert group.submit(int, "1").result(10) == 1
    move_to(8)
    move_to(17)
    assert loop.is_running()
    move_to(18)
    assert group.terminated.result(10) is None


def test_a_loop_that_is_never_quiet_ends_at_the_timeout(make_group):
    async def busy():
        while True:
            await asyncio.sleep(0)

    group = make_group()
    future = group.submit(busy)
    group.shutdown_gracefully(0.05, 0.05).result(10)
    assert future.cancelled()


def test_a_channel_whose_close_fails_is_asked_once_and_then_aborted(make_group):
    group, member = make_group(), Member()
    member.close = lambda: member.heard.append("close") or 1 / 0
    group.register(member)
    group.shutdown_gracefully(timeout=0.05).result(10)
    assert member.heard == ["attach", "close", "abort"]


def test_a_group_that_is_shutting_down_takes_no_channels(make_group):
    group = make_group()
    group.shutdown_gracefully()
    with pytest.raises(RejectedExecutionError, match="shutting down"):
        group.register(Member())


def test_a_crash_ends_the_other_loops_and_fails_the_termination_future(make_group):
    group, error = make_group(2), OSError("the poller broke")
    victim = group.next()
    pending = victim.schedule(1000, int)

    def poll(timeout):
        del victim.poller.poll
        raise error

    victim.execute(setattr, victim.poller, "poll", poll)
    assert group.terminated.exception(10) is error
    assert all(loop.is_closed() for loop in group)
    assert pending.cancelled()


def test_system_exit_in_a_task_is_a_crash(make_group):
    def leave():
        raise SystemExit(3)

    group = make_group(2)
    group.execute(leave)
    assert group.terminated.exception(10).code == 3


def test_a_stop_left_in_the_queue_does_not_cut_the_clean_up_short(loop):
    task = loop.create_task(asyncio.sleep(1000))
    loop.call_soon(loop.stop)
    dispose(loop)
    assert task.cancelled()


def test_bad_sizes_and_periods_are_refused(make_group):
    with pytest.raises(ValueError, match="at least one"):
        make_group(0)
    with pytest.raises(ValueError, match="quiet_period"):
        make_group().shutdown_gracefully(2, 1)
