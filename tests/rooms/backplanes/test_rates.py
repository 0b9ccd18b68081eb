import asyncio
import random

import pytest

from framework import HTTPException
from framework.gateway import rates
from framework.rooms.backplanes import bounds
from framework.rooms.backplanes.rates import RateWindow


@pytest.mark.parametrize("calls", [1, 5, 31, 32, 47, 500])
def test_a_window_never_admits_too_many_and_refuses_at_most_a_batch_early(calls):
    rng, window, admitted, now = random.Random(calls), RateWindow(), [], 0.0
    for _ in range(3000):
        now += rng.expovariate(calls * rng.choice([0.5, 3, 50]))
        admitted = [when for when in admitted if when + 1 > now]
        if wait := window.wait(now, calls):
            assert 0 < wait <= 1.000001 and len(admitted) > calls - max(calls // 16, 1)
        else:
            assert len(admitted) < calls
            window.add(now, calls, 1)
            admitted.append(now)
        assert len(window._batches) <= 64


async def admitted(worker, user, name="post"):
    """How many of five concurrent calls on a new socket get through a rate of two a minute."""
    window = RateWindow()
    checks = [rates.check_rate(name, (2, 60), window, user, worker.backplane) for _ in range(5)]
    refusals = [each for each in await asyncio.gather(*checks, return_exceptions=True) if each]
    assert all(isinstance(each, HTTPException) and each.status_code == 429 for each in refusals)
    return 5 - len(refusals)


async def test_a_user_is_counted_across_workers_and_an_anonymous_peer_for_each_socket(connect):
    workers = await connect(), await connect()
    assert [await admitted(worker, "ann") for worker in workers] == [2, 0]
    assert [await admitted(worker, None) for worker in workers] == [2, 2]
    assert await admitted(workers[0], "bob") == await admitted(workers[0], "ann", "another call") == 2


async def test_if_the_backplane_cannot_count_each_socket_is_still_limited(connect, monkeypatch):
    monkeypatch.setattr(bounds, "MAX_RATE_COUNTERS", 0)
    monkeypatch.setattr(rates, "_warn", (warnings := []).append)
    worker = await connect()
    assert [await admitted(worker, "ann") for _ in range(2)] == [2, 2]
    assert "rate counters" in warnings[0]
