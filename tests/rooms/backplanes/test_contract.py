"""What `Backplane` promises to rooms, the gateway and the outbox, on the hub and on Redis alike."""

import asyncio
import time

import pytest

from framework import RoomEnded, RoomOptions
from framework.rooms.backplane import Cursor, Interrupted, Messages, Refresh, Removal, RemovalsLost, Snapshot
from tests.support.waiting import until


async def test_a_batch_keeps_its_order_and_each_publish_has_its_own_result(connect):
    worker = await connect()
    await worker.subscribe("kept:1")
    await worker.backplane.end("ended", RoomOptions())
    messages = [("kept:1", "a", "k"), ("ended", "b"), ("kept:1", "c", "k"), ("kept:1", ""), ("kept:2", "e")]
    a, b, c, d, e = await asyncio.gather(
        *(worker.publish(*each) for each in messages), return_exceptions=True
    )
    assert (a.number, type(b), c, d.number, e.number) == (1, RoomEnded, a, 2, 1)
    assert await worker.received(Messages) == [
        Messages("kept:1", Cursor(a.epoch, 0), [("t", b"a", ""), ("t", b"", "")])
    ]


async def test_refreshes_are_counted_in_order_with_messages(connect):
    caller, early, late = await connect(), await connect(), await connect()
    await caller.backplane.refresh("lobby")  # it does not exist yet
    await early.subscribe("lobby")
    await caller.backplane.refresh("lobby")
    await caller.publish("lobby")
    await caller.backplane.refresh("lobby")
    first, entry, second = await early.received(Refresh | Messages)
    assert (first, type(entry), second) == (Refresh("lobby", 1), Messages, Refresh("lobby", 2))
    await late.subscribe("lobby")
    assert [each.refreshes for each in await late.received(Snapshot)] == [2]


async def test_a_message_does_not_join_earlier_ones_across_a_refresh_or_a_removal(connect):
    worker = await connect()
    await worker.subscribe("lobby")
    publish, backplane = worker.publish, worker.backplane
    steps = publish("lobby"), backplane.refresh("lobby"), publish("lobby"), backplane.remove("lobby", "7")
    await asyncio.gather(*steps, publish("lobby"))
    kinds = [type(each) for each in await worker.received(object)]
    assert kinds == [Snapshot, Messages, Refresh, Messages, Removal, Messages]


async def test_a_removal_reaches_a_worker_that_has_not_subscribed(connect):
    caller, other = await connect(), await connect()
    await caller.backplane.remove("lobby", '"ann"')
    assert caller.pushes == await other.received(Removal) == [Removal("lobby", '"ann"')]


async def test_an_operation_that_two_workers_relay_happens_once(connect):
    workers = await connect(), await connect()
    await workers[0].subscribe("kept:1")
    for worker in workers:
        await worker.publish("kept:1", once=b"1")
        await worker.backplane.refresh("kept:1", b"2")
        await worker.backplane.remove("kept:1", "7", b"3")
        await worker.backplane.end("kept:1", RoomOptions(), b"4")
    kinds = [type(each).__name__ for each in await workers[0].received(object)]
    assert kinds == ["Snapshot", "Messages", "Refresh", "Removal", "Ended"]


async def test_values_last_until_their_member_is_removed_or_their_room_is_forgotten(connect):
    worker = await connect()
    await worker.subscribe("kept:1")

    def remember(key, value="", replace=False):
        return worker.backplane.remember("kept:1", key, value, replace)

    assert [await remember("ann", value) for value in ("", "é", "second")] == ["", "é", "é"]
    assert [await remember("bob", value, True) for value in ("first", "", "third")] == ["first", "", "third"]
    await worker.backplane.remove("kept:1", "ann")
    assert (await remember("ann"), await remember("bob")) == ("", "third")
    worker.backplane.unsubscribe("kept:1", resumable=False)
    await worker.backplane.sync()
    await worker.subscribe("kept:1")
    before, after = await worker.received(Snapshot)
    assert before.cursor != after.cursor and await remember("bob") == ""


async def test_the_cursor_at_a_moment_is_just_before_what_was_published_since(connect):
    worker = await connect()
    await worker.subscribe("kept:1")
    before = await worker.publish("kept:1", "before")
    await asyncio.sleep(0.1)  # the cursor may be early by a round trip
    moment = time.monotonic()
    assert await worker.backplane.cursor_at("kept:1", moment) == before
    await asyncio.gather(worker.publish("kept:1", "a"), worker.publish("kept:1", "b"))
    assert await worker.backplane.cursor_at("kept:1", moment) == before
    assert await worker.backplane.cursor_at("kept:1", moment - 60) == Cursor(before.epoch, 0)


@pytest.mark.parametrize("calls", [3, 100])
async def test_a_rate_is_counted_across_workers(connect, calls):
    counters = [(await connect()).backplane.count_call for _ in range(2)]
    waits = await asyncio.gather(*(counters[n % 2](b"ann", calls, 60) for n in range(calls + 10)))
    assert waits.count(0) == calls and all(50 < wait <= 60.001 for wait in waits if wait)
    assert await counters[0](b"bob", calls, 60) == 0


async def test_refused_calls_do_not_count(connect):
    async def is_allowed():
        return not await count_call(b"ann", 1, 0.1)

    count_call, began = (await connect()).backplane.count_call, time.monotonic()
    assert await is_allowed()
    await until(is_allowed)
    assert time.monotonic() - began > 0.09


@pytest.mark.parametrize("backplane", ["redis"])
async def test_a_quiet_room_keeps_its_epoch_if_its_last_member_exits_after_the_unsubscription(connect):
    """The two travel on different connections, so either may reach Redis first."""
    worker = await connect()
    await worker.subscribe("kept:1")
    worker.backplane.enter("kept:1", '"ann"', "", 0)
    worker.backplane._session.pushes.change("kept:1", False, lambda *_: None)
    await worker.backplane.sync()
    worker.backplane.exit("kept:1", '"ann"', 0)
    assert await worker.backplane.members("kept:1") == []
    await worker.subscribe("kept:1")
    before, after = await worker.received(Snapshot)
    assert before.cursor == after.cursor


@pytest.mark.parametrize("backplane", ["redis"])
@pytest.mark.parametrize("deleted", ["log:kept:1", "rooms"])
async def test_a_room_goes_on_after_some_of_it_is_deleted_by_hand(connect, redis, deleted):
    worker = await connect()
    before = await worker.publish("kept:1", "a")
    await worker.publish("kept:1", "b")
    redis.run("DEL", f"framework:1:{deleted}")
    assert (await worker.backplane.history("kept:1", before, 10)).start != before
    await worker.publish("kept:1", "c")
    assert await worker.history("kept:1") == ["c"] and Interrupted() not in worker.pushes


# A worker that is cut off from Redis


async def remove_while_cut_off(connect, redis, members, meanwhile=()):
    """Returns the pushes from the interruption to the next snapshot."""
    away = await connect()
    await away.subscribe("lobby")
    await away.backplane.remove("lobby", "heard")
    away.pushes.clear()
    redis.run("ACL", "SETUSER", "default", "-script|load")  # so that it cannot start another session
    redis.run("CLIENT", "KILL", "TYPE", "pubsub")
    if meanwhile:
        redis.run(*meanwhile)
    script = pytest.importorskip("framework.rooms.backplanes.redis.script").source(0, False)
    for member in members:
        redis.run("EVAL", script, 0, "remove", "other", member, "")
    redis.run("ACL", "SETUSER", "default", "+script|load")
    await until(lambda: away.pushes and isinstance(away.pushes[-1], Snapshot))
    return away.pushes[:-1]


@pytest.mark.parametrize("backplane", ["redis"])
@pytest.mark.parametrize("members", [[], ["ann", "bob"]])
async def test_missed_removals_come_before_any_snapshot(connect, redis, members):
    pushes = await remove_while_cut_off(connect, redis, members)
    assert pushes == [Interrupted(), *(Removal("other", member) for member in members)]


@pytest.mark.parametrize("backplane", ["redis"])
async def test_a_worker_is_told_that_removals_may_have_been_lost_with_the_data(connect, redis):
    pushes = await remove_while_cut_off(connect, redis, ["ann", "bob"], meanwhile=["FLUSHALL"])
    assert pushes == [Interrupted(), RemovalsLost()]


@pytest.mark.parametrize("backplane", ["redis"])
async def test_a_worker_is_told_if_it_missed_more_removals_than_are_listed(connect, redis, monkeypatch):
    monkeypatch.setattr("framework.rooms.backplanes.redis.script.MAX_REMOVALS", 2)
    assert await remove_while_cut_off(connect, redis, "abc") == [Interrupted(), RemovalsLost()]


@pytest.mark.parametrize("backplane", ["redis"])
@pytest.mark.parametrize("program", ["redis-server", "valkey-server"])
async def test_a_worker_that_starts_while_redis_is_full_misses_no_removal(connect, start_redis, program):
    """Some versions refuse SUBSCRIBE when they are full."""
    redis = start_redis(program=program)
    caller = await connect(url=redis.url)
    redis.run("CONFIG", "SET", "maxmemory", 1)
    late = await connect(url=redis.url)
    late.backplane.subscribe("lobby", RoomOptions(), 0)
    await caller.backplane.remove("lobby", "ann")
    redis.run("CONFIG", "SET", "maxmemory", 0)
    await until(lambda: Removal("lobby", "ann") in late.pushes and Snapshot in map(type, late.pushes))
