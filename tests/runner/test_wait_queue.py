"""The queue's promises, over random arrivals, departures and takes on a fake clock."""

import math
import random
from dataclasses import dataclass

import pytest

from framework.channel import EmbeddedChannel
from framework.overload import WaitQueue

SWEEP = 0.1001


@dataclass(eq=False)
class Item:
    arrived: float
    leaves: float
    outcome: str = ""


@pytest.mark.parametrize("seed", range(60))
def test_every_item_ends_once_and_only_for_a_reason(stack, seed):
    chance, loop = random.Random(seed), stack.enter_context(EmbeddedChannel()).loop
    timeout, leaving, load = chance.choice([0, 0.5, 3]), chance.choice([0, 0.1, 0.9]), chance.uniform(0.2, 3)
    waiting, drops, overtakes = [], 0, 0

    def end(item, outcome):
        assert not item.outcome
        item.outcome = outcome
        waiting.remove(item)

    def drop(item, reason):
        nonlocal drops
        drops += 1
        if reason == "client_left":
            assert loop.clock >= item.leaves
        else:
            assert loop.clock - item.arrived >= timeout > 0
        end(item, reason)

    def take():
        nonlocal overtakes
        if (taken := queue.take()) is None:
            assert not waiting
            return
        item, waited = taken
        assert waited == loop.clock - item.arrived
        assert loop.clock < item.leaves
        assert loop.clock - item.arrived < (timeout or math.inf)
        if item is not waiting[0]:
            assert item is waiting[-1]
            overtakes += 1
        end(item, "taken")

    queue = WaitQueue(loop, timeout, lambda item, waited: loop.clock >= item.leaves, drop)
    for _ in range(300):
        action = chance.choices(["add", "take", "wait"], [load, 1, 1])[0]
        if action == "add":
            patience = chance.expovariate(1) if chance.random() < leaving else math.inf
            waiting.append(Item(loop.clock, loop.clock + patience))
            queue.add(waiting[-1])
        elif action == "take":
            take()
        else:
            loop.advance(chance.expovariate(10))
        assert overtakes <= drops
        assert len(queue) == len(waiting)
        assert not waiting or loop.clock - waiting[0].arrived <= (timeout or math.inf) + SWEEP
    while waiting:
        take()
    loop.advance(SWEEP)
    assert loop.timers == 0
