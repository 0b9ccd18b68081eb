import asyncio
import math
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import pytest

from framework.loop import EventLoop, RejectedExecutionError
from framework.loop.event_loop import MAX_SLEEP
from framework.loop.poller import READ
from tests.support.loops import spy, turn
from tests.support.waiting import wait_for


def first_timeout(loop, monkeypatch):
    """How long the loop would block in its next poll."""
    timeouts = []

    def poll(timeout):
        timeouts.append(timeout)
        loop.stop()
        return []

    monkeypatch.setattr(loop.poller, "poll", poll)
    loop.run_forever()
    return timeouts[0]


@pytest.mark.parametrize("queue", ["call_soon", "after_turn"])
def test_with_work_waiting_the_poll_does_not_block(loop, monkeypatch, queue):
    loop.call_later(100, int)
    getattr(loop, queue)(int)
    assert first_timeout(loop, monkeypatch) == 0


def test_otherwise_it_blocks_until_the_next_timer(loop, monkeypatch):
    loop.call_later(900, int)
    loop.call_later(500, int)
    assert 400 < first_timeout(loop, monkeypatch) <= 500


def test_a_timer_at_infinity_gives_a_timeout_that_the_kernel_takes(loop, monkeypatch):
    loop.call_later(math.inf, int)
    assert first_timeout(loop, monkeypatch) == MAX_SLEEP


def test_a_turn_runs_io_then_tasks_and_timers_then_last_calls(loop, pair):
    order = []

    def watcher(events):
        order.append(pair[0].recv(9))
        loop.next_turn(lambda: order.append("next"))
        loop.after_turn(lambda: order.append("last"))
        loop.call_later(0, order.append, "timer")
        loop.call_soon(order.append, "task")
        loop.defer((order.append, "deferred"))

    loop.poller.register(pair[0].fileno(), READ, watcher)
    pair[1].send(b"io")
    turn(loop)
    assert order == [b"io", "deferred", "task", "timer", "last"]
    turn(loop)
    assert order[5:] == ["next"]


def test_the_loop_does_not_sleep_on_a_deferred_call(loop, monkeypatch):
    loop.call_later(500, int)
    loop.defer((int, "0"))
    assert first_timeout(loop, monkeypatch) == 0


def test_a_task_that_queues_itself_runs_once_a_turn(loop):
    runs = []

    def again():
        runs.append(loop.call_soon(again))

    loop.call_soon(again)
    turn(loop, 3)
    runs[-1].cancel()
    assert len(runs) == 3


def test_failures_go_to_the_exception_handler_and_the_turn_goes_on(loop, pair):
    errors = []
    loop.set_exception_handler(lambda _, context: errors.append(type(context["exception"])))
    loop.poller.register(pair[0].fileno(), READ, lambda events: pair[0].recv(1) / 2)
    pair[1].send(b"x")
    loop.call_soon(int, "x")
    loop.after_turn({}.popitem)
    loop.after_turn([].pop)
    turn(loop)
    assert errors == [TypeError, ValueError, KeyError, IndexError]


def test_a_watcher_removed_earlier_in_the_turn_is_not_called(loop, pair):
    calls = []

    def watcher(events):
        calls.append(events)
        for end in pair:
            loop.poller.unregister(end.fileno())

    loop.set_exception_handler(lambda _, context: calls.append(context))
    for end in pair:
        end.send(b"x")
        loop.poller.register(end.fileno(), READ, watcher)
    turn(loop)
    assert calls == [READ]


@pytest.mark.parametrize(
    ("io_ratio", "io_time", "expected"), [(50, 10, 11), (20, 10, 41), (80, 10, 3), (100, 10, 100), (50, 0, 1)]
)
def test_tasks_get_time_in_proportion_to_io(make_loop, pair, monkeypatch, io_ratio, io_time, expected):
    """Each task takes one second of a fake clock. The one that overruns the budget is the turn's last."""
    loop, clock, done, per_turn = make_loop(io_ratio=io_ratio), [0], [], []
    monkeypatch.setattr(loop, "time", lambda: clock[0])

    def watcher(events):
        clock[0] += io_time
        loop.after_turn(lambda: per_turn.append(len(done)))

    def task(number):
        clock[0] += 1
        done.append(number)
        if number == 99:
            loop.stop()

    loop.poller.register(pair[0].fileno(), READ, watcher)
    pair[1].send(b"x")
    for number in range(100):
        loop.call_soon(task, number)
    loop.run_forever()
    loop.poller.unregister(pair[0].fileno())
    assert per_turn[0] == expected
    assert done == list(range(100))


def test_a_sleeping_loop_is_woken(make_group):
    loop, done = make_group().next(), threading.Event()
    wait_for(lambda: loop._asleep)
    loop.execute(done.set)
    assert done.wait(10)


def test_a_busy_loop_is_not_woken(loop, monkeypatch):
    wakes, done = spy(monkeypatch, loop.poller, "wake"), []
    with ThreadPoolExecutor(1) as other:
        loop.call_soon(lambda: other.submit(loop.execute, done.append, 1).result())
        turn(loop, 2)
    assert (done, wakes) == ([1], [])


def test_many_calls_to_a_sleeping_loop_cost_one_wake(loop, monkeypatch):
    wakes = spy(monkeypatch, loop.poller, "wake")

    def poll(timeout):
        for _ in range(5):
            loop.call_soon_threadsafe(loop.stop)
        return []

    with monkeypatch.context() as patch:
        patch.setattr(loop.poller, "poll", poll)
        loop.run_forever()
    assert len(wakes) == 1


def test_a_task_that_arrives_just_after_the_look_at_the_queue_wakes_the_loop(loop, monkeypatch):
    class Racing(deque):
        raced = False

        def __bool__(self):
            found = len(self) > 0
            if not self.raced:
                self.raced = True
                loop.call_soon_threadsafe(int)
            return found

    wakes, loop._tasks = spy(monkeypatch, loop.poller, "wake"), Racing()
    assert first_timeout(loop, monkeypatch) > 0
    assert len(wakes) == 1


def test_calls_from_many_threads_all_run_in_each_threads_order(make_group):
    loop, seen = make_group().next(), [[] for _ in range(4)]

    def produce(mine):
        for number in range(500):
            loop.execute(mine.append, number)
            if number % 10 == 0:
                loop.submit(int).result(10)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(produce, seen))
    loop.submit(int).result(10)
    assert seen == [list(range(500))] * 4


def test_a_full_queue_refuses_other_threads_until_it_drains(make_loop):
    loop, done = make_loop(max_pending_tasks=2), []
    turn(loop)
    with ThreadPoolExecutor(1) as other:
        errors = [other.submit(loop.execute, done.append, number).exception() for number in range(3)]
        assert isinstance(other.submit(loop.submit, int).exception(), RejectedExecutionError)
        loop.execute(done.append, "own thread")
        turn(loop)
        other.submit(loop.execute, done.append, "later").result()
    turn(loop)
    assert errors[:2] == [None, None]
    assert "max_pending_tasks" in str(errors[2])
    assert done == [0, 1, "own thread", "later"]


@pytest.mark.parametrize(
    "options", [{"poller": "poll"}, {"io_ratio": 0}, {"io_ratio": 101}, {"max_pending_tasks": 0}]
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        EventLoop(**options)


def test_a_closed_loop_refuses_work(loop):
    loop.close()
    for method in (loop.call_soon, loop.call_soon_threadsafe, loop.execute, loop.submit):
        with pytest.raises(RejectedExecutionError):
            method(int)


def test_a_running_loop_cannot_be_run_again(loop):
    async def main():
        assert asyncio.get_running_loop() is loop
        with pytest.raises(RuntimeError, match="already running"):
            loop.run_forever()

    loop.run_until_complete(main())
