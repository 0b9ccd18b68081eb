"""Plain sockets when access is taken away or something is missed, and the pauses of a membership."""

import asyncio
import random
from collections import deque
from types import SimpleNamespace

import httpx
import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from framework import App, BackplaneUnavailable, HTTPException, RoomEnded, RoomOptions, WebSocket
from framework.gateway import wire
from framework.gateway.subscriptions import Subscription, Subscriptions
from framework.rooms import access
from framework.rooms.backplane import TEXT, Cursor, Interrupted, Messages, Page, Refresh, Snapshot
from framework.rooms.loop_rooms import LoopRooms
from framework.rooms.options import RoomRules
from framework.rooms.presence import Announcer
from framework.testing import TestClient
from tests.rooms.conftest import Member
from tests.support.waiting import wait_for


def assert_sent_away(member):
    with pytest.raises(ConnectionClosedError, match=r"1013.*checked again"):
        while True:
            assert member.next() != ("message", "secret")


@pytest.mark.parametrize("messages", [0, 2])
def test_a_removal_between_a_handlers_check_and_its_join_has_the_client_connect_again(serve, stack, messages):
    app, banned = App(), ["7"]

    @app.websocket("/")
    async def member(ws: WebSocket):
        if is_banned := bool(banned):
            await app.room("a").remove(banned.pop())  # as another worker might, after this handler's check
        for _ in range(messages * is_banned):
            await ws.receive()
        await app.room("a").join(ws, member=7, envelope=True)
        await app.room("a").publish("secret" if is_banned else "welcome")
        await ws.wait_closed()

    url = serve(app).url.replace("http", "ws")
    eve = Member(stack.enter_context(connect(url)))
    for _ in range(messages):
        eve.ws.send("stall")
    assert_sent_away(eve)
    assert Member(stack.enter_context(connect(url))).until("message")["data"] == "welcome"


def test_a_socket_that_a_removal_has_taken_out_may_be_joined_again():
    app = App()

    @app.websocket("/")
    async def member(ws: WebSocket):
        for _ in range(2):
            await app.room("a").join(ws, member="ann")
            await app.room("a").publish("heard")
            await app.room("a").remove("ann")
            await app.room("a").publish("secret")
        await ws.send("done")

    with TestClient(app) as client, client.websocket_connect("/") as ws:
        assert [ws.receive() for _ in range(3)] == ["heard", "heard", "done"]


def test_a_removal_that_redis_has_lost_still_keeps_a_member_out(start_cluster, redis):
    cluster = start_cluster("redis")
    eve, anonymous = cluster.join("kept:1", member="eve"), cluster.join("kept:1")
    with cluster.http.stream("GET", "/rooms/kept:1/events?user=eve") as response:
        assert "event: join" in (lines := response.iter_lines())
        redis.close()  # with a removal that no worker has heard of
        redis.start()
        wait_for(lambda: isinstance(cluster.call("publish", "kept:1", "secret", key="once"), str))
        with pytest.raises(httpx.RemoteProtocolError):
            assert "data: secret" not in lines
    assert_sent_away(eve)
    assert anonymous.until("message")["data"] == "secret"


def test_a_join_that_may_have_missed_a_removal_is_refused_for_now(monkeypatch):
    monkeypatch.setattr(access, "_MAX_REMOVALS", 2)
    removals, began = access.RecentRemovals(), access.time.monotonic()
    removals.add("a", "1")
    assert removals.include("a", [None, "1"], began)
    assert not removals.include("b", ["1"], began)
    for member in "23":
        removals.add("a", member)
    with pytest.raises(BackplaneUnavailable):
        removals.include("a", ["1"], began)
    assert not removals.include("a", ["1"], access.time.monotonic())


def test_a_socket_without_envelopes_that_misses_messages_is_closed(start_cluster):
    cluster = start_cluster("hub")
    cursors = cluster.publish("short:1", *range(5))
    with pytest.raises(ConnectionClosedError, match=r"1013.*messages were missed"):
        cluster.join("short:1", since=cursors[0], envelope=False).event()


def test_a_plain_socket_that_resumes_keeps_its_updated_meta(cluster):
    ann = cluster.join("kept:1", member="ann", meta="here", since="now")
    cursor = ann.event()["cursor"]
    ann.ws.send('/update "away"')
    ann.worker()
    wait_for(lambda: cluster.call("presence", "kept:1") == [["ann", "away"]])
    cluster.join("kept:1", member="ann", since="now").ws.close()  # another tab, which sets no meta
    ann.ws.close()
    wait_for(lambda: cluster.members("kept:1") == [])
    cluster.join("kept:1", member="ann", meta="here", since=cursor)
    wait_for(lambda: cluster.call("presence", "kept:1") == [["ann", "away"]])


def test_meta_that_is_updated_while_redis_is_out_of_reach_outlasts_a_reconnect(start_cluster, redis):
    cluster = start_cluster("redis")
    del cluster.urls[1:]
    ann = cluster.join("kept:1", member="ann", meta="here", since="now")
    cursor = ann.event()["cursor"]
    redis.run("ACL", "SETUSER", "default", "-script|load")  # so that no worker can start another session
    redis.run("CLIENT", "KILL", "TYPE", "pubsub")
    wait_for(lambda: cluster.call("refresh", "other"))  # which gives the refusal
    ann.ws.send('/update "away"')
    ann.worker()
    redis.run("ACL", "SETUSER", "default", "+script|load")
    while ann.until("update")["data"]["meta"] != "away":
        pass
    wait_for(lambda: redis.run("HLEN", "framework:1:values:kept:1"))
    ann.ws.close()
    wait_for(lambda: cluster.members("kept:1") == [])
    cluster.join("kept:1", member="ann", meta="here", since=cursor)
    wait_for(lambda: cluster.call("presence", "kept:1") == [["ann", "away"]])


def test_a_failure_of_publish_threadsafe_is_logged(caplog):
    app = App()
    with TestClient(app):
        asyncio.run(app.room("a").end())
        with pytest.raises(RoomEnded):
            app.room("a").publish_threadsafe("late").result()
    assert "publish_threadsafe to 'a' failed" in caplog.text


def test_only_a_members_latest_update_waits_for_a_crowd():
    class Recorder(list):
        def announce(self, announcements):
            self.extend((event.type, event.data) for event in announcements.events)

    async def flood():
        announcer = Announcer("a", lambda: [(each, Cursor("e", 0)) for each in crowd])
        for number in range(10_000):
            announcer.add([("update", '"ann"', str(number)), ("update", '"bob"', "0")])
        announcer.add([("leave", '"bob"', '"bob"'), ("join", '"bob"', '"bob"'), ("update", '"bob"', "1")])
        announcer.send_some()

    crowd = [Recorder() for _ in range(40)]
    asyncio.run(flood())
    assert crowd[0][2:] == [("update", 9999), ("leave", "bob"), ("join", "bob"), ("update", 1)]


class Simulation:
    """One room whose pushes are delayed or lost, and members whose checks take a random time.

    Message number n is secret from a member if a refresh revoked its access when the room stood before n.
    """

    available = True

    def __init__(self, rng):
        self.rng, self.pushes, self.count, self.refreshes = rng, deque(), 0, 0
        self.rooms = LoopRooms(self, RoomRules())
        self.members, self.checks = [], set()
        registry = SimpleNamespace(here=lambda: self.rooms, look_up=lambda _: (RoomOptions(), None))
        connection = SimpleNamespace(channel=SimpleNamespace(writable=True))
        protocol = SimpleNamespace(send=len, connection=connection)
        self.socket = Subscriptions(protocol, None, SimpleNamespace(app=SimpleNamespace(rooms=registry)))

    def subscribe(self, room, options, token):
        self.token = token
        self.send_snapshot()

    def unsubscribe(self, *_):
        pass

    def send_snapshot(self):
        self.pushes.append(Snapshot("r", self.token, Cursor("e", self.count), [], False, self.refreshes))

    async def history(self, room, after, count):
        await self.dawdle()
        return Page(after, [(TEXT, b"", "") for _ in range(after.number, self.count)][:3])

    async def dawdle(self):
        for _ in range(self.rng.randrange(8)):
            await asyncio.sleep(0)

    def add_member(self):
        member = SimpleNamespace(heard=[], revoked_at=None, first=None)

        class Listening(Subscription):
            def _send(self, event):
                member.heard.append(event.position.number)

        async def check(subscription):
            self.checks.add(task := asyncio.current_task())
            await self.dawdle()
            try:
                subscription.resume(await subscription.check(handler))
            except HTTPException:
                subscription.feed.remove(subscription)
            self.checks.discard(task)

        async def handler(room):
            member.first = member.first or member.subscription.feed.position
            is_allowed = member.revoked_at is None
            await self.dawdle()
            if is_allowed:
                await member.subscription.join(None, "")
                await self.dawdle()
            return b"null"

        peer = type("Peer", (), {"id": None})
        member.subscription = Listening(self.socket, peer, wire.Subscribe(1, "r"), check)
        member.task = asyncio.create_task(check(member.subscription))
        self.members.append(member)

    def step(self):
        action = self.rng.random()
        if action < 0.3:
            self.count += 1
            self.pushes.append(Messages("r", Cursor("e", self.count - 1), [(TEXT, b"", "")]))
        elif action < 0.4:
            victim = self.rng.choice(self.members)
            if victim is not self.members[0] and victim.revoked_at is None and self.rng.random() < 0.3:
                victim.revoked_at = self.count
            self.refreshes += 1
            self.pushes.append(Refresh("r", self.refreshes))
        elif action < 0.42:
            self.pushes.clear()
            self.rooms.receive(Interrupted())
            self.count += 1
            self.pushes.append(Messages("r", Cursor("e", self.count - 1), [(TEXT, b"", "")]))
            self.send_snapshot()  # which that message has overtaken
        elif action < 0.45:
            self.add_member()
        elif self.pushes:
            self.rooms.receive(self.pushes.popleft())


async def simulate(seed):
    room = Simulation(random.Random(seed))
    room.add_member()
    for _ in range(400):
        room.step()
        await asyncio.sleep(0)
    async with asyncio.timeout(20):
        while room.pushes or len(asyncio.all_tasks()) > 1:
            if room.pushes:
                room.rooms.receive(room.pushes.popleft())
            room.rooms.feeds["r"]._wake()
            await asyncio.sleep(0)
    return room


def test_a_member_hears_every_message_until_a_refresh_revokes_its_access_and_none_after():
    revoked = 0
    for seed in range(15):
        room = asyncio.run(simulate(seed))
        assert not room.checks, seed
        for member in room.members:
            first = member.first.number
            assert member.heard == list(range(first + 1, first + 1 + len(member.heard))), seed
            if member.revoked_at is None:
                assert first + len(member.heard) == room.count, seed
            else:
                revoked += 1
                assert max(member.heard, default=0) <= member.revoked_at, seed
                assert member.subscription not in member.subscription.feed, seed
    assert revoked > 15
