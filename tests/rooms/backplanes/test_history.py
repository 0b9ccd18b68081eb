import random
from collections import Counter

import pytest

from framework import RoomOptions
from framework.rooms.backplane import PAGE_COUNT, TEXT, Cursor
from framework.rooms.backplanes.bounds import MESSAGE_OVERHEAD
from framework.rooms.backplanes.hub.history import History, Log
from framework.rooms.backplanes.hub.shares import Shares


@pytest.mark.parametrize("seed", range(3))
def test_history_is_always_a_bounded_suffix_of_what_was_published(seed):
    rng = random.Random(seed)
    history = History(7000)
    logs = {name: Log(name) for name in "abcd"}
    published = {name: [] for name in logs}
    for now in range(500):
        name, data = rng.choice("aaabbcd"), rng.randbytes(rng.choice([0, 10, 900, 900, 6000]))
        history.append(logs[name], 6, now + 40, (TEXT, data, ""))
        published[name].append((now, data))
        size = 0
        for name, log in logs.items():
            history.expire(log, now)
            page = log.page(Cursor("", 0), PAGE_COUNT)
            kept = published[name][page.start.number :]
            assert [data for _, data, _ in page.messages] == [data for _, data in kept]
            assert len(kept) <= 6 and all(now - when < 40 for when, _ in kept)
            size += sum(len(data) + MESSAGE_OVERHEAD for _, data in kept) + (log.overhead if kept else 0)
        assert history.size == size <= 7000


def test_a_cursor_survives_being_text_and_damaged_text_is_never_an_error():
    rng = random.Random(0)
    for _ in range(2000):
        cursor = Cursor(rng.randbytes(6).hex(), rng.randrange(10**15))
        assert Cursor.parse(str(cursor)) == cursor
        text = list(str(cursor))
        text[rng.randrange(len(text))] = rng.choice(["", "..", "\n", "g", "٣", "-", "9" * 40])
        parsed = Cursor.parse("".join(text))
        assert parsed == Cursor("", 0) or str(parsed).rstrip("0123456789") in "".join(text)


@pytest.mark.parametrize(
    "options", [{"history": -1}, {"history": True}, {"ttl": 0}, {"ttl": float("inf")}, {"leave_grace": -1}]
)
def test_wrong_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        RoomOptions(**options)


@pytest.mark.parametrize("seed", range(2))
def test_shares_always_know_the_largest_owner_and_keep_their_heap_small(seed):
    rng, shares, sizes = random.Random(seed), Shares(), Counter()
    for _ in range(2000):
        owner = rng.randrange(rng.choice([3, 30]))
        change = rng.choice([-sizes[owner], rng.randint(-sizes[owner], 20)])
        sizes[owner] += change
        shares.add(owner, change)
        if sizes.total() and rng.random() < 0.3:
            assert sizes[shares.largest()] == max(sizes.values())
        assert shares.total == sizes.total() and len(shares._heap) <= 3 * len(+sizes)
