"""What version 0.1 stored in Redis opens whole, and servers of the two versions keep each other out."""

import asyncio
import time

import pytest

from framework import App, BackplaneUnavailable, Publisher, RoomEnded
from framework.rooms.backplane import Cursor

pytestmark = pytest.mark.parametrize("backplane", ["redis"])

KEY_DIGEST = bytes.fromhex("d39cb26444efba00fc77b27de13c46d8")  # of the key "k" in the room "kept:1"
INBOX, LETTER = "$gateway:/live ann", b'{"version":1,"data":{"hi":1}}'
ROOMS = {
    "kept:1": ("39e9014c7cf6", [b"ttext", b"b\x00\xff", b'j{"n":1}']),
    "kept:2": ("c982a27ebb8e", [b"tlast"]),
    INBOX: ("227a87781462", [b"j" + LETTER]),
}


@pytest.fixture
def stored(redis):
    """Keys as version 0.1 wrote them, but with the times and ids of this Redis. Each room is at number 7."""
    now, info = int(time.time() * 1000), redis.run("INFO")
    run, replid, expiry = info["run_id"], info["master_replid"], now + 200_000
    with redis.client() as client:
        lineage = {"lineage": replid, "era": "", "since": now, "replid": replid, "run": run}
        client.hset("framework:1:lineage", mapping=lineage)
        client.mset({"framework:1:run": run, "framework:1:size": 1298})
        for name, (epoch, messages) in ROOMS.items():
            client.hset(
                f"framework:1:room:{name}", mapping={"epoch": epoch, "number": 7, "run": run, "era": ""}
            )
            client.rpush(f"framework:1:log:{name}", *(b"%d %s" % (expiry, each) for each in messages))
            client.zadd("framework:1:published", {name: now * 1000})
            client.zadd("framework:1:due", {name: expiry})
        client.hset("framework:1:room:kept:1", mapping={"old_epoch": "39e901", "old_number": 6, "past": ""})
        client.hset("framework:1:room:kept:2", mapping={"ended_until": expiry, "kept_until": expiry})
        client.hset("framework:1:keys", KEY_DIGEST, "39e9014c7cf6 7")
        client.zadd("framework:1:keys_due", {KEY_DIGEST: expiry})
        client.zadd("framework:1:policies", {'{"history_size":1000,"patterns":{}}': expiry})
        client.zadd("framework:1:workers", {"0123456789abcdef": now - 1})  # it was killed


async def test_history_cursors_keys_endings_and_inboxes_carry_over(stored, connect):
    worker = await connect()
    for name, (epoch, messages) in ROOMS.items():
        page = await worker.backplane.history(name, start := Cursor(epoch, 7 - len(messages)), 10)
        assert (page.start, [kind.encode() + data for kind, data, _ in page.messages]) == (start, messages)
    assert await worker.history("kept:1", Cursor("39e901", 6)) == ['{"n":1}']  # from before a failover
    assert await worker.publish("kept:1", key="k") == Cursor("39e9014c7cf6", 7)
    assert await worker.publish("kept:1") == Cursor("39e9014c7cf6", 8)
    assert await worker.backplane.cursor_at(INBOX, time.monotonic() + 1) == Cursor("227a87781462", 7)
    with pytest.raises(RoomEnded):
        await worker.publish("kept:2")


@pytest.mark.parametrize(("number", "expected"), [(5, ["gap", "message"]), (7, ["message"])])
def test_an_old_cursor_opens_no_private_history_and_is_a_gap_if_it_is_behind(
    stored, redis, backplane, number, expected
):
    async def resume():
        app = App()
        app.gateway("/live").room("kept:{number}")(handler)
        room = app.room("kept:1")
        async with app.connect_rooms(redis.url), room.subscribe(f"1.39e9014c7cf6.{number}", user=7) as events:
            await room.publish("new")
            return [await anext(events) for _ in expected]

    async def handler(number: int): ...

    events = asyncio.run(resume())
    assert ([event.type for event in events], events[-1].data) == (expected, "new")


async def test_a_large_history_is_converted_in_steps_and_counts_against_the_size(stored, connect, redis):
    with redis.client() as client:
        for name in "kept:1", "kept:2":
            client.lpush(f"framework:1:log:{name}", *[b"99999999999999 t" + b"x" * 2_500_000] * 2)
    worker = await connect(history_size=100_000)
    await worker.publish("kept:3")
    assert [await worker.history(name) for name in ("kept:2", INBOX)] == [["last"], [LETTER.decode()]]
    assert redis.run("LLEN", "framework:1:log:kept:1") == 3


def test_a_server_or_a_job_refuses_to_run_beside_an_old_server(stored, redis, cli, backplane):
    redis.run("ZADD", "framework:1:workers", time.time() * 1000 + 60_000, "fedcba9876543210")
    before = redis.run("INFO")["rdb_changes_since_last_save"]
    server = cli("run", "tests.rooms.chat_app:app", "--port", 0, "--backplane", redis.url)
    assert server.wait() == 1 and "Servers of version 0.1 are using it" in server.output
    with Publisher(redis.url) as publisher, pytest.raises(BackplaneUnavailable, match="Stop them all"):
        publisher.publish("kept:1", "refused")
    assert redis.run("INFO")["rdb_changes_since_last_save"] == before


def test_the_old_script_fails_after_the_upgrade_and_a_later_layout_is_refused(stored, redis, backplane):
    with Publisher(redis.url) as publisher:
        assert publisher.publish("kept:1", "converted") == "1.39e9014c7cf6.8"
        with pytest.raises(pytest.importorskip("redis").ResponseError, match="WRONGTYPE"):
            redis.run("HMGET", "framework:1:lineage", "replid")  # how its hello and its publish begin
        redis.run("SET", "framework:1:layout", 3)
        with pytest.raises(BackplaneUnavailable, match="A later version"):
            publisher.publish("kept:1", "refused")
