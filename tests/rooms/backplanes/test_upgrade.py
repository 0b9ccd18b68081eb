"""A server of release 0.1 and one of today share a Redis, as they do during a rolling upgrade."""

import io
import subprocess
import tarfile

import pytest

from tests.rooms.conftest import Cluster
from tests.support.command import ROOT
from tests.support.programs import require, unavailable
from tests.support.waiting import wait_for

RELEASE = "efa6989"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    command = [require("git"), "archive", RELEASE, "framework", "tests/rooms/chat_app.py"]
    if (done := subprocess.run(command, cwd=ROOT, capture_output=True)).returncode:
        unavailable(f"Commit {RELEASE} is not in this checkout's history")
    directory = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture
def old(release, redis, cli, stack):
    flags = "--port", 0, "--no-access-log", "--backplane", redis.url
    server = cli("run", "tests.rooms.chat_app:app", *flags, cwd=release, env={"PYTHONPATH": str(release)})
    cluster = Cluster(stack, [server])
    assert not redis.run("EXISTS", "framework:1:policies"), "This is not the release."
    return cluster


def test_history_and_cursors_of_the_release_open_whole(old, start_cluster):
    values = ["text", {"n": 1}, *range(300)]
    cursors = old.publish("kept:1", *values)
    old.servers[0].process.terminate()
    old.servers[0].wait()
    new = start_cluster("redis")
    events = [new.join("kept:1", since=cursors[0]).event()]
    assert events == [{"type": "message", "room": "kept:1", "cursor": cursors[1], "data": {"n": 1}}]
    member = new.join("kept:1", since="start")
    new.publish("kept:1", "new")
    assert member.next() == ("join", None)
    assert member.messages(303) == [*values, "new"]


def test_the_release_and_this_version_serve_one_room(old, start_cluster, caplog):
    ann = old.join("kept:1", member="ann")
    assert ann.next() == ("join", "ann")
    new = start_cluster("redis")
    bob = new.join("kept:1", member="bob", meta="here")
    assert ann.next() == ("join", "bob")
    bob.until("update")
    assert old.members("kept:1") == new.members("kept:1") == ["ann", "bob"]

    [first] = old.publish("kept:1", "old")
    keyed = new.call("publish", "kept:1", "new", key="k")
    assert ann.messages(2) == bob.messages(2) == ["old", "new"]
    for text in ("/typing unseen", '/update "away"', "/others excluding"):
        bob.ws.send(text)
    assert ann.messages(1) == ["excluding"]
    assert new.join("kept:1", since=first).messages(2) == ["new", "excluding"]
    assert old.join("kept:1", since=keyed).messages(1) == ["excluding"]

    new.call("remove", "kept:1", "bob")
    assert ann.next() == ("leave", "bob")
    assert len(set(new.join("ticks").messages(10))) == 1
    new.call("end", "kept:1")
    ann.ws.close()
    wait_for(lambda: new.members("kept:1") == [])
    assert "Lost Redis" not in caplog.text + old.servers[0].output
