"""Dead workers and a lost Redis, on real processes. `tests/rooms/model.py` mixes them with reloads."""

import asyncio
import os
import signal
import time

import pytest
from websockets.exceptions import WebSocketException

from tests.rooms.chat_app import app
from tests.support.programs import free_port
from tests.support.waiting import wait_for


def kill_host(pid, redis):
    """The boss goes too, so that only expiry can tell the others. The wait for that is cut short."""
    [worker] = redis.run("HVALS", "framework:1:leases")
    os.killpg(os.getpgid(pid), signal.SIGKILL)
    assert redis.run("ZSCORE", "framework:1:workers", worker) / 1000 <= time.time() + 6
    redis.run("ZADD", "framework:1:workers", "XX", 1, worker)


def test_presence_and_the_singleton_recover_when_their_holder_dies(start_processes, backplane, request):
    cluster = start_processes(backplane)
    members = {name: cluster.join("ticks", member=name) for name in ("ann", "bob")}
    holder = members["ann"].until("message")["data"]
    [doomed] = [name for name, member in members.items() if member.worker() == holder]
    if backplane == "redis":
        kill_host(members.pop(doomed).pid(), request.getfixturevalue("redis"))
    else:
        os.kill(members.pop(doomed).pid(), signal.SIGKILL)
    [survivor] = members.values()
    assert survivor.until("leave")["data"] == doomed
    while survivor.until("message")["data"] == holder:
        pass
    assert len(set(survivor.messages(5)) - {holder}) == 1


def test_a_stopped_worker_does_not_stop_publishers_and_its_members_catch_up(start_processes):
    cluster = start_processes("hub", "--ws-max-backlog", 100_000_000)
    publisher, members = cluster.http_pid(), [cluster.join("kept:1") for _ in range(2)]
    stopped = members[0].pid()
    assert stopped != publisher
    os.kill(stopped, signal.SIGSTOP)
    cluster.publish_bulk("kept:1", 200, 100_000)  # more than the hub will queue for one worker
    os.kill(stopped, signal.SIGCONT)
    for member in members:
        assert [int(each.split()[0]) for each in member.messages(200)] == list(range(200))


# Redis


def test_while_redis_is_down_publishing_fails_and_afterwards_there_is_a_gap(start_cluster, redis):
    cluster = start_cluster("redis")
    ann, bob = cluster.join("kept:1"), cluster.join("kept:1")
    cluster.publish("kept:1", "before")
    for member in (ann, bob):
        member.until("message")
    redis.close()
    ann.ws.send("lost")
    assert ann.next() == ("unavailable", None)
    assert cluster.http.post("/rooms/kept:1", json=["lost"]).status_code == 503
    with pytest.raises(WebSocketException, match="503"):
        cluster.join("kept:2")

    redis.start()
    for member in (ann, bob):
        member.until("gap")
    ann.ws.send("after")
    assert ann.until("message")["data"] == bob.until("message")["data"] == "after"


def test_members_catch_up_on_what_was_published_while_their_worker_was_cut_off(start_cluster, redis):
    cluster = start_cluster("redis")
    members = [cluster.join("kept:1") for _ in range(2)]
    with redis.client() as client:
        client.client_kill_filter(_type="pubsub")
    asyncio.run(publish_from_a_script(redis.url, "kept:1", range(20)))
    assert [member.messages(20) for member in members] == [list(range(20))] * 2


async def publish_from_a_script(url, room, values):
    async with app.connect_rooms(url):
        return [await app.room(room).publish(value) for value in values]


def test_leaving_just_as_a_heartbeat_is_due_is_clean(redis, monkeypatch, caplog):
    monkeypatch.setattr("framework.rooms.backplanes.redis.session.HEARTBEAT", 0)
    for _ in range(10):
        asyncio.run(asyncio.wait_for(publish_from_a_script(redis.url, "lobby", ["hello"]), 20))
    assert "Lost Redis" not in caplog.text


def test_a_redis_restored_from_an_old_snapshot_gives_a_gap_and_no_repeats(start_cluster, redis):
    cluster = start_cluster("redis")
    member = cluster.join("kept:1")
    cluster.publish("kept:1", "saved")
    with redis.client() as client:
        client.save()
    cluster.publish("kept:1", "unsaved")
    assert member.messages(2) == ["saved", "unsaved"]
    redis.close()
    redis.start()
    asyncio.run(publish_from_a_script(redis.url, "kept:1", ["new", "newer"]))
    assert member.next() == ("gap", None)
    assert [member.until("message")["data"] for _ in range(2)] == ["new", "newer"]
    del cluster.urls[1:]  # the other server may not be back yet
    assert cluster.join("kept:1", since="start").until("message")["data"] == "saved"


def test_a_full_redis_refuses_only_messages(start_cluster, redis, caplog):
    cluster = start_cluster("redis")
    del cluster.urls[1:]  # some versions would refuse the other server its first subscription
    ann = cluster.join("kept:1")
    cluster.publish("brief:1", "expires")
    with redis.client() as client:
        client.config_set("maxmemory", 1)
        ann.ws.send("refused")
        assert ann.next() == ("unavailable", None)
        cluster.join("kept:1", member="bob")
        assert ann.next() == ("join", "bob")
        wait_for(lambda: not client.exists("framework:1:log:brief:1"))
        client.config_set("maxmemory", 0)
    ann.ws.send("taken")
    assert ann.next() == ("message", "taken")
    assert "maxmemory" in caplog.text and "Lost Redis" not in caplog.text


def test_a_flushed_redis_gives_a_gap(start_cluster, redis):
    cluster = start_cluster("redis")
    member = cluster.join("lobby")
    with redis.client() as client:
        client.flushall()
    assert member.next() == ("gap", None)


def test_rooms_that_nobody_uses_leave_no_keys(start_cluster, redis):
    cluster = start_cluster("redis")
    for number in range(5):
        cluster.join(f"room-{number}", member="ann").ws.close()
        cluster.publish(f"nobody-{number}", "hello")
        cluster.publish(f"brief:{number}", "hello")
    with redis.client() as client:
        wait_for(lambda: not client.keys("*[0-9]:*[-:][0-9]"))
        wait_for(lambda: not client.hscan("framework:1:rooms", match="*[-:][0-9]", count=1000)[1])
        assert not client.keys("*sizes*")


@pytest.mark.parametrize("url", ["redis://127.0.0.1:{port}", "localhost:{port}"])
def test_a_wrong_backplane_stops_the_start(cli, url):
    pytest.importorskip("redis")
    server = cli("run", "tests.rooms.chat_app:app", "--port", 0, "--backplane", url.format(port=free_port()))
    assert server.wait() == 1
    assert server.output.startswith("Error: --backplane: ") and server.output.count("\n") == 1
