import gc
import sys
import weakref

import pytest

from framework.server.worker import memory


@pytest.mark.parametrize(
    ("counts", "reclaimed_at"),
    [
        ([1000, 600, 0, 0, 0], [3]),
        ([1000, 501, 501], []),
        ([1000, 500, 500, 250, 250], [2, 4]),
        ([199, 0, 0, 199, 0, 0], []),
    ],
)
def test_memory_is_reclaimed_once_half_of_a_crowd_has_gone(monkeypatch, counts, reclaimed_at):
    reclaimer, steps, calls = memory.Reclaimer(), [], []
    monkeypatch.setattr(memory, "reclaim", lambda: calls.append(len(steps)))
    for count in counts:
        reclaimer.observe(count)
        steps.append(count)
    assert calls == reclaimed_at


def test_reclaiming_frees_a_cycle():
    cycle = memory.Reclaimer()
    cycle.itself, alive = cycle, weakref.ref(cycle)
    del cycle
    memory.reclaim()
    assert alive() is None


def test_a_crowd_freezes_objects_until_memory_doubles_or_it_leaves(monkeypatch, stack):
    stack.callback(gc.unfreeze)
    monkeypatch.setattr(memory, "_FREEZE_INTERVAL", 0)
    reclaimer, cycle = memory.Reclaimer(), memory.Reclaimer()
    cycle.itself, alive = cycle, weakref.ref(cycle)
    reclaimer.observe(1000)
    del cycle
    reclaimer.observe(1000)
    assert alive() is not None
    blocks = sys.getallocatedblocks()
    monkeypatch.setattr(sys, "getallocatedblocks", lambda: 3 * blocks)
    reclaimer.observe(1000)
    assert alive() is None and gc.get_freeze_count()
    reclaimer.observe(800)
    assert not gc.get_freeze_count()
