"""Each scenario runs with the Python client, and with client.js in Chromium."""

import asyncio
import threading
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing
from functools import partial
from types import SimpleNamespace

import pytest

from framework import App, Call, HTMLResponse, HTTPException, Peer, Room, RoomOptions
from framework.client import CallError, Client
from tests.gateway.browser import browser_client, chromium_page, read, visiting
from tests.support.relay import Relay
from tests.support.waiting import until


@pytest.fixture
def app():
    app = App(allow_origins=["*"], rooms={"count:short": RoomOptions(history=2)})
    app.get("/")(lambda: HTMLResponse("<title>Blank</title>"))
    return app


@pytest.fixture
def seen(app):
    """The gateway that the scenarios use, and what its handlers have seen."""
    live = app.gateway("/live", max_calls=8)
    seen = SimpleNamespace(live=live, runs=[], total=0, items=0, logins=0, fault=None, go=threading.Event())

    @live.connect
    async def connect(peer: Peer, name: str = "ann", life: float | None = None) -> str:
        if name == "eve":
            raise HTTPException(401, {"reason": "Not you"})
        seen.logins, seen.runner = seen.logins + 1, peer.request.work.runner
        peer.identify(name, expires=life and time.time() + life)
        return f"Hello, {name}"

    @live.room("count:{name}")
    async def count(peer: Peer, room: Room) -> int:
        if fault := seen.fault:
            seen.fault = None
            raise fault
        await room.join(peer, member=peer.id, meta="here")
        return seen.total

    @live.call(idempotent=True)
    async def say(peer: Peer, call: Call, text: str) -> str:
        seen.runs.append(call.id)
        await peer.room("count:a").publish(text, key=call.id)
        return text

    @live.call
    async def pay(amount: int, wait: bool = False) -> int:
        seen.runs.append(amount)
        await until(lambda: seen.go.is_set() or not wait)
        return amount

    @live.call(rate=(1, 60))
    async def mood(peer: Peer, meta: str) -> None:
        await peer.room("count:a").update(peer, meta)

    @live.call
    async def numbers(count: int, wait_at: int = -1) -> AsyncIterator[int]:
        try:
            for seen.items in range(count):
                await until(lambda: seen.go.is_set() or seen.items != wait_at)
                yield seen.items
        finally:
            seen.runs.append("closed")

    return seen


@pytest.fixture
def server(app, seen, serve):
    return serve(app, ws_max_size=10_000, drain_timeout=20)


@pytest.fixture
def relay(server, runner, exits):
    return runner.run(exits.enter_async_context(Relay(server.listener.address[1])))


@pytest.fixture
def deploy(app, serve, server, relay):
    """Another server takes the place of the first, which drains."""

    def deploy():
        relay.target_port = serve(app).listener.address[1]
        server.stop()

    return deploy


@pytest.fixture(scope="module")
def page(runner):
    exits = AsyncExitStack()
    yield runner.run(exits.enter_async_context(chromium_page()))
    runner.run(exits.aclose())


@pytest.fixture(params=["python", "chromium"])
def connect(request, server, relay, runner, exits):
    make = Client
    if request.param == "chromium":
        opening = visiting(request.getfixturevalue("page"), server.url)
        make = partial(browser_client, runner.run(exits.enter_async_context(opening)))
    url, quick = f"ws://127.0.0.1:{relay.port}/live", {"min_delay": 0.01, "max_delay": 0.1}
    return lambda **options: exits.enter_async_context(make(url, **quick | options))


async def messages(source, count):
    found = []
    while len(found) < count:
        if (event := await anext(source)).type in ("message", "gap"):
            found.append(event.data if event.type == "message" else "gap")
    return found


async def becomes(source, name, value):
    async def is_so():
        return await read(source, name) == value

    await until(is_so)


async def failure(awaitable):
    with pytest.raises(CallError) as caught:
        await awaitable
    return caught.value


async def test_calls_have_results_and_errors_and_the_socket_stays(connect, relay):
    live = await connect()
    assert (await read(live, "state"), await read(live, "welcome")) == ("open", "Hello, ann")
    for name, args, status in [("pay", {"amount": "x"}, 422), ("nothing", {}, 404), ("numbers", {}, 400)]:
        error = await failure(live.call(name, args))
        assert (error.status, error.unknown) == (status, False)
    assert (await failure(live.call("say", {"text": "é" * 6000}))).status == 413
    assert (await failure(live.call("mood", {"meta": ""}))).status == 403
    assert 30 < (await failure(live.call("mood", {"meta": ""}))).retry_after <= 60
    assert (await live.call("pay", {"amount": 3}), relay.accepted) == (3, 1)


async def test_more_calls_than_the_server_takes_at_once_wait_in_order(connect, seen):
    live = await connect()
    assert await asyncio.gather(*(live.call("pay", {"amount": n}) for n in range(50))) == list(range(50))
    assert seen.runs == list(range(50))


async def test_a_refused_client_learns_why(connect):
    error = await failure(connect(auth={"name": "eve"}))
    assert (error.status, error.detail) == (401, {"reason": "Not you"})


async def test_a_subscriber_has_state_presence_and_events(connect, app):
    ann, bob = await connect(), await connect(auth={"name": "bob"})
    await app.room("count:a").publish("early")
    room = await ann.subscribe("count:a", since="start")
    assert (await read(room, "state"), await read(room, "members")) == (0, ["ann"])
    assert await messages(room, 1) == ["early"]
    bobs = await bob.subscribe("count:a")
    await bob.call("mood", {"meta": "typing"})
    await becomes(room, "presence", [["ann", "here"], ["bob", "typing"]])
    await bob.call("say", {"text": "grüß 👋"})
    await bobs.unsubscribe()
    assert await messages(room, 1) == ["grüß 👋"]
    assert (await anext(room))[:2] == ("leave", "bob")
    assert await read(room, "members") == ["ann"]
    assert (await failure(ann.subscribe("other"))).status == 404


async def test_a_deploy_fails_no_call_and_doubles_none(connect, deploy, seen):
    live = await connect()
    calls = asyncio.gather(*(live.call("pay", {"amount": n, "wait": n == 0}) for n in range(20)))
    await until(lambda: seen.runs)
    deploy()
    await until(lambda: seen.runner.draining)
    seen.go.set()
    assert await calls == seen.runs == list(range(20))
    await until(lambda: seen.logins == 2)


async def test_a_stream_finishes_on_the_old_server_while_calls_go_to_the_new(connect, deploy, seen):
    live = await connect()
    stream = live.stream("numbers", {"count": 100, "wait_at": 1})
    assert await anext(stream) == 0
    deploy()
    await until(lambda: seen.logins == 2)
    assert await live.call("pay", {"amount": 1}) == 1
    seen.go.set()
    assert [each async for each in stream] == list(range(1, 100))


async def test_after_a_break_an_idempotent_call_runs_again_and_another_is_unknown(connect, relay, seen):
    live = await connect()
    room = await live.subscribe("count:a")
    relay.silence(answers_only=True)
    said = asyncio.create_task(live.call("say", {"text": "once"}))
    paid = asyncio.create_task(failure(live.call("pay", {"amount": 5})))
    await until(lambda: len(seen.runs) == 2)
    relay.cut()
    assert (await said, (await paid).unknown) == ("once", True)
    assert seen.runs == [seen.runs[0], 5, seen.runs[0]]
    await live.call("say", {"text": "next"})
    assert await messages(room, 2) == ["once", "next"]


async def test_a_silent_link_is_noticed_and_nothing_is_lost(connect, relay, app):
    live = await connect(patience=1.5)
    room = await live.subscribe("count:a")
    relay.silence()
    await app.room("count:a").publish("meanwhile")
    await live.call("say", {"text": "mine"})
    assert await messages(room, 2) == ["meanwhile", "mine"]


async def test_calls_are_held_while_away_up_to_a_bound(connect, relay):
    live = await connect(max_held=2)
    room = await live.subscribe("count:a")
    relay.down = True
    relay.cut()
    await becomes(live, "state", "reconnecting")
    held = [asyncio.create_task(live.call("say", {"text": text})) for text in "abc"]
    assert (await failure(held.pop())).status == 429
    await room.unsubscribe()  # which must not take the room from the calls before it
    relay.down = False
    assert await asyncio.gather(*held) == ["a", "b"]
    assert (await failure(live.call("say", {"text": "late"}))).status == 403


async def test_closing_fails_what_is_open_as_unknown(connect, seen):
    live = await connect()
    paying = asyncio.create_task(failure(live.call("pay", {"amount": 1, "wait": True})))
    await until(lambda: seen.runs)
    await live.close()
    seen.go.set()
    assert (await paying).unknown
    assert not (await failure(live.call("pay", {"amount": 1}))).unknown


@pytest.mark.parametrize(("name", "expected"), [("a", [1, 2, 3, 4, 5]), ("short", ["gap", 4, 5])])
async def test_a_resumed_room_replays_and_then_has_the_fresh_state(connect, relay, app, seen, name, expected):
    live = await connect()
    room = await live.subscribe(f"count:{name}")
    relay.down = True
    relay.cut()
    for seen.total in range(1, 6):
        await app.room(f"count:{name}").publish(seen.total)
    relay.down = False
    assert await messages(room, len(expected)) == expected
    await becomes(room, "state", 5)


async def test_a_fault_in_resuming_is_retried_and_a_refusal_is_final(connect, relay, app, seen):
    live = await connect()
    room = await live.subscribe("count:a")
    seen.fault = HTTPException(503)
    relay.cut()
    await until(lambda: seen.fault is None)
    await app.room("count:a").publish("kept")
    assert await messages(room, 1) == ["kept"]
    seen.fault = HTTPException(403)
    relay.cut()
    assert (await failure(messages(room, 1))).status == 403


async def test_removal_and_the_end_of_a_room_end_a_subscription(connect, app):
    live = await connect()
    first, second = await live.subscribe("count:a"), await live.subscribe("count:b")
    await app.room("count:a").remove("ann")
    assert (await failure(messages(first, 1))).status == 403
    assert (await failure(live.call("say", {"text": "x"}))).status == 403
    await app.room("count:b").publish("last")
    await app.room("count:b").end()
    assert [event.data async for event in second if event.type == "message"] == ["last"]


async def test_a_stream_runs_only_a_window_ahead_and_is_cancelled(connect, seen):
    live = await connect()
    async with aclosing(live.stream("numbers", {"count": 10_000})) as stream:
        assert await anext(stream) == 0
        await until(lambda: seen.items == 31)
        await live.call("pay", {"amount": 0})
        assert seen.items == 31
    await until(lambda: "closed" in seen.runs)


async def test_a_stream_that_is_cut_never_looks_complete(connect, relay):
    stream = (await connect()).stream("numbers", {"count": 3, "wait_at": 1})
    assert await anext(stream) == 0
    relay.cut()
    assert (await failure(anext(stream))).unknown


async def test_expiry_is_a_reconnect_with_fresh_auth_that_loses_nothing(connect, seen):
    live = await connect(auth=lambda: {"life": 0.2})
    room, count = await live.subscribe("count:a"), 0
    while seen.logins < 4:
        await asyncio.gather(live.call("say", {"text": str(count)}), live.call("pay", {"amount": count}))
        count += 1
    assert await messages(room, count) == list(map(str, range(count)))
    assert [run for run in seen.runs if isinstance(run, int)] == list(range(count))


async def test_messages_to_a_user_reach_every_tab_also_one_that_is_away(connect, relay, seen):
    tabs, other = [await connect(), await connect()], await connect(auth={"name": "bob"})
    await seen.live.send("ann", {"n": 1})
    relay.down = True
    relay.cut()
    await seen.live.send("ann", None)
    await seen.live.send("bob", "his")
    relay.down = False
    assert [await messages(tab.messages, 2) for tab in tabs] == [[{"n": 1}, None]] * 2
    assert await messages(other.messages, 1) == ["his"]
    await seen.live.disconnect("ann", "Banned")
    for tab in tabs:
        assert (await failure(anext(tab.messages))).detail == "Banned"
        assert await read(tab, "state") == "closed"
    assert await other.call("pay", {"amount": 1}) == 1
