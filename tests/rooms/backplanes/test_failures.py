"""Deploys, dead workers and a lost Redis, on real processes."""

import asyncio
import json
import os
import random
import signal
import time
from contextlib import suppress

import httpx
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException

from tests.rooms.chat_app import app
from tests.support.waiting import until, wait_for


class ResumingClient:
    def __init__(self, url, name):
        self.url, self.cursor = f"{url.replace('http', 'ws')}/rooms/kept:1?member={name}", "now"
        self.received, self.pids, self.leaves = [], [], 0

    async def run(self):
        while True:
            with suppress(OSError, WebSocketException):
                async with connect(f"{self.url}&since={self.cursor}", compression=None) as ws:
                    await ws.send("/worker")
                    async for event in (json.loads(text) async for text in ws):
                        self.cursor = event.get("cursor", self.cursor)
                        self.leaves += event["type"] == "leave"
                        if event["type"] in ("message", "gap"):
                            self.received.append(event["data"])
                        elif event["type"] == "worker":
                            self.pids.append(int(event["data"].partition("/")[0]))
            await asyncio.sleep(random.uniform(0.05, 0.25))  # back off, and so miss some messages


async def reload_and_kill(cluster):
    clients = [ResumingClient(cluster.urls[index % len(cluster.urls)], index) for index in range(8)]
    sent = []

    async def publish_until(condition):
        while not condition():
            sent.append(number := len(sent))
            (await http.post(f"{cluster.urls[-1]}/rooms/kept:1", json=[number])).raise_for_status()
            await asyncio.sleep(0.03)
        await until(lambda: all(client.received[-1:] == sent[-1:] for client in clients))
        assert [client.received for client in clients] == [sent] * len(clients)

    http = httpx.AsyncClient(headers={"connection": "close"}, timeout=30, verify=False)
    async with http, asyncio.TaskGroup() as group:
        tasks = [group.create_task(client.run()) for client in clients]
        await until(lambda: all(client.pids and client.cursor != "now" for client in clients))
        old = {client.pids[-1] for client in clients}
        for server in cluster.servers:
            server.signal(signal.SIGHUP)
        await publish_until(lambda: all(client.pids[-1] not in old for client in clients))
        assert [client.leaves for client in clients] == [0] * len(clients)

        os.kill(victim := clients[0].pids[-1], signal.SIGKILL)
        await until(lambda: "killed by signal 9" in cluster.servers[0].output)
        least = len(sent) + 3
        await publish_until(lambda: len(sent) >= least and all(each.pids[-1] != victim for each in clients))
        for task in tasks:
            task.cancel()


def test_resuming_clients_miss_nothing_in_a_reload_or_a_kill_and_nobody_leaves_in_the_reload(
    start_processes, backplane
):
    asyncio.run(reload_and_kill(start_processes(backplane)))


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
    cluster.publish_bulk("kept:1", 250, 100_000)  # more than the hub will queue for one worker
    os.kill(stopped, signal.SIGCONT)
    for member in members:
        assert [int(each.split()[0]) for each in member.messages(250)] == list(range(250))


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
def test_a_wrong_backplane_stops_the_start(cli, redis, url):
    redis.close()
    server = cli("run", "tests.rooms.chat_app:app", "--port", 0, "--backplane", url.format(port=redis.port))
    assert server.wait() == 1
    assert server.output.startswith("Error: --backplane: ") and server.output.count("\n") == 1
