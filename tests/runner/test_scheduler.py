"""A worker under load, on a fake clock that its handlers move on as they compute."""

import asyncio
import math
import random
from collections import Counter

import pytest

from framework.channel import EmbeddedChannel
from framework.runner import Runner, Work
from framework.runner.abandoned import GRACE
from tests.support.loops import turn

TIMEOUT = 3


class Refused(Exception):
    pass


class Visit(Work):
    kind = "request"

    def __init__(self, worker, handler, patience=math.inf):
        super().__init__(worker.runner)
        self.loop, self.handler, self.patience = worker.loop, handler, patience
        self.came, self.outcome, self.took = worker.loop.clock, None, None

    @property
    def name(self):
        return self.handler.__name__

    def client_left(self, waited):
        return waited > self.patience

    def refusal(self, reason):
        return Refused(reason)

    async def perform(self):
        self.loop.clock += 0.00005  # what the framework itself takes
        await self.handler(self.loop)
        self.outcome, self.took = "served", self.loop.clock - self.came

    def fail(self, error):
        self.outcome, self.took = str(error), self.loop.clock - self.came


class Handshake(Visit):
    kind = "websocket"


class Worker:
    def __init__(self, loop, timeout, **limits):
        self.loop, self.runner = loop, Runner(loop, timeout, **limits)
        self.visits = []
        self.lags = []
        self._beat(loop.clock)

    def _beat(self, due):
        self.lags.append(self.loop.clock - due)
        self.loop.call_later(0.1, self._beat, self.loop.clock + 0.1)

    def ask(self, handler, count=1, kind=Visit, **options):
        visits = [kind(self, handler, **options) for _ in range(count)]
        self.visits += visits
        for visit in visits:
            self.runner.submit(visit)
        return visits

    def run(self, seconds, *flows, **options):
        """A flow is a rate, a handler and perhaps a kind. Work arrives between turns, as from the poller."""
        began, sent = self.loop.clock, Counter()
        while (elapsed := self.loop.clock - began) < seconds:
            for flow in flows:
                due = int(elapsed * flow[0]) - sent[flow]
                sent[flow] += len(self.ask(flow[1], due, *flow[2:], **options))
            self.loop.stop()
            self.loop.run_forever()
            self.loop.clock += 0.0001 if self.loop._tasks else 0.002

    def outcomes(self):
        return Counter(visit.outcome for visit in self.visits)


@pytest.fixture
def start(stack):
    def start(timeout=TIMEOUT, **limits):
        loop = stack.enter_context(EmbeddedChannel()).loop
        stack.callback(loop.advance, 5)  # so that nothing is left half started
        return Worker(loop, timeout, **limits)

    return start


def handler(wait, seconds):
    async def serve(loop):
        if wait:
            await asyncio.sleep(wait)
        loop.clock += seconds

    return serve


instant = handler(0, 0)
# Each of these can be served 100 times a second.
costly = pytest.mark.parametrize("costly", [handler(wait, 0.01) for wait in (0, 0.001, 0.02, 0.1)])


def test_after_a_burst_work_that_arrives_in_every_turn_is_not_queued(start):
    worker = start()
    worker.ask(instant, 50)
    started_at_once = []
    for _ in range(20):
        started_at_once.append(all(visit.task for visit in worker.ask(instant, 5)))
        turn(worker.loop)
    assert not started_at_once[0]
    assert all(started_at_once[10:])


@costly
def test_at_five_times_its_capacity_it_serves_that_much_and_is_normal_within_the_timeout(start, costly):
    worker = start()
    worker.run(10, (500, costly))
    assert worker.outcomes()["served"] > 850
    assert worker.outcomes()[None] < 500 * TIMEOUT + 100
    assert max(worker.lags) < 1
    worker.run(TIMEOUT + 0.3)
    assert worker.outcomes().keys() == {"served", "queue"}
    refused = [visit.took for visit in worker.visits if visit.outcome == "queue"]
    assert TIMEOUT <= min(refused) <= max(refused) < TIMEOUT + 0.5
    assert TIMEOUT / 2 < max(visit.waited for visit in worker.visits) < TIMEOUT
    [last] = worker.ask(costly)
    worker.run(0.15)
    assert last.outcome == "served"


@costly
def test_clients_that_give_up_early_are_dropped_and_the_others_are_answered_in_time(start, costly):
    worker = start()
    worker.run(8, (500, costly), patience=1)
    assert sum(visit.outcome == "served" and visit.took < 1 for visit in worker.visits[2000:]) > 300
    worker.run(1.5)
    assert worker.outcomes().keys() == {"served", "client_left"}


@costly
def test_a_burst_is_served_in_order(start, costly):
    worker = start()
    worker.ask(costly, 250)
    worker.run(3, (10, costly))
    took = [visit.took for visit in worker.visits[:250]]
    assert took == sorted(took)
    assert "queue" not in worker.outcomes()


@costly
def test_a_crowd_that_gathers_and_waits_for_its_answers_is_never_refused(start, costly):
    worker = start()
    began = worker.loop.clock
    while (elapsed := worker.loop.clock - began) < 8:
        worker.ask(costly, int(min(elapsed, 4) * 60) - worker.outcomes()[None])
        worker.run(0.01)
    assert worker.outcomes().keys() == {"served", None}
    assert worker.outcomes()["served"] > 700


@pytest.mark.parametrize("wait", [0, 0.01])
@pytest.mark.parametrize(("stall", "rate"), [(0.07, 2), (0.4, 2), (1.5, 0.4)])
def test_stalls_and_a_burst_below_capacity_delay_others_by_little_more_than_the_stall(
    start, wait, stall, rate
):
    worker, waiting = start(), handler(0.1, 0)
    flows = (400, waiting), (rate, handler(wait, stall))
    worker.run(3, *flows)
    worker.ask(waiting, 300)
    worker.run(6, *flows)
    worker.run(2)
    assert worker.outcomes().keys() == {"served"}
    assert max(visit.took for visit in worker.visits) < 2 * stall + 0.3


def test_work_that_only_waits_is_started_as_fast_as_the_loop_goes(start):
    worker = start()
    worker.ask(handler(1, 0), 5000)
    worker.run(0.5)
    assert len(worker.runner.tasks) == 5000
    worker.run(1.5)


def test_an_overload_of_one_kind_holds_up_no_other(start):
    worker = start()
    worker.run(5, (600, handler(0, 0.005), Handshake), (1000, instant))
    requests = [visit for visit in worker.visits if type(visit) is Visit and visit.outcome]
    assert len(requests) > 4800
    assert max(visit.took for visit in requests) < 0.3


def test_without_a_timeout_nothing_is_refused(start):
    worker = start(0)
    worker.run(4, (300, handler(0, 0.01)))
    worker.run(10)
    assert worker.outcomes().keys() == {"served"}


@pytest.mark.parametrize("seed", range(5))
def test_random_traffic_below_capacity_is_never_refused(start, seed):
    worker, chance = start(), random.Random(seed)
    for _ in range(8):
        cost = chance.choice([0.0002, 0.002, 0.02, 0.2])
        worker.ask(handler(chance.choice([0, 0.05]), cost), int(chance.uniform(0, 0.3) / cost))
        steady = handler(chance.choice([0, 0.005, 0.3]), cost)
        worker.run(1, (chance.uniform(0, 0.4) / cost, steady), (chance.uniform(0, 500), handler(0.1, 0)))
    worker.run(2)
    assert worker.outcomes().keys() == {"served"}


def test_a_timed_handler_can_be_cancelled_and_can_outlast_its_timing(start):
    async def patient(loop):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.1):
                await asyncio.Future()
        for _ in range(4):
            await asyncio.sleep(1)

    worker = start()
    [visit] = worker.ask(patient)
    worker.run(5)
    assert visit.meter
    assert visit.outcome == "served"


def test_abandoned_work_is_bounded_and_the_handler_that_hangs_makes_room_after_its_grace(start, caplog):
    async def hangs(loop):
        await asyncio.Future()

    worker = start(max_abandoned=5)
    slow, *hung = worker.ask(handler(2 * GRACE, 0)) + worker.ask(hangs, 4)
    worker.run(0.1)
    for visit in (slow, *hung):
        worker.runner.abandon(visit)
    refused, other_kind = worker.ask(instant) + worker.ask(instant, kind=Handshake)
    worker.run(GRACE)
    assert (refused.outcome, other_kind.outcome) == ("in_flight", "served")
    later = worker.ask(instant, 50)
    worker.run(GRACE)
    assert {visit.outcome for visit in (slow, *later)} == {"served"}
    assert [visit.task is None for visit in hung] == [True, False, False, False]
    assert "Cancelling a run of hangs" in caplog.text
