"""Each scenario runs with the Python client and with client.js in Node, on the WebSocket of the package `ws`.

Those that depend on how the socket behaves also run in Chromium, and on Node's own WebSocket.
"""

import asyncio
import base64
import random
import threading
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import pytest

from framework import App, Call, HTMLResponse, HTTPException, Peer, Room, RoomOptions
from framework.client import CallError, Client
from framework.javascript import gateway_client
from tests.gateway.browser import chromium, javascript_client, node, read
from tests.support.relay import Relay
from tests.support.waiting import until


@pytest.fixture
def app():
    app = App(
        allow_origins=["*"], rooms={"count:short": RoomOptions(history=2), "*": RoomOptions(history=99)}
    )
    app.get("/")(lambda: HTMLResponse("<title>Blank</title>"))
    return app


@pytest.fixture
def seen(app):
    """The gateway that the scenarios use, and what its handlers have seen."""
    live = app.gateway("/live", max_calls=8)
    seen = SimpleNamespace(live=live, runs=[], total=0, items=0, logins=0, fault=None, go=threading.Event())
    seen.expired, seen.refusals, seen.tickets, seen.runners = set(), 0, [], []

    @live.connect
    async def connect(peer: Peer, name: str = "ann", life: float | None = None) -> str:
        if name == "eve" or name in seen.expired:
            seen.refusals += 1
            raise HTTPException(401, {"reason": "Not you"})
        seen.logins += 1
        seen.runners.append(peer.request.work.runner)
        peer.identify(name, expires=life and time.time() + life)
        return f"Hello, {name}"

    @live.room("count:{name}")
    async def count(peer: Peer, room: Room) -> int:
        if fault := seen.fault:
            seen.fault = None
            raise fault
        await room.join(peer, member=peer.id, meta="here")
        return seen.total

    @live.room("gated")
    async def gated(peer: Peer, room: Room, ticket: int) -> None:
        seen.tickets.append(ticket)
        await room.join(peer)

    @live.room("own")
    async def own(peer: Peer, room: Room) -> str:
        await until(lambda: peer.id == "ann" or seen.go.is_set())
        await room.join(peer, member=peer.id)
        return f"for {peer.id}"

    @live.room("large")
    async def large(peer: Peer, room: Room, size: int) -> str:
        seen.runs.append(size)
        await room.join(peer)
        return noise(size)

    @live.room("ids")
    async def ids(peer: Peer, room: Room) -> None:
        await room.join(peer, member=int(peer.id))

    @live.call
    async def describe(id: int, data: bytes, text: str) -> dict:
        return {"ids": [id, -id, 2**53 - 1], "data": data.hex(), "text": text, "float": 1234567890123456.5}

    @live.call
    async def echo(value: Any) -> Any:
        return value

    @live.call(idempotent=True)
    async def step(peer: Peer, number: int, pause: float) -> list[str]:
        seen.runs.append(number)
        names = sorted(room.name for room in peer.rooms)
        await asyncio.sleep(pause)
        return names

    @live.call(idempotent=True)
    async def whoami(peer: Peer, wait: bool = False) -> str:
        seen.runs.append(peer.id)
        await until(lambda: seen.go.is_set() or not wait)
        return peer.id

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
def runtime(runner, tmp_path_factory):
    """`runtime(kind)` starts Chromium or Node when a test first needs it."""
    exits = AsyncExitStack()

    @cache
    def runtime(kind):
        starting = chromium() if kind == "chromium" else node(kind, tmp_path_factory.mktemp(kind))
        return runner.run(exits.enter_async_context(starting))

    yield runtime
    runner.run(exits.aclose())


@pytest.fixture(params=["python", "ws"])
def connect(request, relay, runtime, exits):
    if request.param == "python":
        make = partial(Client, open_timeout=20)  # a short `patience` must not fail the first connection
    else:
        make = partial(javascript_client, runtime(request.param))
    url, quick = f"ws://127.0.0.1:{relay.port}/live", {"min_delay": 0.01, "max_delay": 0.1}
    yield lambda **options: exits.enter_async_context(make(url, **quick | options))
    if request.param == "chromium":
        errors, runtime("chromium").errors = runtime("chromium").errors, []
        assert errors == []


def only(*kinds):
    return pytest.mark.parametrize("connect", kinds, indirect=True)


everywhere = only("python", "chromium", "node", "ws")
also_released = only("python", "ws", "released")


def noise(size):
    """Text that compression cannot shrink much."""
    return base64.b64encode(random.Random(0).randbytes(size)).decode()[:size]


async def begun(live, call):
    """The task of a call that has reached the client, which may be in another process."""
    task = asyncio.create_task(call)
    await asyncio.sleep(0)
    await read(live, "state")
    return task


async def go_away(relay, live):
    relay.down = True
    relay.cut()
    await becomes(live, "state", "reconnecting")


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


@everywhere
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


@everywhere
async def test_a_refused_client_learns_why(connect):
    error = await failure(connect(auth={"name": "eve"}))
    assert (error.status, error.detail) == (401, {"reason": "Not you"})


@also_released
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


@only("python", "chromium", "node", "ws", "released")
async def test_a_deploy_fails_no_call_and_doubles_none(connect, deploy, seen):
    live = await connect()
    calls = asyncio.gather(*(live.call("pay", {"amount": n, "wait": n == 0}) for n in range(20)))
    await until(lambda: seen.runs)
    deploy()
    await until(lambda: seen.runners[0].draining)
    seen.go.set()
    assert await calls == seen.runs == list(range(20))
    await until(lambda: seen.logins == 2)


@also_released
async def test_a_stream_finishes_on_the_old_server_while_calls_go_to_the_new(connect, deploy, seen):
    live = await connect()
    stream = live.stream("numbers", {"count": 100, "wait_at": 1})
    assert await anext(stream) == 0
    deploy()
    await until(lambda: seen.logins == 2)
    assert await live.call("pay", {"amount": 1}) == 1
    seen.go.set()
    assert [each async for each in stream] == list(range(1, 100))


@also_released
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


@everywhere
async def test_a_silent_link_is_noticed_and_nothing_is_lost(connect, relay, app):
    live = await connect(patience=0.4)
    room = await live.subscribe("count:a")
    relay.silence()
    await app.room("count:a").publish("meanwhile")
    await live.call("say", {"text": "mine"})
    assert await messages(room, 2) == ["meanwhile", "mine"]


async def test_calls_are_held_while_away_up_to_a_bound(connect, relay):
    live = await connect(max_held=2)
    room = await live.subscribe("count:a")
    await go_away(relay, live)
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


@also_released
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


@also_released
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


@only("chromium")
async def test_an_aborted_stream_never_looks_complete_and_a_call_leaves_no_listener(connect):
    script = """{
      const stop = new AbortController(), { signal } = stop;
      const stream = it.stream("numbers", { count: 3 }, { signal });
      await stream.next();
      await it.call("pay", { amount: 1 });
      await it.call("pay", { amount: 2 });  // by now the other items and the stream's end have come
      stop.abort("aborted");
      const listeners = new Set();
      const counting = {
        throwIfAborted() {},
        addEventListener: (_, listener) => listeners.add(listener),
        removeEventListener: (_, listener) => listeners.delete(listener),
      };
      await it.call("say", { text: "x".repeat(20_000) }, { signal: counting }).catch(() => {});
      return [await stream.next().catch(String), listeners.size];
    }"""
    assert await (await connect()).run(script) == ["aborted", 0]


@only("chromium")
async def test_an_option_that_is_undefined_has_its_default(connect, relay):
    script = """{
      const live = new Client(given, { WebSocket: undefined, patience: undefined, auth: undefined });
      return live.call("whoami").finally(() => live.close());
    }"""
    assert await (await connect()).run(script, f"ws://127.0.0.1:{relay.port}/live") == "ann"


async def test_a_stream_that_is_cut_never_looks_complete(connect, relay):
    stream = (await connect()).stream("numbers", {"count": 3, "wait_at": 1})
    assert await anext(stream) == 0
    relay.cut()
    assert (await failure(anext(stream))).unknown


@also_released
async def test_expiry_is_a_reconnect_with_fresh_auth_that_loses_nothing(connect, seen):
    live = await connect(auth=lambda: {"life": 0.2})
    room, count = await live.subscribe("count:a"), 0
    while seen.logins < 4:
        await asyncio.gather(live.call("say", {"text": str(count)}), live.call("pay", {"amount": count}))
        count += 1
    assert await messages(room, count) == list(map(str, range(count)))
    assert [run for run in seen.runs if isinstance(run, int)] == list(range(count))


@also_released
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


# Logging in again


async def test_a_call_that_was_made_for_one_user_never_runs_as_another(connect, relay, seen):
    auth = {"name": "ann"}
    live = await connect(auth=lambda: auth)
    sent = asyncio.create_task(failure(live.call("whoami", {"wait": True})))
    await until(lambda: seen.runs)
    await go_away(relay, live)
    held = await begun(live, failure(live.call("whoami")))
    seen.expired.add("ann")  # for an attempt that has asked for `auth` already
    auth, relay.down = {"name": "bob"}, False
    assert [(error.status, error.unknown) for error in (await sent, await held)] == [
        (401, True),
        (401, False),
    ]
    assert await live.call("whoami") == "bob"
    assert seen.runs == ["ann", "bob"]
    seen.go.set()


async def test_another_user_never_has_the_state_of_the_last_one(connect, relay, seen):
    auth = {"name": "ann"}
    live = await connect(auth=lambda: auth)
    room = await live.subscribe("own")
    auth = {"name": "bob"}
    relay.cut()
    while (await anext(room)).type != "reset":
        pass
    assert (await read(room, "state"), await read(room, "members")) == (None, [])
    late = await begun(live, live.subscribe("own"))
    seen.go.set()
    assert await read(await late, "state") == await read(room, "state") == "for bob"


async def test_credentials_that_have_just_expired_are_asked_for_again(connect, relay, seen):
    live = await connect(auth=lambda: {"name": "ann"})
    seen.expired.add("ann")
    relay.cut()
    await until(lambda: seen.refusals >= 2)
    seen.expired.clear()
    assert await live.call("whoami") == "ann"


@pytest.mark.parametrize("kind", ["fixed", "new", "stale for long"])
async def test_any_other_refusal_of_a_reconnect_is_final(connect, relay, seen, kind, monkeypatch):
    auth = {"name": "ann"}
    live = await connect(auth=auth if kind == "fixed" else lambda: auth)
    seen.expired.add("ann")
    auth = {"name": "eve"} if kind == "new" else auth
    relay.cut()
    if kind == "stale for long":
        await until(lambda: seen.refusals >= 2)
        monkeypatch.setattr("framework.client.client.STALE_AUTH_GRACE", 0)
        if not isinstance(live, Client):
            await live.run("{ const now = Date.now; Date.now = () => now() + 10_000; }")
    assert (await failure(anext(live.messages))).status == 401
    assert kind == "stale for long" or seen.refusals == 1


async def test_events_go_on_when_the_token_expires_during_a_slow_call(connect, app, seen):
    live = await connect(auth=lambda: {} if seen.logins else {"life": 0.5})
    room = await live.subscribe("count:a")
    first = asyncio.create_task(live.call("pay", {"amount": 1, "wait": True}))
    second = asyncio.create_task(live.call("pay", {"amount": 2}))
    other = asyncio.create_task(live.subscribe("count:b"))
    await until(lambda: seen.logins == 2 and seen.runs)
    third = asyncio.create_task(live.call("pay", {"amount": 3}))
    await app.room("count:a").publish("meanwhile")
    assert await messages(room, 1) == ["meanwhile"]
    assert seen.runs == [1]
    seen.go.set()
    assert [await first, await second, await third] == seen.runs == [1, 2, 3]
    assert await read(await other, "members") == ["ann"]


# Subscriptions


async def test_a_first_subscription_is_tried_again_unless_its_handler_has_a_bug(connect, seen):
    live = await connect()
    for name, seen.fault in ("a", HTTPException(503)), ("b", HTTPException(429, "", {"retry-after": "0"})):
        assert await read(await live.subscribe(f"count:{name}"), "members") == ["ann"]
    for status in 500, 429:
        seen.fault = HTTPException(status)
        assert (await failure(live.subscribe("count:c"))).status == status


async def test_a_held_call_is_not_forbidden_because_its_room_failed_once(connect, relay, seen):
    live = await connect(max_delay=1)
    await live.subscribe("count:a")
    await go_away(relay, live)
    held = await begun(live, live.call("say", {"text": "held"}))
    seen.fault, relay.down = HTTPException(503), False
    [outcome] = await asyncio.gather(held, return_exceptions=True)
    assert outcome == "held" or outcome.status == 503


async def test_subscriptions_to_one_room_are_shared_and_counted(connect, app, seen):
    live, room = await connect(), app.room("count:a")
    first, second = await asyncio.gather(live.subscribe("count:a"), live.subscribe("count:a"))
    await room.publish(1)
    assert await messages(first, 1) == await messages(second, 1) == [1]
    seen.total = 5  # which only another run of the handler would see
    late = await live.subscribe("count:a", since="start")
    assert (await read(late, "state"), await read(late, "members")) == (0, ["ann"])
    for each in first, first, second:
        await each.unsubscribe()
    await live.call("say", {"text": "still in"})
    assert await messages(late, 2) == ["gap", "still in"]
    assert [event async for event in first if event.type == "message"] == []
    await late.unsubscribe()
    assert (await failure(live.call("say", {"text": "out"}))).status == 403


async def test_subscriptions_to_one_room_cannot_have_different_args(connect):
    live = await connect()
    await live.subscribe("gated", args={"ticket": 1})
    await live.subscribe("gated", args={"ticket": 1})
    with pytest.raises((ValueError, AssertionError), match="with other args"):
        await live.subscribe("gated", args={"ticket": 2})


async def test_args_may_be_a_function_which_is_called_for_each_attempt(connect, relay, seen):
    live, tickets = await connect(), iter(range(9))
    await live.subscribe("gated", args=lambda: {"ticket": next(tickets)})
    await go_away(relay, live)
    held = await begun(live, live.call("whoami"))
    relay.down = False
    await held
    assert seen.tickets == [0, 1]


async def test_an_args_function_may_make_a_call_and_its_failure_is_reported(connect, seen):
    async def ticket():
        return {"ticket": await live.call("pay", {"amount": 7})}

    live = await connect()
    if isinstance(live, Client):
        broken = await failure(live.subscribe("gated", args=lambda: {}["oops"]))
        await live.subscribe("gated", args=ticket)
    else:
        broken = await failure(live.run("it.subscribe('gated', { args: () => oops }).ready"))
        args = "async () => ({ ticket: await it.call('pay', { amount: 7 }) })"
        await live.run(f"void await it.subscribe('gated', {{ args: {args} }}).ready")
    assert (broken.status, "oops" in broken.detail, seen.tickets) == (400, True, [7])


@only("chromium", "node", "ws")
async def test_a_listener_that_is_added_after_ready_misses_nothing(connect, app):
    for number in range(20):
        await app.room("count:a").publish(number)
    await app.room("count:b").end()
    script = """{
      const [a, b] = ["a", "b"].map((name) => it.subscribe(`count:${name}`, { since: "start" }));
      await a.ready;
      await b.ready;
      const [heard, ended] = [[], new Promise((resolve) => b.on("end", resolve))];
      await new Promise((resolve) => a.on("message", (number) => heard.push(number) === 20 && resolve()));
      await ended;
      return heard;
    }"""
    assert await (await connect()).run(script) == list(range(20))


@only("python", "node")
async def test_random_requests_keep_their_order_and_their_rooms_through_expiries(connect, seen):
    """Each call must find the rooms that the client had subscribed to when it made that call."""
    rng, live = random.Random(2), await connect(auth=lambda: {"life": 0.1})
    rooms, calls, expected = {}, [], []
    while seen.logins < 8 or len(calls) < 30:
        name = f"count:{rng.choice('abc')}"
        if rng.random() < 0.6:
            args = {"number": len(calls), "pause": rng.choice([0, 0, 0.03])}
            calls.append(await begun(live, live.call("step", args)))
            expected.append(sorted(rooms))
        elif name in rooms:
            await rooms.pop(name).unsubscribe()
        else:
            rooms[name] = await live.subscribe(name, args=rng.choice([{}, dict]))
    assert await asyncio.gather(*calls) == expected
    assert seen.runs == list(range(len(calls)))


# Jobs


@pytest.fixture
def job(app, seen, monkeypatch):
    """It yields numbers, each once `seen.total` is above it."""
    monkeypatch.setattr("framework.jobs.worker._GATHER_TIME", 0)
    monkeypatch.setattr("framework.jobs.worker.BEAT_INTERVAL", 0.05)

    @app.job
    async def numbers(count: int, status: int = 0) -> AsyncIterator[int]:
        for number in range(count):
            await until(lambda number=number: number < seen.total)
            yield number
        if status:
            raise HTTPException(status, "No more")

    return numbers


async def outcome(job):
    """Its items, and the status of the error that followed them."""
    items = []
    try:
        async for item in job:
            items.append(item)
    except CallError as error:
        return items, error.status
    return items, None


async def test_a_job_is_followed_from_its_first_item_through_broken_links(job, connect, relay, app, seen):
    live = await connect()
    assert (await failure(live.follow("count:a"))).status == 404
    await job.start("count:a", {"count": 40})
    first = await live.follow("count:a")
    assert (await read(first, "name"), await read(first, "status")) == ("numbers", "running")
    for seen.total in range(1, 38):  # on the last link, more updates than a stream has credit for
        if seen.total < 3:
            relay.cut()
        await becomes(first, "items", list(range(seen.total)))
    late = await live.follow("count:a")
    seen.total = 40
    assert await outcome(first) == await outcome(late) == await outcome(first) == (list(range(40)), None)
    assert await read(first, "status") == "done"

    async def has_left():
        return not await app.room("count:a").members()

    await until(has_left)


async def test_a_job_is_followed_through_expiries(job, connect, seen):
    live = await connect(auth=lambda: {"life": 0.2})
    await job.start("count:a", {"count": 3})
    followed = await live.follow("count:a")
    for seen.total in 1, 2, 3:
        await until(lambda logins=seen.logins: seen.logins > logins)
    assert await outcome(followed) == ([0, 1, 2], None)


async def test_followed_jobs_outlast_a_full_queue_of_calls_and_a_new_user(job, connect, relay, seen):
    auth = {"name": "ann"}
    live = await connect(auth=lambda: auth, max_held=1)
    await job.start("count:a", {"count": 1})
    await live.subscribe("count:a")
    jobs = [await live.follow("count:a") for _ in range(2)]
    await go_away(relay, live)
    auth, seen.total, relay.down = {"name": "bob"}, 1, False
    assert [await outcome(each) for each in jobs] == [([0], None)] * 2


@only("python")
async def test_a_followed_job_does_not_keep_its_rooms_messages(job, connect, app):
    await job.start("count:a", {"count": 1})
    live = await connect()
    followed, room = await live.follow("count:a"), await live.subscribe("count:a")
    await app.room("count:a").publish("unread")
    await messages(room, 1)
    await followed.close()
    assert [event async for event in followed._subscription] == []
    await job.cancel("count:a")


async def test_a_job_that_does_not_end_as_done_raises_after_its_items(job, connect, seen):
    live, seen.total = await connect(), 2
    await job.start("count:a", {"count": 2, "status": 503})
    await job.start("count:b", {"count": 3})
    failed, cancelled, closed = [await live.follow(f"count:{name}") for name in "abb"]
    for each in cancelled, closed:
        await becomes(each, "items", [0, 1])
    await closed.close()
    await job.cancel("count:b")
    found = [(await outcome(each), await read(each, "status")) for each in (failed, cancelled, closed)]
    assert found == [(([0, 1], 503), "failed"), (([0, 1], 410), "cancelled"), (([0, 1], 503), "running")]


async def test_the_rooms_handler_decides_who_follows_a_job(job, connect, relay, app, seen):
    live = await connect()
    for name in "count:a", "gated":
        await job.start(name, {"count": 2})
    assert (await failure(live.follow("gated"))).status == 422
    seen.fault = HTTPException(500)
    assert (await failure(live.follow("count:a"))).status == 500
    seen.fault = HTTPException(503)
    removed, kept = await live.follow("count:a"), await live.follow("gated", args={"ticket": 1})
    await app.room("count:a").remove("ann")
    await app.room("gated").end()
    assert await outcome(removed) == ([], 403)
    seen.total = 1
    await becomes(kept, "items", [0])
    relay.cut()
    seen.total = 2
    assert await outcome(kept) == ([0, 1], None)


async def test_followed_jobs_leave_places_for_calls_and_end_with_the_client(job, connect):
    live = await connect()
    await job.start("count:a", {"count": 1})
    jobs = [await live.follow("count:a") for _ in range(4)]
    assert (await failure(live.follow("count:a"))).status == 429
    assert await live.call("whoami") == "ann"
    await jobs.pop().close()
    jobs.append(await live.follow("count:a"))
    await live.close()
    assert [await outcome(each) for each in jobs] == [([], 503)] * 4
    await job.cancel("count:a")


# Values


@only("python", "chromium")
async def test_large_integers_and_bytes_survive_the_trip(connect):
    id, text = 1234567890123456701, '\\":1234567890123456701,"\\'
    ann, bob = await connect(auth={"name": str(id)}), await connect(auth={"name": str(id + 1)})
    answer = await ann.call("describe", {"id": id, "data": b"\0\xff", "text": text})
    assert answer == {"ids": [id, -id, 2**53 - 1], "data": "00ff", "text": text, "float": 1234567890123456.5}
    room = await ann.subscribe("ids")
    await bob.subscribe("ids")
    await becomes(room, "members", [id, id + 1])


@only("chromium")
async def test_random_json_comes_back_as_it_went(connect):
    def value(depth):
        number = rng.choice([-1, 1]) * (rng.choice([0, 2**53, 10**16, 2**63 - 9]) + rng.randint(-2, 2))
        text = "".join(rng.choices(['"', "\\", ":", ",", "[", "\n", "é", "e", "-", str(number)], k=6))
        if not depth:
            return rng.choice([number, text, rng.random() * 1e15, rng.random() / 1e9, None, True])
        return rng.choice([[value(depth - 1) for _ in range(4)], {text: value(depth - 1)}])

    rng, live = random.Random(1), await connect()
    for sent in ([value(rng.randrange(3)) for _ in range(20)] for _ in range(10)):
        assert await live.call("echo", {"value": sent}) == sent


@only("chromium", "node")
async def test_a_value_that_json_would_spoil_is_refused_by_name(connect):
    live = await connect()
    for value in "new Blob(['x'])", "new Map()", "new Set([1])", "NaN", "new Date(NaN)", "Int8Array.of(1)":
        refusal = await live.run(f"it.call('pay', {{ amount: {value} }}).catch(String)")
        assert refusal.startswith('TypeError: "amount" cannot be sent')
    for data in "Uint8Array.of(9, 1, 2).subarray(1)", "(globalThis.Buffer ?? Uint8Array).from([1, 2])":
        assert (await live.run(f"it.call('describe', {{ id: 1, text: '', data: {data} }})"))["data"] == "0102"


@only("chromium")
async def test_a_client_works_behind_a_proxy_as_in_vue(connect):
    script = """{
      const isPlain = (value) => /Object|Array/.test(Object.prototype.toString.call(value));
      const get = (target, key, receiver) => reactive(Reflect.get(target, key, receiver));
      const reactive = (value) => (isPlain(value) ? new Proxy(value, { get }) : value);
      const { live } = reactive({ live: it });
      const room = reactive(live.subscribe("count:a"));
      const heard = new Promise((resolve) => room.on("message", resolve));
      await live.call("say", { text: "hi" });
      const found = [await heard, room.members, room.presence];
      for await (const number of live.stream("numbers", { count: 1 })) found.push(number);
      room.unsubscribe();
      live.close();
      return [...found, live.state];
    }"""
    assert await (await connect()).run(script) == ["hi", ["ann"], [["ann", "here"]], 0, "closed"]


# Networks and pages


@everywhere
async def test_a_refused_connection_is_tried_again_without_waiting_for_silence(connect, relay):
    async def has_failed():
        return await (read(live, "error") if isinstance(live, Client) else live.run("it.error?.status"))

    live = await connect(patience=600)
    async with relay.refusing():
        await until(has_failed)
    assert await live.call("whoami") == "ann"


@only("python", "chromium")
async def test_a_large_state_on_a_slow_link_is_not_taken_for_silence(connect, relay, seen):
    live = await connect(patience=0.5)
    relay.rate = 200_000
    room = await live.subscribe("large", args={"size": 340_000})
    assert await read(room, "state") == noise(340_000)
    # If it were taken for silence, Python would never get it, and JavaScript only at the third attempt, when
    # it has twice doubled its patience. A second attempt may be due to a pause of a busy machine.
    assert isinstance(live, Client) or len(seen.runs) < 3


async def test_a_large_event_on_a_slow_link_arrives(connect, relay, app):
    room = await (await connect(patience=0.5)).subscribe("count:a")
    relay.rate = 200_000
    await app.room("count:a").publish(noise(180_000))
    assert await messages(room, 1) == [noise(180_000)]


@pytest.fixture
def browser(runtime):
    return runtime("chromium").page.context.browser


async def test_a_page_in_the_back_forward_cache_is_absent_until_it_returns(browser, app, seen, server):
    """Playwright loses hold of a page that comes back from the cache, so the pages drive themselves."""

    @app.get("/elsewhere")
    async def elsewhere():
        return HTMLResponse("<script>fetch('/absent').then(() => history.back())</script>")

    @app.get("/absent")
    async def absent():
        async def is_absent():
            return await app.room("count:a").members() == []

        await until(is_absent)
        await app.room("count:a").publish(7)

    script = """async () => {
      const live = new (await import("/live/client.js")).Client("/live");
      const room = await live.subscribe("count:a").ready;
      room.on("message", (amount) => live.call("pay", { amount }));
      setTimeout(() => (location = "/elsewhere"));
    }"""
    async with await browser.new_page() as page:
        await page.goto(server.url)
        await page.evaluate(script)
        await until(lambda: seen.runs == [7])
        assert (await app.room("count:a").members(), seen.logins) == (["ann"], 2)


async def test_an_insecure_url_on_a_secure_page_is_explained(browser):
    script = """async () => {
      const live = new (await import("/client.js")).Client("ws://site.test/live?token=secret");
      await new Promise((resolve) => live.on("state", resolve));
      return [live.state, live.error.detail];
    }"""
    page = await browser.new_page()
    await page.route("**/*", lambda route: route.fulfill(content_type="text/html", body=""))
    await page.route(
        "**/client.js", lambda it: it.fulfill(content_type="text/javascript", body=gateway_client())
    )
    await page.goto("https://site.test/")  # answered by the routes above, with no network
    state, detail = await page.evaluate(script)
    await page.close()
    assert (state, "insecure" in detail, "secret" in detail) == ("closed", True, False)
