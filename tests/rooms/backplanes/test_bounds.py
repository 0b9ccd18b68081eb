"""One user cannot spend what all share, on the hub and on Redis alike."""

import asyncio
import random
import time

import pytest

from framework.rooms.backplane import Cursor, OutcomeUnknown, Presence, Snapshot
from framework.rooms.backplanes import bounds
from framework.rooms.options import RoomRules
from tests.support.waiting import until

MIB = 1024**2


async def test_a_large_room_loses_its_own_history(connect):
    worker = await connect(2 * MIB)
    others = [f"{family}:{number}" for family in ("kept", "$gateway") for number in range(300)]
    await asyncio.gather(*(worker.publish(room, "only") for room in others))
    cursors = [await worker.publish("kept:large", "x" * 68_000) for _ in range(50)]
    assert await asyncio.gather(*map(worker.history, others)) == [["only"]] * 600
    start = (await worker.backplane.history("kept:large", cursors[0], 1)).start
    assert start.number == 50 - 18  # as many as fit beside the others


async def test_many_inboxes_do_not_push_out_a_room_that_is_larger_than_each(connect):
    worker = await connect(MIB)
    await asyncio.gather(*(worker.publish("kept:1", str(number)) for number in range(200)))
    inboxes = [f"$gateway:/live {user}" for user in range(1000, 2000)]
    await asyncio.gather(*(worker.publish(inbox, "x" * 30) for inbox in inboxes))
    assert await worker.history("kept:1") == [str(number) for number in range(200)]
    assert 600 < sum(map(len, await asyncio.gather(*map(worker.history, inboxes)))) < 700


async def test_rooms_that_fill_the_history_do_not_push_out_inboxes(connect):
    worker = await connect(MIB)
    inboxes = [f"$gateway:/live {user}" for user in range(200)]
    await asyncio.gather(*(worker.publish(inbox, "only") for inbox in inboxes))
    await asyncio.gather(*(worker.publish(f"kept:{number % 100}", "x" * 2000) for number in range(1000)))
    assert await asyncio.gather(*map(worker.history, inboxes)) == [["only"]] * 200


async def test_a_message_larger_than_all_history_costs_only_its_own_room(connect):
    worker = await connect(10_000)
    for room, text in ("kept:1", "safe"), ("kept:2", "before"), ("kept:2", "x" * 10_000):
        await worker.publish(room, text)
    assert (await worker.history("kept:1"), await worker.history("kept:2")) == (["safe"], [])


async def test_history_is_always_a_suffix_of_what_was_published_and_within_its_size(connect):
    rng, worker = random.Random(0), await connect(20_000)
    published = {room: [] for room in ("kept:1", "kept:2", "kept:3", "short:1", "$gateway:1", "$gateway:2")}
    await worker.subscribe(*published)
    for step in range(60):
        batch = [
            (rng.choice(list(published)), f"{step} " + "x" * rng.choice([0, 10, 900, 900, 6000]))
            for _ in range(rng.randint(1, 6))
        ]
        await asyncio.gather(*(worker.publish(*message) for message in batch))
        for room, text in batch:
            published[room].append(text)
        size = 0
        for room, texts in published.items():
            kept = await worker.history(room)
            assert kept == texts[len(texts) - len(kept) :]
            size += sum(len(text) + bounds.MESSAGE_OVERHEAD for text in kept) + bounds.ROOM_OVERHEAD * bool(
                kept
            )
        assert size <= 20_000
        assert step < 10 or size > 5000  # nothing that has been dropped still counts


# Keys


async def test_keys_in_one_room_push_out_neither_another_rooms_keys_nor_history(connect):
    worker = await connect(5000)
    first = await worker.publish("kept:1", "x" * 3000, key="call")
    await asyncio.gather(*(worker.publish("busy", key=str(n)) for n in range(bounds.MIN_KEYS + 200)))
    assert await worker.publish("kept:1", "repeat", key="call", retry_age=240) == first
    assert await worker.history("kept:1") == ["x" * 3000]
    assert (await worker.publish("kept:1", key="never published", retry_age=240)).number == 2


async def test_a_repeat_whose_key_may_have_been_forgotten_is_unknown(connect, monkeypatch):
    monkeypatch.setattr(bounds, "MIN_KEYS", 3)
    worker = await connect(1000)
    await worker.subscribe("busy")
    cursors = [await worker.publish("busy", key=key) for key in "abcd"]
    forgotten = time.monotonic()
    assert await worker.publish("busy", key="b", retry_age=240) == cursors[1]
    for key, age in ("a", 240), ("older than any key", 301):
        with pytest.raises(OutcomeUnknown):
            await worker.publish("busy", key=key, retry_age=age)
    await until(lambda: time.monotonic() > forgotten + 0.05)
    assert (await worker.publish("busy", key="first tried since then", retry_age=0.01)).number == 5


async def test_a_repeat_never_publishes_twice_however_keys_are_evicted(connect, monkeypatch):
    monkeypatch.setattr(bounds, "MIN_KEYS", 300)
    rng, worker, first = random.Random(0), await connect(1000), {}
    for step in range(20):
        batch = [(rng.choice("aaaabbc"), f"{step} {number}") for number in range(rng.randint(1, 80))]
        cursors = await asyncio.gather(*(worker.publish(room, key=key) for room, key in batch))
        first.update(zip(batch, cursors, strict=True))
    repeats = [worker.publish(room, key=key, retry_age=240) for room, key in first]
    results = await asyncio.gather(*repeats, return_exceptions=True)
    kept = [pair for pair, result in zip(first, results, strict=True) if result == first[pair]]
    assert len(kept) + sum(isinstance(each, OutcomeUnknown) for each in results) == len(first)
    assert 290 <= len(kept) <= 300
    for room in "abc":  # each keeps its newest keys, and about a third of all unless it has fewer
        own, count = [pair for pair in first if pair[0] == room], sum(pair[0] == room for pair in kept)
        assert set(own[-count:]) <= set(kept) and count >= min(len(own), 80)


async def test_keys_and_rate_counters_expire_by_themselves(connect, backplane, request, monkeypatch):
    for module in "backplane", "backplanes.hub.stores":
        monkeypatch.setattr(f"framework.rooms.{module}.KEY_LIFE", 0.05)
    monkeypatch.setattr("framework.rooms.backplanes.hub.hub._SWEEP_INTERVAL", 0.01)
    worker = await connect()
    for number in range(20):
        await worker.publish(f"room {number % 5}", key=str(number))
        await worker.backplane.count_call(b"%d" % number, 1, 0.05)
    if backplane == "hub":
        await until(lambda: not (worker.hub._keys or worker.hub._rates))
    else:
        redis = request.getfixturevalue("redis")
        await until(lambda: not (redis.run("KEYS", "*key*") or redis.run("KEYS", "*rates*")))


async def test_only_the_latest_operations_are_remembered(connect, monkeypatch):
    monkeypatch.setattr(bounds, "MAX_ONCE", 2)
    worker = await connect()
    for once in b"a", b"b", b"c", b"c", b"b", b"a":
        await worker.publish("kept:1", once.decode(), once=once)
    assert await worker.history("kept:1") == ["a", "b", "c", "a"]


# Values, rates and presence


async def test_the_room_with_most_values_loses_the_one_used_longest_ago(connect):
    worker = await connect(1000)
    await worker.subscribe("small", "large")
    remember = worker.backplane.remember
    for room, key in ("small", "ann"), ("large", "unused"), ("large", "used"):
        await remember(room, key, "kept", True)
    for number in range(200):
        await remember("large", str(number), "x" * 8000, True)
        assert await remember("large", "used", "", False) == "kept"
    assert await remember("small", "ann", "", False) == "kept"
    assert await remember("large", "unused", "", False) == await remember("large", "50", "", False) == ""
    assert await remember("large", "100", "", False) == "x" * 8000


async def test_new_rate_counters_never_push_out_one_that_is_in_use(connect, monkeypatch):
    monkeypatch.setattr(bounds, "MAX_RATE_COUNTERS", 2)
    count_call = (await connect()).backplane.count_call
    assert await count_call(b"ann", 1, 60) == await count_call(b"bob", 2, 60) == 0
    assert await count_call(b"cat", 1, 60) is None
    assert await count_call(b"ann", 1, 60) > 0 == await count_call(b"bob", 2, 60)


@pytest.mark.parametrize("backplane", ["hub"])
async def test_everybody_can_reconnect_at_once_with_no_gap_and_no_leave(connect):
    """Their rooms and members take far more than the 1 MiB that the hub has for them when it is idle."""
    old, new = await connect(1000), await connect(1000)
    rooms = [f"kept:{number}" for number in range(1000)]
    await old.subscribe(*rooms)
    for room in rooms:
        old.backplane.enter(room, '"ann"', "", 30)
    cursors = {each.room: each.cursor for each in await old.received(Snapshot)}
    for room in rooms:
        old.backplane.exit(room, '"ann"', 30 * room.endswith("0"))
        old.backplane.unsubscribe(room)
    await old.backplane.sync()
    await old.backplane.sync()
    await new.subscribe(*rooms)
    snapshots = await new.received(Snapshot)
    assert {each.room: each.cursor for each in snapshots} == cursors and len(cursors) == 1000
    assert [each.room for each in snapshots if each.members] == rooms[::10]


@pytest.mark.parametrize("backplane", ["hub"])
async def test_a_user_who_comes_and_goes_shortens_nobody_elses_grace(connect):
    worker = await connect(1000)
    for room, member, meta in [("lobby", '"ann"', ""), *((str(n), '"bob"', "x" * 8000) for n in range(300))]:
        worker.backplane.enter(room, member, meta, 30)
        worker.backplane.exit(room, member, 30)
    assert await worker.backplane.members("lobby") == [('"ann"', "")]
    assert len(worker.hub.rooms) < 150


@pytest.mark.parametrize("backplane", ["hub"])
async def test_a_worker_that_lags_is_sent_only_the_latest_meta(connect):
    busy, slow = await connect(), await connect()
    await slow.subscribe("lobby")
    reader = slow.backplane._link.channel.pipeline._find("handler")
    reader.pause_reading()
    for number in range(2000):
        busy.backplane.enter("lobby", '"ann"', f"{number:8000}", 0)
    await busy.backplane.sync()
    assert max(worker.backlog for worker in busy.hub._workers) < MIB
    reader.resume_reading()
    updates = await slow.received(Presence)
    assert int(updates[-1].meta) == 1999 and len(updates) < 200


async def test_messages_dropped_since_a_moment_make_its_cursor_a_gap(connect):
    worker, moment = await connect(5000), time.monotonic()
    await worker.publish("$gateway:ann", "x" * 5000)  # the room is forgotten with its message
    await worker.subscribe("$gateway:ann", "short:1")
    for text in "abc":
        await worker.publish("short:1", text)
    for room in "$gateway:ann", "short:1":
        assert await worker.backplane.cursor_at(room, moment) == Cursor("", 0)
        assert (await worker.backplane.cursor_at(room, time.monotonic() + 1)).epoch


@pytest.mark.parametrize("backplane", ["redis"])
async def test_a_heartbeat_does_not_wait_behind_all_of_a_jobs_large_writes(connect):
    calls, answered = (await connect()).backplane.session.calls, []
    writes = [calls.call("job_write", 0, "me", "id", 1, 0, b"x" * (MIB // 2), "", "") for _ in range(8)]
    for write in writes:
        write.add_done_callback(answered.append)
    await asyncio.sleep(0)  # in which as many are sent as may be unanswered at once
    await calls.command("PING", urgent=True)
    assert len(answered) < 8
    await asyncio.gather(*writes)


@pytest.mark.parametrize("backplane", ["hub"])
async def test_a_room_that_loses_its_messages_and_then_its_last_member_is_forgotten_once(
    connect, monkeypatch
):
    monkeypatch.setattr("framework.rooms.backplanes.hub.hub._MIN_EXPIRING_SIZE", 8000)
    worker = await connect(7100)
    for number in range(5):
        await worker.publish(f"kept:{number}")
    await worker.subscribe("kept:0")
    worker.backplane.unsubscribe("kept:0")  # once it is empty, keeping it leaves no space for Ann's grace
    worker.backplane.enter("kept:1", '"ann"', "x" * 8000, 30)
    worker.backplane.exit("kept:1", '"ann"', 30)
    await worker.publish("short:1", "x" * 1600)
    await worker.backplane.sync()
    assert sorted(worker.hub.rooms) == ["kept:0", "kept:3", "kept:4", "short:1"]


@pytest.mark.parametrize("backplane", ["hub"])
async def test_the_options_of_a_worker_whose_reload_has_failed_go_with_it(connect):
    old, new = await connect(), await connect()
    await old.subscribe("kept:1")
    new.rules = RoomRules()
    await new.publish("kept:1", "not kept")
    new.backplane._link.close()
    await until(lambda: len(old.hub._workers) == 1)
    await old.publish("kept:1", "kept")
    assert await old.history("kept:1") == ["kept"]
