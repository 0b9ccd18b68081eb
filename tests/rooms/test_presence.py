"""Meta, removal and crowds, on every backplane."""

import json

import pytest
from websockets.exceptions import ConnectionClosed

from framework.rooms import presence
from framework.rooms.backplanes.hub.hub import Hub
from tests.rooms.conftest import on_the_hub
from tests.support.waiting import wait_for


def update(member, meta):
    return "update", {"member": member, "meta": meta}


def test_meta_changes_while_the_member_stays(cluster):
    ann = cluster.join("lobby", member="ann", meta="here")
    assert [ann.next(), ann.next()] == [("join", "ann"), update("ann", "here")]
    bob = cluster.join("lobby", member="bob", meta="new")
    assert [ann.next(), ann.next()] == [("join", "bob"), update("bob", "new")]
    bob.ws.send('/update {"typing": true}')
    assert ann.next() == update("bob", {"typing": True})
    assert cluster.call("presence", "lobby") == [["ann", "here"], ["bob", {"typing": True}]]
    assert cluster.members("lobby") == ["ann", "bob"]
    bob.ws.send("/update null")
    assert ann.next() == update("bob", None)


@on_the_hub
def test_a_socket_that_knows_nothing_of_meta_gets_no_updates(cluster):
    watcher, ann = cluster.join("lobby"), cluster.join("lobby", member="ann", meta="here")
    ann.ws.send('/update "away"')
    ann.ws.send("hello")
    assert [watcher.next(), watcher.next()] == [("join", "ann"), ("message", "hello")]


def test_among_a_members_tabs_the_latest_meta_counts_until_its_tab_closes(cluster):
    def meta_becomes(meta):
        wait_for(lambda: cluster.call("presence", "lobby") == [["ann", meta]])

    first = cluster.join("lobby", member="ann", meta="first")
    for _ in range(3):  # on the same worker, and on the other
        tab = cluster.join("lobby", member="ann", meta="second")
        meta_becomes("second")
        cluster.join("lobby", member="ann")
        first.ws.send('/update "changed"')
        meta_becomes("changed")
        tab.ws.send('/update "last"')
        meta_becomes("last")
        tab.ws.close()
        meta_becomes("changed")


@on_the_hub
def test_meta_past_the_limit_closes_only_that_socket(cluster):
    ann, bob = cluster.join("lobby", member="ann"), cluster.join("lobby", member="bob")
    ann.ws.send(f"/update {json.dumps('x' * 9000)}")
    with pytest.raises(ConnectionClosed, match="1008"):
        ann.until("never")
    assert bob.until("leave")["data"] == "ann"


def test_a_removed_member_is_out_on_every_worker_at_once_and_may_join_again(cluster):
    tabs = [cluster.join("grace:1", member="ann") for _ in range(2)]
    bob = cluster.join("grace:1", member="bob")
    bob.until("join")
    cluster.call("remove", "grace:1", "ann")
    cluster.publish("grace:1", "secret")
    assert bob.until("leave")["data"] == "ann"
    assert bob.messages(1) == ["secret"]
    assert cluster.members("grace:1") == ["bob"]
    for tab in tabs:
        assert tab.until("leave")["data"] == "ann"
        tab.ws.send("/worker")
        assert tab.next()[0] == "worker"
    cluster.join("grace:1", member="ann")
    assert bob.next() == ("join", "ann")


@on_the_hub
def test_a_member_that_is_removed_during_a_replay_gets_nothing_that_came_later(cluster):
    cursors = cluster.publish_bulk("kept:1", 50, 20_000)
    ann = cluster.join("kept:1", since=cursors[0], member="ann", reads=False)
    cluster.call("remove", "kept:1", "ann")
    cluster.publish("kept:1", "secret")
    assert ("message", "secret") not in iter(ann.next, ("leave", "ann"))
    ann.ws.send("/worker")
    assert ann.next()[0] == "worker"


def test_a_member_whose_entry_crosses_its_removal_has_no_grace(start_cluster, monkeypatch):
    def enter_after_a_removal(self, worker, room, member, *rest):
        self.remove(worker, room, member, b"")
        enter(self, worker, room, member, *rest)

    enter = Hub.enter
    monkeypatch.setattr(Hub, "enter", enter_after_a_removal)
    cluster = start_cluster("hub")
    assert cluster.join("grace:1", member="ann").next() == ("leave", "ann")
    wait_for(lambda: cluster.members("grace:1") == [])


def test_removing_somebody_who_is_not_there_changes_nothing(cluster):
    watcher = cluster.join("lobby")
    cluster.call("remove", "lobby", "nobody")
    cluster.call("remove", "nowhere", "nobody")
    cluster.publish("lobby", "next")
    assert watcher.messages(1) == ["next"]


def test_without_announce_members_are_listed_and_nobody_is_told(cluster):
    ann, bob = cluster.join("quiet:1", member="ann", meta="here"), cluster.join("quiet:1", member="bob")
    wait_for(lambda: cluster.call("presence", "quiet:1") == [["ann", "here"], ["bob", None]])
    bob.ws.close()
    wait_for(lambda: cluster.members("quiet:1") == ["ann"])
    cluster.publish("quiet:1", "first")
    assert ann.messages(1) == ["first"]


@on_the_hub
def test_a_crowd_gets_ordinary_events_that_add_up_to_who_is_there(cluster, monkeypatch):
    monkeypatch.setattr(presence, "_CROWD", 2)
    monkeypatch.setattr(presence, "_ROUND_SIZE", 300)
    watchers = [cluster.join("lobby") for _ in range(2)]
    crowd = [cluster.join("lobby", member=f"m{number}") for number in range(20)]
    for member in crowd[::2]:
        member.ws.close()
    for watcher in watchers:
        events = [watcher.next() for _ in range(30)]
        assert sorted(events) == sorted(
            [("join", f"m{number}") for number in range(20)]
            + [("leave", f"m{number}") for number in range(0, 20, 2)]
        )
        assert all(
            events.index(("join", name)) < at for at, (kind, name) in enumerate(events) if kind != "join"
        )
