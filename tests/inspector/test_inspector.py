"""What the inspector tells of running servers, through the Python calls and `framework inspect`."""

import asyncio
import json
import logging
import os
import random
import socket
import stat
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from framework import App, BackplaneUnavailable, HTTPException, Peer, Room, counters
from framework.inspector import asking, command, control, trail, worker
from framework.inspector.report import Query, Report, merge
from framework.server.cli import main
from framework.testing import TestClient
from tests.gateway.peers import WirePeer
from tests.support.command import ROOT
from tests.support.pages import python_blocks
from tests.support.redis import RedisServer
from tests.support.waiting import wait_for

TOKEN = "s3cret.t0ken-1234"


@pytest.fixture(autouse=True)
def folder(stack, monkeypatch, tmp_path):  # tmp_path has to be made before TMPDIR changes
    """The sockets' folder is this test's own, so no other server on the machine is ever asked."""
    base = stack.enter_context(tempfile.TemporaryDirectory())  # pytest's paths are too long for a socket
    monkeypatch.setattr(tempfile, "tempdir", base)
    monkeypatch.setenv("TMPDIR", base)
    monkeypatch.setattr(control, "_server_pid", os.getpid())
    monkeypatch.setattr(command, "_SAMPLE", 0.01)
    return Path(base, f"framework-{os.geteuid()}")


@pytest.fixture
def app():
    app = App(allow_origins=["*"])
    app.live = live = app.gateway("/live")
    app.hold = threading.Event()

    @live.connect
    async def connect(peer: Peer, user: str | None = None, token: str = TOKEN, life: float = 900):
        if token != TOKEN:
            raise HTTPException(401, f"The token {token} is unknown.")
        peer.identify(user, user={"password": "hunter22"}, session="device", expires=time.time() + life)

    @live.room("{name:path}")
    async def anywhere(peer: Peer, room: Room, name: str, key: str = ""):
        if name == "private":
            raise HTTPException(403, f"{key} does not open this.".strip())
        if name == "scoped":
            raise HTTPException(403, f"{TOKEN} lacks a scope.")
        if name == "broken":
            raise KeyError("confidential")
        while name == "held" and not app.hold.is_set():
            await asyncio.sleep(0.005)
        await room.join(peer, member=peer.id, meta="confidential")

    @live.call(rate=(1, 60))
    async def picky(text: str):
        raise HTTPException(400, f"Not {text}.")

    @live.call
    async def flood(room: str, count: int):
        for _ in range(count):
            await app.room(room).publish("confidential" * 5000)

    @app.job
    async def wait():
        while not app.hold.is_set():
            await asyncio.sleep(0.005)

    @live.call
    async def start(room: str):
        await wait.start(room)

    @live.call
    async def refresh(room: str):
        await app.room(room).refresh()

    @live.call
    async def remove(room: str, user: str):
        await app.room(room).remove(user)

    @live.call
    async def peers(user: str | None = None, limit: int = 1000):
        found = await live.peers(user, limit=limit)
        return [sorted([each.id, *each.rooms] for each in found), found.truncated]

    @live.call
    async def rooms():
        return [[each.name, each.subscribers] for each in await app.rooms_in_use()]

    yield app
    app.hold.set()


def inspect(*arguments):
    result = CliRunner().invoke(main, ["inspect", *arguments], catch_exceptions=False, color=True)
    return result.output


def report(*arguments):
    return json.loads(inspect("--json", *arguments))


def incidents(*arguments):
    return [(each["kind"], each["room"], each["reason"]) for each in reversed(report(*arguments)["trail"])]


def turned_away(stack, server, **auth):
    with pytest.raises(AssertionError):
        WirePeer(stack, server, **auth)


@pytest.mark.parametrize("backplane", ["hub", "redis"])
def test_peers_and_rooms_are_listed_from_every_worker_and_host(app, serve, stack, tmp_path, backplane):
    if backplane == "hub":
        servers = [serve(app, workers=2)] * 2
    else:
        url = stack.enter_context(closing(RedisServer(tmp_path))).url
        servers = [serve(app, backplane=url) for _ in range(2)]
    ann, phone, bob = (
        WirePeer(stack, servers[at % 2], user=user) for at, user in enumerate(["ann", "ann", "7"])
    )
    for peer, room in (ann, "a"), (phone, "a"), (bob, "a"), (bob, "b"):
        peer.ask("subscribe", room=room)
        peer.until("state")
    assert ann.call("peers") == [[["7", "a", "b"], ["ann", "a"], ["ann", "a"]], False]
    assert bob.call("peers", user="ann") == [[["ann", "a"], ["ann", "a"]], False]
    assert bob.call("peers", limit=1) == [[["7", "a", "b"]], True]
    assert phone.call("rooms") == [["a", 3], ["b", 1]]
    phone.ask("subscribe", room="0")  # on the phone's worker, this room comes before "a"
    phone.until("state")
    assert [(each["name"], each["subscribers"]) for each in report("--limit", "1")["rooms"]] == [("a", 3)]
    phone.call("start", room="b")  # on the worker that the room's subscriber is not on
    found = report("--user", "7")
    assert [(each["name"], each["subscribers"]) for each in found["rooms"]] == [("a", 3), ("b", 1)]
    assert [(each["name"], each["room"]) for each in found["jobs"]] == [("wait", "b")]
    app.hold.set()
    found = report("--room", "b")
    assert sorted(each["peers"] for each in found["workers"]) == [1, 2]
    assert [each["id"] for each in found["peers"]] == ["7"]
    if backplane == "redis":

        async def from_a_script():
            async with app.connect_rooms(url):
                return [each.id for each in await app.live.peers(7)]

        assert asyncio.run(from_a_script()) == ["7"]


def test_a_refusal_is_in_the_trail_the_log_and_the_metrics(app, serve, stack, caplog, monkeypatch):
    monkeypatch.setattr(counters, "enabled", True)
    counters.take_counts()
    caplog.set_level(logging.INFO, "framework.gateway")
    server = serve(app)
    turned_away(stack, server, user="ann", token="wrong.pässw0rd")
    ann, bob = (WirePeer(stack, server, user=user, token=TOKEN) for user in ("ann", "bob"))
    for _ in range(30):
        ann.ask("subscribe", room="private", args={"key": "sesame"})
        assert ann.take(1) == [("error", 403)]
    ann.subscribe("a")
    bob.call("remove", room="a", user="ann")
    assert incidents("--user", "ann") == [
        ("refused", None, "The log-in was refused: 401 The token REDACTED.REDACTED is unknown."),
        ("refused", "private", "The subscription was refused: 403 REDACTED does not open this."),
        ("refused", "a", "It was put out by room.remove or room.leave."),
    ]
    assert "does not open this. (30 times)" in inspect("--room", "private")
    assert len(incidents("--user", "bob")) == 1  # the log-in, which may have been anyone's
    assert "Trail\n  Nothing.\n\nLog-ins that failed before" in inspect("--user", "bob")
    assert caplog.text.count("Refused a subscription to 'private' for 'ann' from 127.0.0.1: '403 ") == 20
    assert caplog.text.count("Refused a log-in from 127.0.0.1: '401 ") == 1
    counts = dict(counters.take_counts())
    assert (counts["refusals", "connect", "401"], counts["refusals", "{name:path}", "403"]) == (1, 30)


def test_expiry_is_told_from_a_refusal(app, serve, stack):
    server = serve(app)
    WirePeer(stack, server, user="ann", life=0.2).until("leaving")
    turned_away(stack, server, user="ann", life=-1)
    assert [(kind, reason[:32]) for kind, _, reason in incidents("--user", "ann")] == [
        ("expired", "Its credentials expired. Events "),
        ("refused", "The log-in was refused: 401 The "),
    ]
    assert "This user is not connected" in inspect("--user", "ann")


@pytest.mark.parametrize("settings", [{}, {"write_timeout": 2, "ws_max_backlog": 2**30}])
def test_a_slow_reader_is_shown_while_it_is_behind_and_once_it_is_closed(app, serve, stack, settings):
    server, sock = serve(app, **settings), stack.enter_context(socket.socket())
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    sock.connect(server.listener.address)
    WirePeer(stack, server, sock=sock, user="ann").subscribe("a")
    bob = WirePeer(stack, server, user="bob")
    while report("--user", "ann")["peers"][0]["state"] == "open":
        bob.call("flood", room="a", count=20)
    if settings:  # a subscriber that waits for a refresh is sent nothing, and so is never evicted
        bob.call("refresh", room="a")
    [ann] = report("--user", "ann")["peers"]
    assert (ann["state"], ann["unread"] > 0, ann["rooms"], ann["pending"]) == ("slow", True, ["a"], [])
    bob.call("flood", room="a", count=100)
    wait_for(lambda: [kind for kind, *_ in incidents("--user", "ann")] == ["slow"])


def test_gaps_pending_rooms_and_disconnects_are_shown(app, serve, stack):
    ann = WirePeer(stack, serve(app), user="ann")
    ann.ask("subscribe", room="a", since="1.abc.5")
    ann.until("gap")
    ann.ask("subscribe", room="held")
    wait_for(lambda: "a, held (pending)" in inspect("--user", "ann"))
    ann.ws.close()
    wait_for(lambda: [each[:2] for each in incidents()] == [("gap", "a"), ("closed", None)])


def test_rates_are_measured_when_asked_for(app, serve, stack, monkeypatch):
    monkeypatch.setattr(command, "_SAMPLE", 0.2)
    server, found = serve(app), []
    ann = WirePeer(stack, server, user="ann")
    WirePeer(stack, server, user="bob").subscribe("quiet")
    ann.subscribe("busy")
    (asker := threading.Thread(target=lambda: found.append(report()))).start()
    while asker.is_alive():
        ann.call("flood", room="busy", count=1)
        ann.call("refresh", room="quiet")
    assert [each["refresh_rate"] > 0 for each in found[0]["rooms"]] == [False, True]
    assert {each["id"]: each["request_rate"] > 0 for each in found[0]["peers"]} == {"ann": True, "bob": False}
    assert {each["name"]: each["message_rate"] > 0 for each in found[0]["rooms"]} == {
        "busy": True,
        "quiet": False,
    }


def test_no_content_or_credential_is_shown_and_text_stays_text(app, serve, stack):
    name = "\x1b[2J\x1b]0;title\x07\r\n\x9b31m\x7f\u202eann"
    ann = WirePeer(stack, serve(app), user=name, token=TOKEN)
    ann.subscribe(name)
    ann.call("flood", room=name, count=1)
    assert [ann.call("picky", text="confidential") for _ in range(2)] == [400, 429]
    ann.ask("subscribe", room="broken")
    assert "traceback" not in ann.until("error")
    ann.ask("subscribe", room="scoped")
    ann.until("error")
    assert [kind for kind, *_ in incidents()] == ["call refused", "call refused", "crashed", "refused"]
    for output in inspect(), inspect("--json"), inspect("--user", name):
        assert "ann" in output
        assert all(line.isprintable() for line in output.split("\n"))
        assert not any(secret in output for secret in ("confidential", "hunter22", "s3cret", "t0ken"))
    assert report()["peers"][0]["id"] == name


def test_an_answer_is_bounded_in_bytes_too(app, serve, stack, monkeypatch):
    monkeypatch.setattr(worker, "MAX_SECTION_SIZE", 20_000)
    ann = WirePeer(stack, serve(app), user="ann")
    for letter in "abcde":
        ann.subscribe(letter * 8000)
    found = report()
    assert (len(found["rooms"]), sorted(found["truncated"])) == (2, ["peers", "rooms"])
    assert "Rooms (there are more" in inspect()


def test_a_worker_that_does_not_answer_is_named_and_never_left_out_in_silence(app, serve, stack, monkeypatch):
    monkeypatch.setattr(asking, "TIMEOUT", 0.1)
    receive, deaf = worker.Inspector._receive, {}
    monkeypatch.setattr(
        worker.Inspector, "_receive", lambda it, text: deaf.setdefault(0, it) is it or receive(it, text)
    )
    ann = WirePeer(stack, serve(app, workers=2), user="ann")
    assert ann.call("peers") == BackplaneUnavailable().status_code
    assert deaf[0].name in report()["silent"]  # on a busy machine, the other may be late too
    assert "DID NOT ANSWER" in inspect()


def test_without_redis_one_worker_answers(app, serve, stack, tmp_path):
    with closing(RedisServer(tmp_path)) as redis:
        WirePeer(stack, serve(app, backplane=redis.url), user="ann")
    output = inspect()
    assert "the backplane is out of reach" in output
    assert "ann" in output


@pytest.mark.parametrize("seed", range(3))
def test_the_trail_is_bounded_and_nobody_pushes_out_another_kind_or_user(seed, monkeypatch):
    monkeypatch.setattr(trail, "MAX_USERS", 10)
    rng, kept = random.Random(seed), trail.Trail("worker")
    kept.add("refused", "Hers.", "ann")
    for _ in range(2000):
        kept.add("closed", "Bye.", rng.randrange(500))
        kept.add(
            "refused", "\ud800" * rng.randrange(300), rng.choice(["eve", None]), "::1", str(rng.random())
        )
    every = kept.find(Query())
    assert len(every) == 10 + 1 + 2 * trail.MAX_PER_USER
    assert all(len(each.reason.encode()) < 1300 for each in every)
    assert [each.reason for each in kept.find(Query("ann"))] == ["Hers."]


def test_strangers_on_many_workers_push_out_none_of_a_users_trail():
    query, trails = Query("ann", limit=10), [trail.Trail(str(number)) for number in range(16)]
    trails[0].add("expired", "Hers.", "ann")
    for each in trails:
        each.add("refused", "A stranger's.", None, "::1", is_log_in=True)
    merged = merge([Report(trail=each.find(query)) for each in trails], query)
    assert [each.user for each in merged.trail] == [None] * 5 + ["ann"]


def test_a_folder_that_others_can_enter_is_not_used(app, serve, folder, caplog):
    folder.mkdir()
    folder.chmod(0o755)
    serve(app)
    assert "cannot reach this worker" in caplog.text
    assert not list(folder.iterdir())
    assert "is not a folder of this user's alone" in inspect()


def test_the_command_finds_a_real_server_and_follows_it_through_a_reload(cli, stack, folder, tmp_path):
    assert "No server has a socket" in inspect()
    (tmp_path / "main.py").write_text(python_blocks(ROOT / "docs/inspector.md")[0])
    server = cli("run", "main:app", "--port", 0, "--workers", 1, cwd=tmp_path)
    ann = WirePeer(stack, server, name="ann")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    follower = cli("inspect", "--follow", "--user", "ann")
    follower.expect("ann +open")
    ann.ask("subscribe", room="nowhere")
    follower.expect("refused +ann +127.0.0.1 +nowhere +The subscription was refused: 404")
    server.signal(1)
    ann.until("leaving")
    WirePeer(stack, server, name="ann").ask("subscribe", room="elsewhere")
    follower.expect("elsewhere")
    assert follower.output.count("nowhere  ") == 1

    other = stack.enter_context(socket.create_server(str(folder / "1-a.sock"), family=socket.AF_UNIX))
    assert f"Choose with --pid from [1, {server.process.pid}]" in inspect()
    assert "serving" in inspect("--pid", str(server.process.pid))
    other.close()  # as when a worker is killed
    assert "serving" in inspect()
    server.signal(15)
    server.wait()
    assert not list(folder.iterdir())


def test_the_example_in_the_docs(stack):
    exec(python_blocks(ROOT / "docs/inspector.md")[0], names := {"__name__": "builtins"})
    with TestClient(names["app"]) as client, client.websocket_connect("/live", "framework.v1") as ws:
        ws.send_json({"type": "hello", "id": 1, "auth": {"name": "ann"}})
        ws.send_json({"type": "subscribe", "id": 2, "room": "lobby"})
        assert [ws.receive_json()["type"] for _ in range(3)] == ["result", "result", "state"]
        assert len(client.get("/devices/ann").json()) == 1
        assert client.get("/busy").json() == {"lobby": 1}
