"""What rooms promise, on every backplane."""

import base64

import httpx
import pytest
from websockets.exceptions import ConnectionClosed

from tests.rooms.conftest import on_the_hub
from tests.support.waiting import wait_for


def numbers(messages):
    return [int(message.split()[0]) for message in messages]


def test_members_on_different_workers_get_each_others_messages(cluster):
    ann, bob = cluster.join("lobby"), cluster.join("lobby")
    assert ann.worker() != bob.worker()
    ann.ws.send("hello")
    assert ann.next() == bob.next() == ("message", "hello")


def test_all_members_see_one_order_when_all_publish_at_once(cluster):
    members = [cluster.join("lobby") for _ in range(4)]
    for number in range(50):
        for index, member in enumerate(members):
            member.ws.send(f"{number} from {index}")
    first, *others = [member.messages(200) for member in members]
    assert others == [first] * 3
    assert numbers(each for each in first if each.endswith("from 2")) == list(range(50))


def test_rooms_are_separate_whatever_their_names(cluster):
    names = ["a", "A", "a%00b", "a%20b", "%E9%83%A8%E5%B1%8B", "*", "x" * 5000]
    members = [cluster.join(name, member=name) for name in names]
    assert [member.next() for member in members] == [("join", name) for name in names]
    for name in names:
        cluster.publish(name, name)
    assert [member.next() for member in members] == [("message", name) for name in names]


def test_without_an_envelope_a_socket_gets_bare_data_and_no_presence(cluster):
    bare = cluster.join("lobby", envelope=False)
    other = cluster.join("lobby", member="ann")
    other.ws.send("text")
    other.ws.send(b"\xff\x00")
    assert [bare.ws.recv(20), bare.ws.recv(20)] == ["text", b"\xff\x00"]
    cluster.publish("lobby", {"n": 1})
    assert bare.ws.recv(20) == '{"n":1}'


@on_the_hub
def test_an_envelope_holds_the_room_the_cursor_and_the_value(cluster):
    member = cluster.join("lobby")
    [cursor] = cluster.publish("lobby", {"é": [1, None]})
    assert member.event() == {"type": "message", "room": "lobby", "cursor": cursor, "data": {"é": [1, None]}}


@on_the_hub
def test_binary_data_is_enveloped_as_base64(cluster):
    member = cluster.join("lobby")
    member.ws.send(b"\xff\x00")
    event = member.event()
    assert (event["encoding"], base64.b64decode(event["data"])) == ("base64", b"\xff\x00")


@on_the_hub
def test_a_socket_that_left_gets_nothing_until_it_joins_again(cluster):
    member, witness = cluster.join("lobby"), cluster.join("lobby")
    member.ws.send("/leave")
    member.until("left")
    cluster.publish("lobby", "missed")
    witness.messages(1)
    member.ws.send("/join")
    assert member.next() == ("joined", None)
    cluster.publish("lobby", "seen")
    assert member.messages(1) == ["seen"]


@on_the_hub
def test_joining_twice_does_not_double_messages(cluster):
    member = cluster.join("lobby")
    member.ws.send("/join")
    member.until("joined")
    cluster.publish("lobby", 1, 2)
    assert member.messages(2) == [1, 2]


@on_the_hub
def test_another_thread_publishes_in_order(cluster):
    member = cluster.join("lobby")
    assert len(cluster.http.post("/rooms/lobby/thread?count=600").json()) == 600
    assert member.messages(600) == list(range(600))


@on_the_hub
def test_a_member_that_does_not_read_is_closed_and_the_others_get_everything(start_cluster, backplane):
    cluster = start_cluster(backplane, ws_max_backlog=500_000, metrics_port=0)
    stuck, *others = cluster.join("lobby", reads=False), cluster.join("lobby"), cluster.join("lobby")
    for _ in range(4):
        cluster.publish_bulk("lobby", 10, 30_000)
        assert [numbers(other.messages(10)) for other in others] == [list(range(10))] * 2
    metrics = cluster.http.get(cluster.servers[0].metrics_url).text
    assert 'framework_websocket_closes_total{code="1013"} 1.0' in metrics
    with pytest.raises(ConnectionClosed) as closed:
        stuck.messages(40)
    assert closed.value.rcvd.code == 1013


@on_the_hub
def test_an_empty_backlog_admits_a_message_of_any_size(start_cluster, backplane):
    cluster = start_cluster(backplane, ws_max_backlog=1000)
    member = cluster.join("lobby")
    cluster.publish("lobby", "x" * 200_000)
    assert member.messages(1) == ["x" * 200_000]


# Presence


def test_a_member_with_several_tabs_joins_and_leaves_once(cluster):
    watcher = cluster.join("lobby")
    tabs = [cluster.join("lobby", member="ann") for _ in range(3)]
    assert watcher.next() == ("join", "ann")
    assert cluster.members("lobby") == ["ann"]
    for tab in tabs[:2]:
        tab.ws.close()
    cluster.publish("lobby", "one tab is left")
    assert watcher.next() == ("message", "one tab is left")
    tabs[2].ws.close()
    assert watcher.next() == ("leave", "ann")
    assert cluster.members("lobby") == []


def test_a_member_who_returns_within_the_grace_never_left(cluster):
    watcher = cluster.join("grace:1")
    cluster.join("grace:1", member="ann").ws.close()
    assert watcher.next() == ("join", "ann")
    assert cluster.members("grace:1") == ["ann"]
    cluster.join("grace:1", member="ann").ws.send("back")
    assert watcher.next() == ("message", "back")


def test_a_member_that_a_reload_sends_away_stays_present_and_resumes(cluster):
    ann = cluster.join("kept:1", member="ann", since="now")
    cursor = ann.event()["cursor"]
    cluster.servers[0].replace_thread_workers().result()
    with pytest.raises(ConnectionClosed, match="1012"):
        ann.until("never")
    del cluster.urls[1:]
    ann = cluster.join("kept:1", since=cursor)
    ann.ws.send("back")
    assert ann.next() == ("message", "back")
    assert httpx.get(f"{cluster.urls[0]}/rooms/kept:1/members", verify=False).json() == ["ann"]


def test_a_member_leaves_when_the_grace_is_over(cluster):
    watcher = cluster.join("blink:1")
    cluster.join("blink:1", member="ann").ws.close()
    assert [watcher.next(), watcher.next()] == [("join", "ann"), ("leave", "ann")]


# History


def test_resuming_replays_what_was_missed_and_goes_on_live(cluster):
    cursors = cluster.publish("kept:1", *range(5))
    member = cluster.join("kept:1", since=cursors[1])
    cluster.publish("kept:1", 5)
    assert member.messages(4) == [2, 3, 4, 5]


def test_resuming_while_others_publish_has_no_hole_and_no_repeat(cluster):
    publisher = cluster.join("kept:1")
    [cursor] = cluster.publish("kept:1", "before")
    members = []
    for number in range(300):
        publisher.ws.send(str(number))
        if number % 75 == 50:
            members.append(cluster.join("kept:1", since=cursor))
    assert [numbers(member.messages(300)) for member in members] == [list(range(300))] * 4


def test_a_replay_larger_than_the_backlog_does_not_evict_its_reader(start_cluster, backplane):
    cluster = start_cluster(backplane, ws_max_backlog=1000)
    cursors = cluster.publish_bulk("kept:1", 300, 4000)
    member = cluster.join("kept:1", since=cursors[0], reads=False)
    assert numbers(member.messages(299)) == list(range(1, 300))


def test_start_replays_all_history_and_now_only_gives_a_cursor(cluster):
    cursors = cluster.publish("short:1", *range(5))
    from_start, from_now = cluster.join("short:1", since="start"), cluster.join("short:1", since="now")
    assert from_start.event() == {"type": "join", "room": "short:1", "cursor": cursors[1], "data": None}
    assert from_start.messages(3) == [2, 3, 4]
    cluster.publish("short:1", 5)
    assert from_now.event()["cursor"] == cursors[4]
    assert from_now.messages(1) == [5]


def test_beyond_the_count_there_is_a_gap_and_then_what_is_left(cluster):
    cursors = cluster.publish("short:1", *range(6))
    member = cluster.join("short:1", since=cursors[0])
    assert member.event() == {"type": "gap", "room": "short:1", "cursor": cursors[2], "data": None}
    assert member.messages(3) == [3, 4, 5]


def test_beyond_the_age_there_is_a_gap(cluster):
    cluster.join("brief:1")
    cursors = cluster.publish("brief:1", "a", "b")
    wait_for(lambda: cluster.join("brief:1", since=cursors[0]).next() == ("gap", None))


def test_without_history_only_a_client_that_missed_something_gets_a_gap(cluster):
    witness = cluster.join("lobby")
    cursors = cluster.publish("lobby", "a", "b")
    witness.messages(2)
    behind, current = cluster.join("lobby", since=cursors[0]), cluster.join("lobby", since=cursors[1])
    assert behind.next() == ("gap", None)
    cluster.publish("lobby", "c")
    assert behind.messages(1) == current.messages(1) == ["c"]


def test_a_quiet_room_keeps_its_epoch_while_its_only_member_reconnects(cluster):
    member = cluster.join("kept:1", since="now")
    cursor = member.event()["cursor"]
    member.ws.close()
    member = cluster.join("kept:1", since=cursor)
    cluster.publish("kept:1", "next")
    assert member.next() == ("message", "next")


def test_an_invalid_cursor_is_a_gap(cluster):
    [cursor] = cluster.publish("kept:1", "kept")
    for template in "nonsense", "1.abc.0", "2.{epoch}.1", "1.{epoch}.99", "1.{epoch}.-1", "é":
        member = cluster.join("kept:1", since=template.format(epoch=cursor.split(".")[1]))
        assert [member.next(), member.next()] == [("gap", None), ("message", "kept")], template


@on_the_hub
def test_presence_during_a_replay_carries_a_cursor_that_skips_nothing(cluster):
    cursors = cluster.publish("kept:1", *range(3))
    member = cluster.join("kept:1", since=cursors[0], member="ann")
    position = cursors[0]
    for event in [member.event() for _ in range(3)]:
        if event["type"] == "join":
            assert event["cursor"] == position
        position = event["cursor"]
    assert position == cursors[2]


@on_the_hub
def test_server_sent_events_resume_by_last_event_id(cluster):
    cursors = cluster.publish("kept:1", "a", "two\nlines", {"n": 1})
    with cluster.http.stream(
        "GET", "/rooms/kept:1/events", headers={"Last-Event-ID": cursors[0]}
    ) as response:
        lines = response.iter_lines()
        assert [next(lines) for _ in range(7)] == [
            *(f"id: {cursors[1]}", "data: two", "data: lines", ""),
            *(f"id: {cursors[2]}", 'data: {"n":1}', ""),
        ]


@on_the_hub
def test_a_subscriber_that_falls_behind_is_served_from_history(cluster):
    read = cluster.http.post("/rooms/kept:1/lag?count=60&size=50000").json()
    assert numbers(read) == list(range(60))


def test_a_singleton_runs_on_one_worker(cluster):
    assert len(set(cluster.join("ticks").messages(10))) == 1
