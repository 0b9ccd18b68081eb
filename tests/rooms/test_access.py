"""Plain sockets when access is taken away or something is missed, and the pauses of a membership."""

import asyncio
import random
import threading
from collections import deque
from types import SimpleNamespace

import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from framework import App, BackplaneUnavailable, RoomEnded, RoomOptions, WebSocket
from framework.rooms import access
from framework.rooms.backplane import TEXT, Cursor, Messages, Page, Refresh, Snapshot
from framework.rooms.loop_rooms import LoopRooms
from framework.rooms.membership import PeerMembership
from framework.rooms.options import RoomRules
from framework.rooms.presence import Announcer
from framework.testing import TestClient
from tests.rooms.conftest import Member
from tests.support.waiting import wait_for


def test_remove_reaches_a_handler_between_its_check_and_its_join(serve, stack):
    app, checked = App(), threading.Event()

    @app.websocket("/")
    async def member(ws: WebSocket):
        await app.room("a").remove("7")  # as another worker might, just after this handler's check
        await app.room("a").join(ws, member=7, envelope=True)
        await app.room("a").publish("secret")
        await ws.send_json({"type": "members", "data": await app.room("a").members()})
        await app.room("a").join(ws, member=7, envelope=True)  # a later decision of the handler's own
        checked.set()
        await ws.wait_closed()

    eve = Member(stack.enter_context(connect(serve(app).url.replace("http", "ws"))))
    assert [eve.next() for _ in range(3)] == [("leave", 7), ("members", []), ("join", 7)]
    assert checked.wait(10)


def test_remove_reaches_a_handler_that_checks_a_message_of_an_open_socket(serve, stack):
    app = App()

    @app.websocket("/")
    async def member(ws: WebSocket):
        await app.room("earlier").remove("ann")  # before the message that asks for it, so it bars nothing
        async for name in ws:
            if name == "during":
                await app.room(name).remove("ann")
            await app.room(name).join(ws, member="ann", envelope=True)
            await ws.send_json({"type": "members", "data": await app.room(name).members()})

    ann = Member(stack.enter_context(connect(serve(app).url.replace("http", "ws"))))
    for name, members in ("earlier", ["ann"]), ("during", []):
        ann.ws.send(name)
        assert ann.until("members")["data"] == members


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

        def start_check():
            self.checks.add(task := asyncio.create_task(self.check(member)))
            task.add_done_callback(lambda _: task.result() or self.checks.discard(task))

        class Listening(PeerMembership):
            def check_again(self):
                start_check()

            def _send(self, event):
                member.heard.append(event.position.number)

        member.membership = Listening(self.rooms, "r", RoomOptions(), member.heard.append, None, None, "")
        self.members.append(member)
        start_check()

    async def check(self, member):
        membership = member.membership
        await self.dawdle()
        await membership.begin_check()
        member.first = membership.checked_at.number if member.first is None else member.first
        is_allowed = member.revoked_at is None
        await self.dawdle()
        if not is_allowed:
            return membership.leave()
        await membership.admit(None, "")
        await self.dawdle()
        return membership.resume()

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
            self.rooms.interrupted()
            self.count += 1
            self.pushes.append(
                Messages("r", Cursor("e", self.count - 1), [(TEXT, b"", "")])
            )  # which overtakes the snapshot
            self.send_snapshot()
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
    for seed in range(40):
        room = asyncio.run(simulate(seed))
        assert not room.checks, seed
        for member in room.members:
            assert member.heard == list(range(member.first + 1, member.first + 1 + len(member.heard))), seed
            if member.revoked_at is None:
                assert member.first + len(member.heard) == room.count, seed
            else:
                revoked += 1
                assert max(member.heard, default=0) <= member.revoked_at, seed
                assert not member.membership.is_active, seed
    assert revoked > 40
