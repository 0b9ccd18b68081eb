"""A worker under load, on a fake clock that its handlers move on as they compute."""

import asyncio
from collections import Counter
from types import SimpleNamespace

import pytest

from framework.channel import EmbeddedChannel
from framework.http.admission import Admission, Sheddable
from framework.http.errors import HTTPException
from framework.http.overload import Turns
from framework.runner import Runner


class Visit(Sheddable):
    kind = "request"

    def __init__(self, worker, handler, accept=""):
        super().__init__(worker.runner)
        head = SimpleNamespace(offers_websocket=False, headers={"accept": accept})
        exchange = SimpleNamespace(channel=worker.channel, abort=lambda: None)
        self.subject = SimpleNamespace(head=head, exchange=exchange)
        self.worker, self.handler = worker, handler
        self.came, self.status, self.took = worker.loop.clock, None, None

    def shed(self, reason):
        self.status = 503

    async def perform(self):
        try:
            await self.handler(self.worker)
        except HTTPException as error:
            self.status = error.status_code
        else:
            self.status, self.took = 200, self.worker.loop.clock - self.came


class Worker:
    def __init__(self, channel, timeout):
        self.channel, self.loop, self.runner = channel, channel.loop, Runner(channel.loop)
        self.admission, self.threads = Admission(timeout), Turns(10, timeout)
        self.visits = []

    def ask(self, handler, count=1, **options):
        for _ in range(count):
            self.visits.append(Visit(self, handler, **options))
            self.admission.admit(self.visits[-1])

    def run(self, seconds, handler=None, rate=0, **options):
        """Requests arrive between turns, as they do from the poller."""
        began, first = self.loop.clock, len(self.visits)
        while (elapsed := self.loop.clock - began) < seconds:
            self.ask(handler, int(elapsed * rate) - (len(self.visits) - first), **options)
            self.loop.stop()
            self.loop.run_forever()
            self.loop.clock += 0.0001 if self.loop._tasks else 0.005

    def outcomes(self):
        return Counter(visit.status for visit in self.visits)


@pytest.fixture
def start(stack):
    return lambda timeout=1: Worker(stack.enter_context(EmbeddedChannel()), timeout)


# Each of these can be served 100 times a second.


async def compute(worker):
    worker.loop.clock += 0.01


async def compute_later(worker):
    await asyncio.sleep(0.02)
    await compute(worker)


async def in_thread(worker):
    await worker.threads.take(None)
    await asyncio.sleep(0.1)
    worker.threads.give_back()


handlers = pytest.mark.parametrize("handler", [compute, compute_later, in_thread])


@handlers
def test_at_five_times_its_capacity_it_serves_that_much_and_is_soon_normal_again(start, handler):
    worker = start()
    worker.run(8, handler, rate=500)
    assert worker.outcomes()[None] < 800
    assert sum(visit.status == 200 and visit.took < 1 for visit in worker.visits[2000:]) > 300
    worker.run(2)
    assert worker.outcomes().keys() == {200, 503}
    worker.ask(handler)
    worker.run(0.15)
    assert worker.visits[-1].status == 200


@handlers
def test_a_burst_is_served_in_order_however_long_it_takes(start, handler):
    worker = start()
    worker.ask(handler, 500)
    worker.run(7, handler, rate=10)
    assert {visit.status for visit in worker.visits[:540]} == {200}
    assert worker.visits[0].took < worker.visits[250].took < worker.visits[499].took


@handlers
def test_a_steady_crowd_that_waits_for_its_answers_is_never_refused(start, handler):
    async def and_ask_again(worker):
        await handler(worker)
        worker.ask(and_ask_again)

    worker = start()
    worker.ask(and_ask_again, 300)
    worker.run(10)
    assert worker.outcomes()[200] > 700
    assert 503 not in worker.outcomes()


@pytest.mark.parametrize("handler", [compute, in_thread])
def test_a_crowd_that_gathers_slowly_is_no_longer_refused_once_it_is_steady(start, handler):
    worker = start()
    began = worker.loop.clock
    while (elapsed := worker.loop.clock - began) < 11:
        worker.ask(handler, int(min(elapsed, 5) * 80) - worker.outcomes()[None])
        worker.run(0.01)
    assert 503 in worker.outcomes()
    assert {visit.status for visit in worker.visits if visit.came > began + 6} == {200, None}


def test_what_an_overload_leaves_behind_is_not_taken_for_a_steady_crowd(start):
    async def slow(worker):
        await worker.threads.take(None)
        await asyncio.sleep(1)
        worker.threads.give_back()

    for duration in (3, 3.4):
        worker = start()
        worker.run(duration, slow, rate=200)
        worker.run(4)
        assert worker.outcomes().keys() == {200, 503}


def test_an_overload_is_soon_over_at_whatever_moment_its_load_ends(start):
    for step in range(25):
        worker = start()
        worker.run(3 + step * 0.02, in_thread, rate=500)
        worker.run(2)
        assert None not in worker.outcomes(), step


def test_an_overload_that_rests_for_a_moment_is_not_taken_for_a_burst(start):
    worker = start()
    worker.run(3, in_thread, rate=500)
    worker.run(1.6)
    assert None not in worker.outcomes()
    worker.run(1, in_thread, rate=500)
    worker.run(2)
    assert None not in worker.outcomes()


def test_long_polls_are_all_started_on_a_loop_that_keeps_lagging(start):
    async def poll(worker):
        await asyncio.sleep(1)

    def block():
        worker.loop.clock += 0.1
        worker.loop.call_later(0.3, block)

    worker = start()
    block()
    worker.run(4, poll, rate=1000)
    worker.run(1.5)
    assert worker.outcomes().keys() == {200}


@pytest.mark.parametrize(("timeout", "accept"), [(1, "text/event-stream, */*"), (0, "")])
def test_event_streams_are_never_refused_nor_is_anything_without_a_timeout(start, timeout, accept):
    worker = start(timeout)
    worker.run(4, compute, rate=300, accept=accept)
    worker.run(10)
    assert worker.outcomes().keys() == {200}


def test_a_turn_is_not_lost_to_a_waiter_that_is_cancelled():
    async def main():
        turns = Turns(1, 1)
        await turns.take(None)
        early, late, last = (asyncio.create_task(turns.take(None)) for _ in range(3))
        await asyncio.sleep(0)
        early.cancel()
        turns.give_back()
        late.cancel()  # after it was given the turn
        await asyncio.wait_for(last, 10)

    asyncio.run(main())
