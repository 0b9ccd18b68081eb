"""What a gateway's handlers are given, and what becomes of their results and errors."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Annotated

import pydantic
import pytest

from framework import (
    App,
    BackgroundTasks,
    Call,
    Cookie,
    Depends,
    Form,
    Header,
    HTTPException,
    JSONResponse,
    Peer,
    Room,
    RoomOptions,
    WebSocket,
)
from framework.client import CallError, pending, subscription
from framework.rooms.backplanes.hub.hub import Hub
from framework.testing import AsyncTestClient, TestClient, WebSocketRefused
from tests.support.waiting import until


@pytest.fixture
def client(app, stack):
    return stack.enter_context(TestClient(app, raise_server_exceptions=False))


@pytest.fixture
def connect(client, exits):
    return lambda **options: exits.enter_async_context(client.gateway("/live", **options))


@pytest.fixture
def bare(client, stack):
    """`bare(**auth)` gives a welcomed socket with no client library."""

    def open(**auth):
        ws = stack.enter_context(client.websocket_connect("/live", "framework.v1"))
        ws.send_json({"type": "hello", "id": 1, "auth": auth})
        assert ws.receive_json()["type"] == "result"
        return ws

    return open


async def refusal(awaitable):
    with pytest.raises(CallError) as caught:
        await awaitable
    return str(caught.value)


@dataclass
class Point:
    x: int


class Booking(pydantic.BaseModel):
    day: date
    seats: int = pydantic.Field(gt=0)


async def test_arguments_are_validated_and_results_limited_as_for_routes(live, connect):
    @live.call("book.add")
    def book(booking: Booking, points: list[Point] = []) -> Point:  # noqa: B006
        return {"x": booking.day.year + sum(point.x for point in points), "secret": 1}

    user, booking = await connect(), {"day": "2024-01-01", "seats": 1}
    assert await user.call("book.add", {"booking": booking, "points": [Point(1)]}) == {"x": 2025}
    assert "'booking' is required" in await refusal(user.call("book.add"))
    assert "seats" in await refusal(user.call("book.add", {"booking": booking | {"seats": 0}}))
    assert "$[0].x" in await refusal(user.call("book.add", {"booking": booking, "points": [{"x": ""}]}))
    assert "no argument 'pints'" in await refusal(user.call("book.add", {"booking": booking, "pints": []}))
    assert "400" in await refusal(user.call("book.add", [booking]))


async def test_dependencies_last_for_one_call_and_a_failed_commit_is_a_500(app, live, connect, client):
    log = []

    async def transaction(fail: bool = False):
        log.append("begin")
        yield
        if fail:
            raise OSError("The disk is full")
        log.append("commit")

    def visitor(theme: Annotated[str, Cookie()], x_team: Annotated[str, Header()]):
        return [theme, x_team]

    @live.call(dependencies=[Depends(transaction)])
    async def save(who: Annotated[list, Depends(visitor)], tasks: BackgroundTasks):
        tasks.add_task(log.append, "mailed")
        return who

    client.cookies["theme"] = "dark"
    user = await connect(headers={"x-team": "red"})
    assert log == []
    assert await user.call("save") == ["dark", "red"]
    await until(lambda: log == ["begin", "commit", "mailed"])
    assert await refusal(user.call("save", {"fail": True})) == "500: Internal Server Error"
    app.dependency_overrides[visitor] = lambda: "nobody"
    assert await user.call("save") == "nobody"
    await until(lambda: log[3:] == ["begin", "begin", "commit", "mailed"])


async def test_a_streams_dependencies_end_with_it_and_see_its_error(live, connect):
    log = []

    async def resource():
        try:
            yield
        except HTTPException:
            log.append("rolled back")
            raise

    @live.call(dependencies=[Depends(resource)])
    async def points() -> AsyncIterator[Point]:
        yield {"x": 1, "secret": 2}
        raise HTTPException(409)

    stream = (await connect()).stream("points")
    assert await anext(stream) == {"x": 1}
    assert (await refusal(anext(stream)), log) == ("409: Conflict", ["rolled back"])


async def test_the_apps_dependencies_guard_a_connection_but_not_the_script():
    def guard(x_key: Annotated[str, Header()]):
        pass

    app = App(dependencies=[Depends(guard)])
    app.gateway("/live").connect(lambda: "in")
    async with AsyncTestClient(app) as client:
        assert "x-key" in await refusal(client.gateway("/live").__aenter__())
        async with client.gateway("/live", headers={"x-key": "1"}) as user:
            assert user.welcome == "in"
        assert "javascript" in (await client.get("/live/client.js")).headers["content-type"]


async def test_exception_handlers_give_a_calls_status_and_detail(app, live, connect):
    app.exception_handler(KeyError)(lambda request, error: JSONResponse({"detail": "No such thing"}, 404))
    live.call("find")(lambda: {}["thing"])
    assert await refusal((await connect()).call("find")) == "404: No such thing"


@pytest.mark.parametrize(
    "error", [ValueError("secret"), SystemExit(), HTTPException(400, print), HTTPException(400, ["\ud800"])]
)
async def test_a_crash_is_a_500_that_is_logged_once_and_keeps_the_socket(live, connect, caplog, error):
    @live.call
    async def crash(really: bool):
        if really:
            raise error

    user = await connect()
    assert await refusal(user.call("crash", {"really": True})) == "500: Internal Server Error"
    assert await user.call("crash", {"really": False}) is None
    assert caplog.text.count("the gateway's handler for 'crash'") == 1


async def test_a_test_client_raises_a_calls_crash(app, live):
    live.call("crash")(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError), TestClient(app) as client:
        async with client.gateway("/live") as user:
            await refusal(user.call("crash"))


async def test_ids_differ_between_calls_and_do_not_give_away_the_key(live, bare):
    @live.call(idempotent=True)
    async def identify(call: Call):
        return call.id

    ws, ids = bare(), []
    for id, key in enumerate(["a" * 16, "a" * 16, "b" * 16], 2):
        ws.send_json({"type": "call", "id": id, "name": "identify", "key": key, "repeat": id == 3})
        ids.append(ws.receive_json()["data"])
    assert ids[0] == ids[1] != ids[2] and "aaaa" not in ids[0]


async def test_rooms_are_denied_by_default(app, live, connect, caplog):
    @live.room("{any:path}")
    async def anything(peer: Peer, room: Room, any: str):
        await (app.room("other") if any == "elsewhere" else room).join(peer)

    @live.room("ticket:{id}")
    async def ticket(id: int):
        return "secret"

    @live.room("late")
    async def late(peer: Peer, room: Room):
        await room.join(peer, member="ann")
        await room.publish("secret")
        raise HTTPException(402)

    user = await connect()
    assert await refusal(user.subscribe("ticket:7")) == "403: You may not subscribe to 'ticket:7'."
    assert "'id' is invalid" in await refusal(user.subscribe("ticket:x"))
    assert "write it as 7" in await refusal(user.subscribe("ticket:007"))
    assert "404" in await refusal(user.subscribe(live.handlers.inbox_name("bob")))
    assert "8,192" in await refusal(user.subscribe("x" * 9000))
    assert "402" in await refusal(user.subscribe("late"))
    assert await app.room("late").members() == []
    assert "500" in await refusal(user.subscribe("elsewhere"))
    assert "joins only the room that its client has asked for" in caplog.text
    with pytest.raises(HTTPException, match="the gateway's own"):
        app.room(live.handlers.inbox_name("bob"))


async def test_subscriptions_are_bounded_and_a_crowd_gets_no_presence(stack):
    app = App(rooms={"*": RoomOptions(announce=False)})

    @app.gateway("/live", max_subscriptions=2).room("{name}")
    async def anything(peer: Peer, room: Room):
        await room.join(peer, member="ann")
        await room.members()

    async with stack.enter_context(TestClient(app)).gateway("/live") as user:
        first, _ = await user.subscribe("a"), await user.subscribe("b")
        assert await refusal(user.subscribe("c")) == "429: A socket may have 2 subscriptions at once."
        await first.unsubscribe()
        assert (await user.subscribe("c")).members == []


def test_what_is_published_while_the_state_is_read_follows_it(live, bare):
    @live.room("a")
    async def room(peer: Peer, room: Room):
        await room.join(peer)
        await room.publish("meanwhile")
        return "state"

    ws = bare()
    ws.send_json({"type": "subscribe", "id": 2, "room": "a"})
    assert [ws.receive_json()["data"] for _ in range(3)] == [None, "state", "meanwhile"]


def test_an_expired_peer_gets_nothing_more_though_a_call_keeps_its_socket_open(app, live, bare):
    @live.connect
    async def connect(peer: Peer):
        peer.identify("ann", expires=datetime.now(UTC) + timedelta(hours=1))

    @live.room("a")
    async def room(peer: Peer, room: Room):
        await room.join(peer, member=peer.id)

    @live.call
    async def slow(peer: Peer):
        peer._expire()  # as its timer would
        await peer.room("a").publish("too late")
        await live.send("ann", "too late")
        return await peer.room("a").members()

    ws = bare()
    ws.send_json({"type": "subscribe", "id": 2, "room": "a"})
    ws.send_json({"type": "call", "id": 3, "name": "slow", "key": "k" * 16})
    heard = [ws.receive_json()]
    while heard[-1]["type"] != "leaving":
        heard.append(ws.receive_json())
    assert "too late" not in str(heard)
    assert heard[-2:] == [{"type": "result", "id": 3, "data": ["ann"]}, {"type": "leaving", "running": []}]


async def test_an_expiry_in_milliseconds_is_refused_rather_than_never_reached(live, connect):
    @live.connect
    async def log_in(peer: Peer):
        with pytest.raises(ValueError, match="milliseconds"):
            peer.identify("ann", expires=time.time() * 1000)
        return peer.id is None or "identified"

    assert (await connect()).welcome is True


async def test_expiry_ends_a_stream_and_stale_auth_is_refused(live, connect):
    @live.connect
    async def log_in(peer: Peer):
        peer.identify("ann", expires=time.time() + lives.pop())

    @live.call
    async def endless(peer: Peer):
        yield 1
        peer._expire()  # as its timer would
        await asyncio.Future()

    lives = [-1, 3600]
    user = await connect()
    stream = user.stream("endless")
    assert await anext(stream) == 1
    assert "401" in await refusal(anext(stream))
    assert await refusal(anext(user.messages)) == "401: The credentials have expired."


async def test_a_call_is_not_repeated_once_its_key_may_be_forgotten(live, connect, monkeypatch):
    runs = []

    @live.call(idempotent=True)
    async def cut(peer: Peer):
        runs.append(1)
        peer.request.channel.abort()

    monkeypatch.setattr(pending, "REPEAT_FOR", 0)
    assert "unknown" in await refusal((await connect()).call("cut"))
    assert runs == [1]


async def test_a_reader_that_is_far_behind_gets_a_gap(live, connect, monkeypatch):
    @live.room("a")
    async def room(peer: Peer, room: Room):
        await room.join(peer)
        for number in range(5):
            last = await room.publish(bytes([number]))
        return last

    monkeypatch.setattr(subscription, "MAX_UNREAD", 3)
    events = await (await connect()).subscribe("a")
    await until(lambda: events.cursor == events.state)
    assert [(await anext(events))[:2] for _ in range(3)] == [
        ("gap", None),
        ("message", b"\3"),
        ("message", b"\4"),
    ]


async def test_a_wrong_address_or_protocol_is_explained(live, client):
    assert "404" in await refusal(client.gateway("/wrong/path").__aenter__())
    with pytest.raises(WebSocketRefused, match=r"framework\.v1"), client.websocket_connect("/live", "v2"):
        pass


async def takes_socket(ws: WebSocket): ...
async def takes_room(room: Room): ...
async def takes_form(name: Annotated[str, Form()]): ...
async def takes_lock(lock: asyncio.Lock): ...
def plain(): ...


def generator():
    yield


@pytest.mark.parametrize(
    ("register", "advice"),
    [
        (lambda live: live.call(takes_socket), "Take a Peer"),
        (lambda live: live.call(takes_room), r"peer\.room"),
        (lambda live: live.call(takes_form), "no form"),
        (lambda live: live.call(takes_lock), "'lock'"),
        (lambda live: live.call(generator), "async def"),
        (lambda live: live.call(rate=10), r"\(10, 60\)"),
        (lambda live: [live.call(plain), live.call(plain)], "already"),
        (lambda live: [live.connect(plain), live.connect(plain)], "already"),
        (lambda live: [live.room(name)(takes_room) for name in ("a:{x}", "a:{y}")], "already"),
        (lambda live: live.room("a")(plain), "async def"),
        (lambda live: live.room(takes_room), "needs a pattern"),
    ],
)
def test_a_mistake_is_reported_at_registration(live, register, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        register(live)


async def test_observers_see_each_handlers_run_and_its_crash(app, live, connect):
    seen = []

    @app.observe
    async def watch(work):
        try:
            yield
        finally:
            seen.append((work.kind, work.name, type(work.subject), type(work.crash).__name__))

    live.call("crash")(lambda: 1 / 0)
    await refusal((await connect()).call("crash"))
    await until(lambda: len(seen) == 2)
    assert seen == [("call", "connect", Call, "NoneType"), ("call", "crash", Call, "ZeroDivisionError")]


async def test_a_handler_that_no_longer_joins_after_a_gap_ends_the_subscription(live, connect):
    allowed = [False, True]

    @live.room("a")
    async def room(peer: Peer, room: Room):
        if allowed.pop():
            await room.join(peer)

    events = await (await connect()).subscribe("a", since="1.0.5")
    assert (await anext(events)).type == "gap"
    assert "403" in await refusal(anext(events))


async def test_an_early_handle_has_the_gateways_history(app, live, connect):
    early = app.room("a")

    @live.room("a", history=10)
    async def room(peer: Peer, room: Room):
        await room.join(peer)

    @live.call(concurrent=True)
    async def name(peer: Peer):
        return peer.room("a").name

    user = await connect()
    await early.publish("kept")
    events = await user.subscribe("a", since="start")
    assert (await anext(events)).data == "kept"
    assert await asyncio.gather(user.call("name"), events.unsubscribe()) == ["a", None]


async def test_a_client_that_leaves_while_its_inbox_opens_leaves_no_work_behind(live, client, monkeypatch):
    works = []

    @live.connect
    async def log_in(peer: Peer):
        peer.identify("ann")
        works.append(asyncio.current_task())

    monkeypatch.setattr(Hub, "send_snapshot", lambda *_: works.append("subscribed"))
    with client.websocket_connect("/live", "framework.v1") as ws:
        ws.send_json({"type": "hello", "id": 1})
        await until(lambda: "subscribed" in works)
    await until(works[0].done)


async def test_an_id_that_is_too_long_is_refused(live, connect):
    @live.connect
    async def log_in(peer: Peer, name: str):
        peer.identify(name)

    assert "400: A user's id may have up to 8,192 bytes" in await refusal(connect(auth={"name": "x" * 9000}))


def model_with(annotation, **config):
    return pydantic.create_model("Upload", data=(annotation, ...), __config__=config)


@pytest.mark.parametrize(
    ("annotation", "is_decoded"),
    [
        (list[bytes], True),
        (model_with(pydantic.Base64Bytes), True),
        (model_with(list[pydantic.Base64Bytes] | None), True),
        (list[model_with(bytes, val_json_bytes="base64")], True),
        (model_with(bytes), False),
        (list[model_with(model_with(bytes | None))], False),
        (Annotated[bytes, pydantic.Field(max_length=3)], False),
    ],
)
def test_bytes_that_pydantic_would_leave_as_base64_are_refused_at_registration(live, annotation, is_decoded):
    async def upload(file: annotation) -> None: ...

    if is_decoded:
        assert live.call(upload) is upload
    else:
        with pytest.raises(TypeError, match="Base64Bytes"):
            live.call(upload)
