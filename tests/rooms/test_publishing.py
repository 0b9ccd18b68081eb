"""`key=`, `exclude=`, `history=False`, `end` and the limits, on every backplane."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from framework import App, WebSocket
from framework.rooms.limits import MAX_SIZE
from tests.rooms.conftest import on_the_hub
from tests.support.waiting import wait_for

SCRIPT = "framework.rooms.backplanes.redis.script"


def test_a_repeat_of_a_key_publishes_nothing_and_returns_the_first_cursor(cluster):
    member = cluster.join("kept:1")
    with ThreadPoolExecutor(8) as pool:
        cursors = set(pool.map(lambda _: cluster.call("publish", "kept:1", "once", key="k"), range(16)))
    assert cursors == {member.event()["cursor"]} == {cluster.call("publish", "kept:1", "changed", key="k")}
    cluster.call("publish", "kept:1", "another", key="other")
    assert member.messages(1) == ["another"]


def test_a_key_counts_only_in_its_room_and_outlasts_a_room_that_keeps_nothing(cluster):
    first = cluster.call("publish", "a", "unheard", key="k")
    a, b = cluster.join("a"), cluster.join("b")
    assert cluster.call("publish", "a", "repeat", key="k") == first
    cluster.call("publish", "b", "new", key="k")
    cluster.publish("a", "next")
    assert (a.messages(1), b.messages(1)) == (["next"], ["new"])


def test_a_key_is_forgotten_in_time(start_cluster, backplane, monkeypatch):
    monkeypatch.setattr("framework.rooms.backplanes.hub.stores.KEY_LIFE", 0.1)
    monkeypatch.setattr("framework.rooms.backplane.KEY_LIFE", 0.1)
    monkeypatch.setattr(f"{SCRIPT}.source", pytest.importorskip(SCRIPT).source.__wrapped__)
    cluster = start_cluster(backplane)
    first = cluster.call("publish", "kept:1", "x", key="k")
    wait_for(lambda: cluster.call("publish", "kept:1", "x", key="k") != first)


def test_past_their_bound_the_oldest_keys_are_forgotten(start_cluster, backplane, monkeypatch):
    monkeypatch.setattr("framework.rooms.backplanes.bounds.MIN_KEYS", 3)
    cluster = start_cluster(backplane, room_history_size=1000)
    cursors = [cluster.call("publish", "kept:1", key, key=key) for key in "abcd"]
    assert cluster.call("publish", "kept:1", "b", key="b") == cursors[1]
    assert cluster.call("publish", "kept:1", "a", key="a") != cursors[0]


@pytest.mark.parametrize(("backplane", "room"), [("hub", "lobby"), ("redis", "kept:1")])
def test_an_excluded_socket_gets_only_the_cursor_and_resumes_without_a_gap(cluster, room):
    ann, bob, same_worker = (cluster.join(room) for _ in range(3))
    ann.ws.send("/others hello")
    assert bob.messages(1) == ["hello"]
    cursor = same_worker.event()["cursor"]
    assert ann.event() == {"type": "join", "room": room, "cursor": cursor, "data": None}
    ann = cluster.join(room, since=cursor)
    cluster.publish(room, "next")
    assert ann.messages(1) == ["next"]


def test_messages_that_come_together_keep_their_order_around_exclusions(serve, stack):
    app = App()

    @app.websocket("/")
    async def member(ws: WebSocket):
        await (room := app.room("r")).join(ws)
        async for _ in ws:
            texts = [f"{n} " + "x" * 2000 * (n % 4 == 0) for n in range(12)]
            await asyncio.gather(*(room.publish(t, exclude=ws if t[0] in "347" else None) for t in texts))

    url = serve(app).url.replace("http", "ws")
    sender, *others = (stack.enter_context(connect(url, compression=c)) for c in ("deflate", "deflate", None))
    for _ in range(2):
        sender.send("go")
        for ws, skipped in (sender, (3, 4, 7)), *((each, ()) for each in others):
            expected = [n for n in range(12) if n not in skipped]
            assert [int(ws.recv(10).split()[0]) for _ in expected] == expected


@on_the_hub
def test_an_excluded_socket_without_envelopes_gets_nothing(cluster):
    ann = cluster.join("lobby", envelope=False)
    for text in ("/others one", "/others two", "three"):
        ann.ws.send(text)
    assert ann.ws.recv(20) == "three"


def test_a_socket_is_excluded_while_it_is_still_catching_up(cluster):
    cursors = cluster.publish_bulk("kept:1", 50, 20_000)
    ann, bob = cluster.join("kept:1", since=cursors[0], reads=False), cluster.join("kept:1")
    ann.ws.send("/others mine")
    assert bob.messages(1) == ["mine"]
    cluster.publish("kept:1", "next")
    ann.messages(49)
    assert [ann.next(), ann.next()] == [("join", None), ("message", "next")]


def test_without_history_a_message_has_no_cursor_and_is_not_replayed(cluster):
    [cursor] = cluster.publish("kept:1", "before")
    ann, *others = (cluster.join("kept:1") for _ in range(3))
    ann.ws.send("/typing ann")
    for other in others:
        assert other.event() == {"type": "message", "room": "kept:1", "cursor": None, "data": "ann"}
    assert cluster.call("publish", "kept:1", "to all", history=False) is None
    assert ann.messages(1) == ["to all"]
    cluster.publish("kept:1", "after")
    assert cluster.join("kept:1", since=cursor).messages(1) == ["after"]


@on_the_hub
def test_a_slow_member_misses_messages_without_history_and_stays(start_cluster, backplane):
    cluster = start_cluster(backplane, ws_max_backlog=300_000)
    slow = cluster.join("lobby", reads=False)
    for _ in range(20):
        cluster.call("publish", "lobby", "x" * 50_000, history=False)
    cluster.publish("lobby", "last")
    received = list(iter(slow.next, ("message", "last")))
    assert 0 < len(received) < 20


def test_an_end_comes_after_the_last_message_and_late_readers_get_history_first(cluster):
    members = [cluster.join("kept:1", member="ann"), cluster.join("kept:1")]
    members[0].until("join")
    cursors = cluster.publish("kept:1", "a", "b")
    cluster.call("end", "kept:1")
    wait_for(lambda: cluster.members("kept:1") == [])
    members.append(cluster.join("kept:1", since=cursors[0]))
    for member in members:
        while member.until("message")["data"] != "b":
            pass
        assert member.event() == {"type": "end", "room": "kept:1", "cursor": cursors[1], "data": None}
    assert cluster.join("kept:1").next() == ("end", None)
    assert cluster.call("publish", "kept:1", "c")[0] == 410
    assert members[0].worker()  # the socket is still open


@on_the_hub
def test_an_end_finishes_event_streams_and_tells_browsers_not_to_return(cluster):
    with cluster.http.stream("GET", "/rooms/kept:1/events") as response:
        lines = response.iter_lines()
        assert "event: join" in lines  # the response's head comes before the stream is in the room
        cluster.publish("kept:1", "last")
        cluster.call("end", "kept:1")
        live = "\n".join(lines)
    late = cluster.http.get("/rooms/kept:1/events", headers={"last-event-id": "start"}).text
    for text in (live, late):
        assert text.index("data: last") < text.index("event: end") < text.index("retry: 2147483647")


def test_an_ended_room_opens_again_after_its_ttl(cluster):
    cluster.call("end", "brief:1")
    wait_for(lambda: isinstance(cluster.call("publish", "brief:1", "again"), str))


@on_the_hub
def test_what_is_too_long_or_not_unicode_is_refused_and_costs_nobody_else(cluster, caplog):
    witness = cluster.join("lobby")
    for bad, complaint in (("x" * (MAX_SIZE + 1), "up to 8,192 bytes"), ("\ud800", "lone surrogate")):
        for status, detail in (
            cluster.call("publish", bad, "hello"),
            cluster.call("publish", "lobby", "hello", key=bad),
            cluster.call("remove", "lobby", bad),
        ):
            assert status == 400 and complaint in detail
    with pytest.raises(InvalidStatus, match="400"):
        cluster.join("lobby", member="x" * MAX_SIZE)
    cluster.publish("lobby", "fine")
    assert json.loads(witness.ws.recv(20))["data"] == "fine"
    assert "Lost Redis" not in caplog.text
