import math
import random

import pytest

from tests.support.loops import turn


@pytest.mark.parametrize("seed", range(5))
def test_timers_fire_as_a_sorted_list_would(loop, monkeypatch, seed):
    rng, now, fired, live, handles = random.Random(seed), 0, [], {}, []
    monkeypatch.setattr(loop, "time", lambda: now)
    for _ in range(60):
        for _ in range(rng.randrange(80)):
            number, when = len(handles), now + rng.randrange(-2, 60)
            handles.append(loop.call_at(when, fired.append, number))
            live[number] = when
        for number in (
            rng.choices(range(len(handles)), k=40 if handles else 0) + list(live)[:: rng.randint(1, 9)]
        ):
            handles[number].cancel()  # some have fired, or were cancelled before
            live.pop(number, None)
        now += rng.randrange(4)
        turn(loop)
        assert fired == sorted((number for number in live if live[number] <= now), key=live.get)
        live = {number: when for number, when in live.items() if when > now}
        assert len(loop._timers) == len(live)
        fired.clear()


def test_cancelled_timers_do_not_pile_up(loop):
    for _ in range(5000):
        loop.call_later(1000, int).cancel()
    assert len(loop._timers._heap) < 200


def test_a_timer_cancelled_by_one_due_in_the_same_turn_does_not_fire(loop):
    fired = []
    loop.call_at(0, lambda: second.cancel())
    second = loop.call_at(1, fired.append, 1)
    turn(loop)
    assert fired == []


def test_a_timer_wakes_the_loop_and_is_never_early(loop):
    due, fired = loop.time() + 0.0105, loop.create_future()
    loop.call_at(due, lambda: fired.set_result(loop.time()))
    assert loop.run_until_complete(fired) >= due


def test_nan_is_refused_as_it_would_disorder_the_rest(loop):
    with pytest.raises(ValueError, match="NaN"):
        loop.call_later(math.nan, int)
