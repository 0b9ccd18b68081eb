"""Deploys, dead workers and a lost Redis, on real processes."""

import asyncio
import json
import os
import random
import signal

import httpx
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException

from tests.rooms.chat_app import app
from tests.support.waiting import wait_for

CLIENTS, MESSAGES = 100, 600


def pid_of(worker):
    return int(worker.partition("/")[0])


class ResumingClient:
    def __init__(self, url):
        self.url, self.cursor = url.replace("http", "ws"), "now"
        self.received, self.drops = [], 0

    async def run(self):
        while len(self.received) < MESSAGES:
            try:
                async with connect(f"{self.url}/rooms/kept:1?since={self.cursor}", compression=None) as ws:
                    while len(self.received) < MESSAGES:
                        event = json.loads(await ws.recv())
                        self.cursor = event["cursor"]
                        if event["type"] != "join":
                            self.received.append(event["data"])
            except (OSError, WebSocketException):
                self.drops += 1
                await asyncio.sleep(random.uniform(0, 0.25))  # back off, and so miss some messages


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


async def publish_through(cluster, disturb):
    """Publishes numbered messages: some before the disturbance, most during it, and some after."""
    clients = [ResumingClient(cluster.urls[index % len(cluster.urls)]) for index in range(CLIENTS)]

    async def publish(start, stop):
        for first in range(start, stop, 3):
            reply = await http.post(f"{cluster.urls[-1]}/rooms/kept:1", json=[first, first + 1, first + 2])
            reply.raise_for_status()

    async with asyncio.TaskGroup() as group, httpx.AsyncClient(headers={"connection": "close"}) as http:
        for client in clients:
            group.create_task(client.run())
        await until(lambda: all(client.cursor != "now" for client in clients))
        await publish(0, 60)
        expected = await asyncio.to_thread(disturb)
        await until(lambda: any(client.drops for client in clients))
        await publish(60, 540)
        await until(lambda: sum(client.drops for client in clients) >= expected)
        await publish(540, MESSAGES)
    return [client.received for client in clients]


def test_resuming_clients_get_everything_once_and_in_order_across_a_reload(start_processes, backplane):
    cluster = start_processes(backplane)

    def reload():
        for server in cluster.servers:
            server.signal(signal.SIGHUP)
        return CLIENTS

    assert asyncio.run(publish_through(cluster, reload)) == [list(range(MESSAGES))] * CLIENTS


def test_resuming_clients_get_everything_once_and_in_order_across_a_killed_worker(start_processes, backplane):
    cluster = start_processes(backplane)
    victim = pid_of(cluster.join("lobby").worker())

    def kill():
        os.kill(victim, signal.SIGKILL)
        cluster.servers[0].expect("killed by signal 9")
        return CLIENTS // 3

    assert asyncio.run(publish_through(cluster, kill)) == [list(range(MESSAGES))] * CLIENTS


def kill_host_or_worker(cluster, member):
    """With Redis the boss goes too, so that only expiry can tell the others."""
    victim = pid_of(member.worker())
    if len(cluster.servers) > 1:
        victim = -os.getpgid(victim)
    os.kill(victim, signal.SIGKILL)


def test_presence_and_the_singleton_recover_when_their_holder_dies(start_processes, backplane):
    cluster = start_processes(backplane)
    members = {name: cluster.join("ticks", member=name) for name in ("ann", "bob")}
    holder = members["ann"].until("message")["data"]
    [doomed] = [name for name, member in members.items() if member.worker() == holder]
    kill_host_or_worker(cluster, members.pop(doomed))
    [survivor] = members.values()
    assert survivor.until("leave")["data"] == doomed
    while survivor.until("message")["data"] == holder:
        pass
    assert len(set(survivor.messages(5)) - {holder}) == 1


def test_nobody_is_seen_to_leave_in_a_reload(start_processes, backplane):
    cluster = start_processes(backplane)
    ann = cluster.join("lobby", member="ann")
    cluster.servers[0].signal(signal.SIGHUP)
    assert [json.loads(each)["type"] for each in read_until_closed(ann.ws)] == ["join"]
    watcher = cluster.join("lobby")
    assert cluster.members("lobby") == ["ann"]
    cluster.join("lobby", member="ann").ws.send("back")
    assert watcher.next() == ("message", "back")


def read_until_closed(ws):
    with pytest.raises(WebSocketException, match="1012"):
        while True:
            yield ws.recv(20)


def test_a_stopped_worker_does_not_stop_publishers_and_its_members_catch_up(start_processes):
    cluster = start_processes("hub", "--ws-max-backlog", 100_000_000)
    members = [cluster.join("kept:1") for _ in range(2)]
    stopped = pid_of(members[0].worker())
    os.kill(stopped, signal.SIGSTOP)
    cluster.publish_bulk("kept:1", 250, 100_000)  # more than the hub will queue for one worker
    os.kill(stopped, signal.SIGCONT)
    for member in members:
        assert [int(each.split()[0]) for each in member.messages(250)] == list(range(250))


# Redis


def test_while_redis_is_down_publishing_fails_and_afterwards_there_is_a_gap(start_cluster, redis):
    cluster = start_cluster("redis")
    ann, bob = cluster.join("kept:1", member="ann"), cluster.join("kept:1")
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
    assert cluster.members("kept:1") == ["ann"]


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
    for _ in range(20):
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
    assert [member.next() for _ in range(3)] == [("gap", None), ("message", "new"), ("message", "newer")]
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
        assert client.get("framework:1:size") == b"0"


def test_history_stored_in_layout_1_is_readable(start_cluster, redis):
    with redis.client() as client:
        run = client.info("server")["run_id"]
        client.hset("framework:1:room:kept:1", mapping={"epoch": "abc123", "number": 7, "run": run})
        client.rpush("framework:1:log:kept:1", "99999999999999 tsixth", '99999999999999 j{"n":7}')
    member = start_cluster("redis").join("kept:1", since="1.abc123.5")
    assert member.messages(2) == ["sixth", {"n": 7}]


@pytest.mark.parametrize("url", ["redis://127.0.0.1:{port}", "localhost:{port}"])
def test_a_wrong_backplane_stops_the_start(cli, redis, url):
    redis.close()
    server = cli("run", "tests.rooms.chat_app:app", "--port", 0, "--backplane", url.format(port=redis.port))
    assert server.wait() == 1
    assert server.output.startswith("Error: --backplane: ") and server.output.count("\n") == 1
