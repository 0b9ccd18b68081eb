"""Who hears what in a gateway's rooms: refresh, removal, private history, `events=`, options and meta."""

import asyncio
import gc
import socket
import threading
import uuid
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import pytest

from benchmarks.refresh import race
from benchmarks.refresh_app import app as racing_app
from framework import App, HTTPException, Peer, Room, RoomOptions
from framework.client import Client
from framework.gateway.inbox import Inbox
from framework.gateway.protocol import GatewayProtocol
from framework.gateway.session import Session
from framework.gateway.subscriptions import Subscription
from framework.rooms import access
from framework.rooms.limits import id_json
from tests.gateway.peers import WirePeer
from tests.support.redis import RedisServer
from tests.support.relay import Relay
from tests.support.waiting import wait_for


@dataclass
class User:
    name: str


@dataclass
class Account(User):
    password: str


class Desk:
    """An app whose room handler checks `banned`, waits at `gate`, joins, and returns the user's state."""

    def __init__(self):
        self.banned, self.states, self.errors = set(), {}, []
        self.gate = threading.Event()
        self.gate.set()
        self.runs, self.running, self.most_running = Counter(), Counter(), Counter()
        self.app = app = App(allow_origins=["*"])
        live = app.gateway("/live")

        @live.connect
        async def connect(peer: Peer, user: Any = None):
            peer.identify(user)

        @live.room("desk:{id}")
        @live.room("open:{id}", history=100)
        @live.room("users", events=User, history=10)
        async def handler(peer: Peer, room: Room, member: Any = None, gated: bool = True):
            if self.errors:
                raise HTTPException(self.errors.pop())
            if (peer.id or member) in self.banned:
                raise HTTPException(403, "Banned.")
            await self._wait_at_gate(room.name, gated)
            await room.join(peer, member=member, meta=member and "here")
            return self.states.get(peer.id)

        @live.call
        async def do(room: str, method: str, arguments: list, options: dict):
            return await getattr(app.room(room), method)(*arguments, **options)

        @live.call
        async def sign_up(history: bool):
            await app.room("users").publish(Account("ann", "secret"), history=history)

        @live.call
        def sign_up_in_thread():
            app.room("users").publish_threadsafe({"name": "ann", "password": "secret"}).result()

        @live.call
        async def set_meta(peer: Peer, meta: Any):
            await peer.room("desk:1").update(peer, meta)

        @live.call(concurrent=True, rate=(2, 60))
        async def limited(peer: Peer):
            return peer.room("desk:1").name

        @live.call(concurrent=True)
        async def report():
            await self._wait_at_gate("report", gated=True)
            return "x" * 200_000

    async def _wait_at_gate(self, name, gated):
        self.runs[name] += 1
        self.running[name] += 1
        self.most_running |= self.running + Counter(all=self.running.total())
        while gated and not self.gate.is_set():
            await asyncio.sleep(0.002)
        self.running[name] -= 1


class Site:
    """Two workers. Peers connect to the first, and `do` acts from the second."""

    def __init__(self, stack, servers, desk):
        self._stack, self.servers, self.desk = stack, servers, desk
        self._admin = WirePeer(stack, servers[-1])

    def peer(self, user=None, **options):
        return WirePeer(self._stack, self.servers[0], user=user, **options)

    def do(self, method, *arguments, room="desk:1", **options):
        return self._admin.call("do", room=room, method=method, arguments=arguments, options=options)


@pytest.fixture
def desk():
    desk = Desk()
    yield desk
    desk.gate.set()


@pytest.fixture
def redis(stack, tmp_path):
    return stack.enter_context(closing(RedisServer(tmp_path)))


@pytest.fixture
def single(stack, serve, desk):
    return Site(stack, [serve(desk.app)], desk)


@pytest.fixture(params=["hub", "redis"])
def site(request, stack, serve, desk):
    if request.param == "hub":
        return Site(stack, [serve(desk.app, workers=2)], desk)
    url = request.getfixturevalue("redis").url
    return Site(stack, [serve(desk.app, backplane=url) for _ in range(2)], desk)


def assert_refused_before_any_message(peer):
    while "status" not in (message := peer.next()):
        assert message["type"] != "message"
    assert message["status"] == 403


# Refresh


def test_a_refresh_sends_changed_states_and_ends_refused_subscriptions_before_later_events(site, desk):
    ann, bob, eve = peers = [site.peer(name) for name in ("ann", "bob", "eve")]
    for peer in peers:
        peer.subscribe("desk:1")
    desk.states["ann"] = "new"
    desk.banned.add("eve")
    site.do("publish", "before")
    site.do("refresh")
    site.do("publish", "after")
    assert ann.take(3) == [("message", "before"), ("state", "new"), ("message", "after")]
    assert bob.take(2) == [("message", "before"), ("message", "after")]
    assert eve.take(2) == [("message", "before"), ("unsubscribed", 403)]
    eve.send_call("set_meta", meta=1)
    assert eve.take(1) == [("error", 403)]


def test_presence_and_unordered_messages_wait_for_the_handler_too(single, desk):
    ann, bob = single.peer("ann"), single.peer("bob")
    ann.subscribe("desk:1")
    desk.gate.clear()
    single.do("refresh")
    wait_for(desk.running.total)
    bob.subscribe("desk:1", args={"member": "bob", "gated": False})
    single.do("publish", "typing", history=False)
    desk.gate.set()
    updated = {"member": "bob", "meta": "here"}
    assert ann.take(3) == [("join", "bob"), ("update", updated), ("message", "typing")]


def test_a_refresh_during_a_run_holds_only_what_came_after_it(single, desk):
    eve = single.peer("eve")
    eve.subscribe("desk:1")
    desk.gate.clear()
    single.do("refresh")
    wait_for(desk.running.total)
    single.do("publish", "allowed")
    desk.banned.add("eve")
    single.do("refresh")
    single.do("publish", "secret")
    single.do("publish", "secret", history=False)
    desk.gate.set()
    assert eve.take(2) == [("message", "allowed"), ("unsubscribed", 403)]


def test_refreshes_are_merged_and_paced_and_hold_up_no_other_room(single, desk):
    crowd, other = [single.peer() for _ in range(2 * access.MAX_RECHECKS_PER_ROOM)], single.peer("ann")
    for peer in crowd:
        peer.subscribe("desk:1")
    other.subscribe("desk:2", args={"gated": False})
    desk.runs.clear()
    desk.gate.clear()
    single.do("refresh")
    wait_for(lambda: desk.running["desk:1"] == access.MAX_RECHECKS_PER_ROOM)
    for _ in range(10):
        single.do("refresh")
    desk.states |= {"ann": 1}
    single.do("refresh", room="desk:2")
    assert other.take(1) == [("state", 1)]

    single.do("publish", "last")
    desk.gate.set()
    assert [peer.take(1) for peer in crowd] == [[("message", "last")]] * len(crowd)
    assert desk.most_running["desk:1"] == access.MAX_RECHECKS_PER_ROOM
    assert desk.runs["desk:1"] == len(crowd) + access.MAX_RECHECKS_PER_ROOM  # those that had begun ran twice


async def test_a_client_takes_each_refreshed_state_in_order_with_its_events(single, desk):
    async with Client(f"{single.servers[0].url}/live", auth={"user": "ann"}) as live:
        events, seen = await live.subscribe("desk:1"), []
        for number in range(30):
            desk.states["ann"] = number
            for method, arguments in ("refresh", []), ("publish", [number]):
                await live.call(
                    "do", {"room": "desk:1", "method": method, "arguments": arguments, "options": {}}
                )
        while ("message", 29) not in seen or ("state", 29) not in seen:
            seen.append((await anext(events))[:2])
    assert [data for kind, data in seen if kind == "message"] == list(range(30))
    assert (states := [data for kind, data in seen if kind == "state"]) == sorted(set(states))


def test_what_is_published_between_a_handlers_read_and_its_join_is_not_lost(single, desk):
    ann = single.peer("ann")
    desk.gate.clear()
    ann.ask("subscribe", room="desk:1")
    wait_for(desk.running.total)
    single.do("publish", "meanwhile")
    desk.gate.set()
    assert ann.take(3) == [("result", None), ("state", None), ("message", "meanwhile")]


# Removal


@pytest.mark.parametrize(
    ("user", "member", "removed"),
    [(7, None, "7"), ("7", None, 7), (7, 7, "7"), ("ann", "Ann", "ann"), ("ann", "Ann", "Ann")],
)
def test_remove_matches_the_member_or_the_id_however_it_is_spelt(single, user, member, removed):
    peer, other = single.peer(user), single.peer("07")
    peer.subscribe("desk:1", args={"member": member})
    other.subscribe("desk:1")
    single.do("remove", removed)
    single.do("publish", "secret")
    assert_refused_before_any_message(peer)
    assert other.until("message")["data"] == "secret"


def test_an_id_that_is_no_json_counts_as_its_text():
    class ObjectId:
        __slots__ = ()

        def __str__(self):
            return "abc"

    assert id_json(ObjectId()) == id_json("abc")
    assert id_json(id := uuid.uuid4()) == id_json(str(id))


@pytest.mark.parametrize("revoke", [("remove", "eve"), ("remove", "Eve"), ("refresh",)])
def test_revoking_reaches_a_handler_between_its_check_and_its_join(site, desk, revoke):
    eve = site.peer("eve")
    desk.gate.clear()
    eve.ask("subscribe", room="desk:1", args={"member": "Eve"})
    wait_for(desk.running.total)
    desk.banned.add("eve")
    site.do(*revoke)
    desk.gate.set()
    site.do("publish", "secret")
    assert_refused_before_any_message(eve)
    wait_for(lambda: site.do("members") == [])


async def test_races_of_revoking_against_subscribing_leak_nothing(serve):
    outcomes = await race(serve(racing_app, workers=2).url, 60)
    assert outcomes["leaked"] == 0
    assert outcomes.total() == 60


@pytest.mark.parametrize("revoke", [("remove", "eve"), ("refresh",), "restart"])
async def test_a_worker_that_was_cut_off_from_redis_leaks_nothing(stack, serve, desk, redis, revoke):
    def scenario():
        urls = f"redis://127.0.0.1:{relay.port}", redis.url
        site = Site(stack, [serve(desk.app, backplane=url) for url in urls], desk)
        ann, eve = site.peer(), site.peer()  # identified peers would be sent to log in again by a restart
        eve.subscribe("desk:1", args={"member": "eve"})
        ann.subscribe("desk:1")
        relay.down = True
        loop.call_soon_threadsafe(relay.cut)
        wait_for(lambda: ann.call("do", room="a", method="members", arguments=[], options={}) == 503)
        desk.banned.add("eve")
        site.do(*("refresh",) if revoke == "restart" else revoke)
        if revoke == "restart":
            redis.close()
            redis.start()
        wait_for(lambda: site.do("publish", "secret", key="once") != 503)
        relay.down = False
        assert_refused_before_any_message(eve)
        assert ann.until("message")["data"] == "secret"

    async with Relay(redis.port) as relay:
        loop = asyncio.get_running_loop()
        await asyncio.to_thread(scenario)


def test_handlers_are_paced_after_redis_restarts(stack, serve, desk, redis):
    site = Site(stack, [serve(desk.app, backplane=redis.url)], desk)
    peer, count = site.peer(), access.MAX_RECHECKS + 20
    for index in range(count):
        peer.subscribe(f"desk:{index}")
    desk.gate.clear()
    redis.close()
    redis.start()
    assert peer.take(count) == [("gap", None)] * count
    wait_for(lambda: desk.running.total() >= access.MAX_RECHECKS)
    desk.gate.set()
    assert peer.take(count) == [("state", None)] * count
    assert desk.most_running["all"] == access.MAX_RECHECKS


def test_a_call_gets_503_while_its_rooms_handler_has_failed_for_now(single, desk):
    ann = single.peer("ann")
    for status in 503, 403:
        desk.errors.append(status)
        ann.ask("subscribe", room="desk:1")
        assert ann.call("set_meta", meta=1) == status


def test_a_rate_counts_per_user_and_an_unsubscribe_waits_for_the_calls_before_it(site):
    for expected in ("result", "desk:1"), ("result", "desk:1"), ("error", 429):
        ann = site.peer("ann")
        ann.subscribe("desk:1")
        ann.send_call("limited")
        ann.ask("unsubscribe", room="desk:1")
        assert ann.take(2) == [expected, ("result", None)]


# History


def test_history_that_was_not_asked_for_gives_nothing_from_before_the_first_admission(site):
    site.peer("old").subscribe("desk:1")
    cursor = [site.do("publish", f"secret {number}") for number in range(3)][0]  # noqa: RUF015
    epoch = cursor.rpartition(".")[0]
    sinces = ["start", "x", cursor, f"{epoch}.0", f"{epoch}.999", "1.abc.0", "desk:1=start"]
    peers = [site.peer(user and f"{user} {since}") for since in sinces for user in ("new", None)]
    for index, peer in enumerate(peers):
        peer.subscribe("desk:1", since=sinces[index // 2])
    site.do("publish", "public")
    assert {peer.until("message")["data"] for peer in peers} == {"public"}


@pytest.mark.parametrize("identity", [{"user": "ann"}, {"client": "a-secret-of-this-tab"}])
def test_such_history_still_serves_to_resume(site, identity):
    site.do("publish", "earlier")
    first = site.peer(**identity)
    cursor = first.subscribe("desk:1")["at"]
    first.ws.close()
    site.do("publish", "missed")
    for since in cursor, "start":
        again = site.peer(**identity)
        again.subscribe("desk:1", since=since)
        assert again.take(1 + (since == "start"))[-1] == ("message", "missed")


def test_a_removed_user_who_is_admitted_again_gets_nothing_from_between(single):
    eve = single.peer("eve")
    cursor = eve.subscribe("desk:1")["at"]
    single.do("remove", "eve")
    single.do("publish", "secret")
    eve.until("unsubscribed")
    eve.subscribe("desk:1", since=cursor)
    single.do("publish", "public")
    assert eve.take(3) == [("gap", None), ("state", None), ("message", "public")]


def test_setting_history_opens_it(single):
    single.do("publish", "earlier", room="open:1")
    (ann := single.peer("ann")).subscribe("open:1", since="start")
    assert ann.until("message")["data"] == "earlier"


# Options, events and meta


def test_each_option_comes_from_the_handler_or_the_app_or_the_gateways_default():
    app = App(rooms={"ticket:*": RoomOptions(leave_grace=5, ttl=60)})
    live = app.gateway("/live")

    @live.room("ticket:{id}", ttl=10, announce=False)
    @live.room("ticket:{id}:notes")
    @live.room("ticket:new", history=0)
    async def handler(): ...

    assert app.room("ticket:7").options == RoomOptions(history=1000, ttl=10, leave_grace=5, announce=False)
    assert app.room("ticket:7:notes").options == RoomOptions(history=1000, ttl=60, leave_grace=5)
    assert (
        app.room("ticket:new").options == app.room("ticket:7:x").options == RoomOptions(ttl=60, leave_grace=5)
    )
    assert app.room("ticket:7").options.private_history
    with pytest.raises(ValueError, match="ttl is a number of seconds"):
        live.room("a", ttl=None)


def test_events_limits_what_is_published_on_every_path(single):
    ann, author = single.peer("ann"), single.peer()
    ann.subscribe("users")
    author.call("sign_up", history=True)
    author.call("sign_up", history=False)
    author.call("sign_up_in_thread")
    assert ann.take(3) == [("message", {"name": "ann"})] * 3


def test_a_message_that_does_not_fit_events_is_refused(desk):
    with pytest.raises(TypeError, match="does not fit the events= of 'users'"):
        desk.app.room("users").prepare_publish({"password": "secret"})


@pytest.mark.parametrize(("site", "meta"), [("hub", None), ("redis", "away")], indirect=["site"])
def test_updated_meta_outlasts_a_reconnect_but_not_a_fresh_start(site, meta):
    def presence(client, **since):
        peer = site.peer("ann", client=client * 16)
        state = peer.subscribe("desk:1", args={"member": "ann"}, **since)
        return peer, state

    def leave(peer):
        peer.ws.close()
        wait_for(lambda: site.do("members") == [])

    peer, first = presence("a")
    peer.call("set_meta", meta=meta)
    for client, since, expected in [
        ("b", first["at"], "here"),
        ("a", first["at"], meta),
        ("a", "now", "here"),
    ]:
        leave(peer)
        peer, state = presence(client, since=since)
        assert state["presence"] == [["ann", expected]]


def test_large_answers_on_a_slow_link_do_not_get_a_socket_evicted_by_an_event(single):
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
    sock.connect(("127.0.0.1", int(single.servers[0].url.rpartition(":")[2])))
    ann = single.peer("ann", sock=sock)
    ann.subscribe("desk:1")
    single.desk.gate.clear()
    for _ in range(90):
        ann.send_call("report")
    wait_for(lambda: single.desk.running["report"] == 90)
    single.desk.gate.set()
    wait_for(lambda: single.desk.running["report"] == 0)
    single.do("publish", "tiny")
    assert Counter(kind for kind, _ in ann.take(91)) == {"result": 90, "message": 1}


def test_a_closed_session_is_freed_without_the_cycle_collector(single, stack):
    def alive():
        kinds = Session, Subscription, GatewayProtocol, Inbox
        return sum(type(each) in kinds for each in gc.get_objects())

    gc.disable()
    gc.freeze()  # which hides the objects of earlier tests from the count
    stack.callback(gc.enable)
    stack.callback(gc.unfreeze)
    before, ann = alive(), single.peer("ann")
    ann.subscribe("desk:1", args={"member": "ann"})
    ann.subscribe("desk:2")
    single.desk.states["ann"] = "changed"
    single.do("refresh")
    ann.until("state")
    assert (ann.call("limited"), ann.call("nothing"), alive()) == ("desk:1", 404, before + 5)
    ann.ws.close()
    wait_for(lambda: alive() == before)
