"""The quick form of the model test. `benchmarks.guarantees` is the long one."""

import pytest

from tests.rooms.model import KEPT, Reader, Sent, simulate, violations


@pytest.mark.parametrize(
    ("backplane", "failures"),
    [
        ("hub", ["freeze", "kill", "reload"]),
        ("redis", ["cut", "kill"]),
        ("sentinel", ["failover", "crash"]),
    ],
)
def test_the_guarantees_hold_through_failures(backplane, failures):
    broken, counts = simulate(backplane, 1, failures)
    assert broken == []
    assert counts["message"] > 100


def reader(*messages):
    events, after = [], "1.a.0"
    for data, number in messages:
        kind = "message" if data else "gap"
        events.append({"type": kind, "data": data, "cursor": f"1.a.{number}", "after": after, "time": 1})
        after = f"1.a.{number}"
    return Reader(KEPT, "r", events=events)


@pytest.mark.parametrize(
    ("messages", "complaint"),
    [
        ([("p 1", 1)], "lost with no gap"),
        ([("p 2", 2)], "does not follow"),
        ([("p 1", 1), ("p 2", 2), ("p 2", 3)], "came twice"),
        ([("p 2", 1), ("p 1", 2)], "two messages have this cursor"),
        ([("p 2", 1), ("p 1", 2)], "publisher's order"),
        ([(None, 1), ("p 2", 2)], "history reaches back"),
    ],
)
def test_the_checker_notices_each_kind_of_fault(messages, complaint):
    sent = {f"p {number}": Sent(KEPT, 0.5, f"1.a.{number}") for number in (1, 2)}
    assert list(violations([reader(("p 1", 1), ("p 2", 2))], sent, loses_writes=False)) == []
    assert complaint in "\n".join(violations([reader(*messages)], sent, loses_writes=False))
