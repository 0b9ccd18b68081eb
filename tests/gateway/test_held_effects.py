"""Effects wait for the dependencies that yield, with any database library."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing

import httpx
import pytest

from framework import (
    BackgroundTasks,
    BackplaneUnavailable,
    Call,
    Depends,
    FileResponse,
    HTTPException,
    Peer,
    Room,
    StreamingResponse,
    WebSocket,
    effects,
)
from framework.client import CallError
from framework.rooms.loop_rooms import LoopRooms
from framework.testing import AsyncTestClient
from tests.support.waiting import until


@pytest.fixture
def log():
    return []


@pytest.fixture
def tx(log):
    async def transaction(commit_fails: bool = False):
        try:
            yield
        except BaseException:
            log.append("rollback")
            raise
        if commit_fails:
            raise OSError("The commit failed.")
        log.append("commit")

    return [Depends(transaction)]


@pytest.fixture
def start(app, live, exits):
    """Gives a client, a gateway's client, and a function for what room "news" has had since the last time."""

    @live.connect
    async def connect(peer: Peer):
        peer.identify("ann")

    @live.room("news")
    async def news(peer: Peer, room: Room):
        await room.join(peer, member="ann")

    async def start():
        client = await exits.enter_async_context(AsyncTestClient(app, raise_server_exceptions=False))
        user = await exits.enter_async_context(client.gateway("/live"))
        events = await user.subscribe("news")

        async def heard():
            await app.room("news").publish("mark")
            found = []
            while (event := await anext(events)).data != "mark":
                found += [event.data] if event.type == "message" else []
            return found

        return client, user, heard

    return start


@pytest.mark.parametrize("over", ["http", "gateway"])
async def test_subscribers_hear_what_was_committed_and_nothing_else(app, live, tx, log, start, over):
    async def save(refuse: bool = False):
        news = app.room("news")
        log.append([await news.publish(1), await news.publish(2)])
        await news.publish("at once", now=True)
        await news.publish("typing", history=False)
        if refuse:
            raise HTTPException(409)

    app.post("/save", dependencies=tx)(save), live.call(dependencies=tx)(save)
    client, user, heard = await start()

    async def attempt(**arguments):
        if over == "http":
            return (await client.post("/save", params=arguments)).status_code
        try:
            return await user.call("save", arguments) or 204
        except CallError as error:
            return error.status

    assert (await attempt(), await heard()) == (204, ["at once", "typing", 1, 2])
    assert log == [[None, None], "commit"]
    assert (await attempt(refuse=True), await heard()) == (409, ["at once", "typing"])
    assert (await attempt(commit_fails=True), await heard()) == (500, ["at once", "typing"])


async def test_every_kind_of_effect_waits(app, live, tx, start):
    @app.post("/ban", dependencies=tx)
    async def ban():
        await live.send("ann", "Goodbye")
        await app.room("news").remove("ann")
        await app.room("news").end()
        await live.disconnect("ann")

    client, user, heard = await start()
    assert (await client.post("/ban?commit_fails=1")).status_code == 500
    await live.send("ann", "Still here")
    assert (await heard(), (await anext(user.messages)).data) == ([], "Still here")
    await client.post("/ban")
    assert (await anext(user.messages)).data == "Goodbye"
    await until(lambda: user.state == "closed")


async def test_a_plain_def_holds_what_it_publishes_from_its_thread(app, tx, start):
    @app.post("/save", dependencies=tx)
    def save():
        return [app.room("news").publish_threadsafe("saved").result()]

    client, _, heard = await start()
    assert ((await client.post("/save?commit_fails=1")).status_code, await heard()) == (500, [])
    assert ((await client.post("/save")).json(), await heard()) == ([None], ["saved"])


async def test_nothing_is_held_before_the_transaction_or_after_the_request(app, tx, start):
    answered, tasks = asyncio.Event(), []

    async def audit():
        await app.room("news").publish("tried")

    async def later():
        await answered.wait()
        await app.room("news").publish("later")

    @app.post("/save", dependencies=[Depends(audit), *tx])
    async def save():
        tasks.append(asyncio.create_task(later()))

    client, _, heard = await start()
    await client.post("/save?commit_fails=1")
    tasks[0].get_loop().call_soon_threadsafe(answered.set)
    await until(tasks[0].done)
    assert await heard() == ["tried", "later"]


async def test_nothing_is_held_in_a_stream_or_a_socket(app, live, tx, start):
    async def items() -> AsyncIterator[str]:
        yield await app.room("news").publish("streamed")

    @app.get("/stream", dependencies=tx)
    async def stream():
        await app.room("news").publish("committed")
        return StreamingResponse(items())

    @app.websocket("/socket", dependencies=tx)
    async def socket(ws: WebSocket):
        await ws.send(await app.room("news").publish("socket"))
        await ws.wait_closed()

    live.call(dependencies=tx)(items)
    client, user, heard = await start()
    async with client.websocket_connect("/socket") as ws:
        cursors = [(await client.get("/stream")).text, await ws.receive()]
    cursors += [each async for each in user.stream("items")]
    assert all(each.startswith("1.") for each in cursors)
    assert sorted(await heard()) == ["committed", "socket", "streamed", "streamed"]


@pytest.mark.parametrize("over", ["http", "gateway"])
async def test_a_stream_whose_reader_leaves_rolls_back(app, live, tx, log, start, over, caplog):
    async def transfer(tasks: BackgroundTasks) -> AsyncIterator[str]:
        tasks.add_task(log.append, "receipt")
        yield "debited"
        await asyncio.Future()

    @app.get("/transfer", dependencies=tx)
    async def route(tasks: BackgroundTasks):
        await app.room("news").publish("transferred")
        return StreamingResponse(transfer(tasks))

    live.call(dependencies=tx)(transfer)
    client, user, heard = await start()
    if over == "http":
        async with client.stream("GET", "/transfer") as response, aclosing(response.aiter_raw()) as pieces:
            await anext(pieces)
    else:
        async with aclosing(user.stream("transfer")) as items:
            await anext(items)
    await until(lambda: log)
    assert (await heard(), log, "Traceback" in caplog.text) == ([], ["rollback"], False)


async def test_a_commit_that_fails_behind_a_stream_or_a_file_cuts_it(app, tx, start, tmp_path):
    (tmp_path / "large").write_bytes(bytes(600_000)), (tmp_path / "small").write_bytes(b"ab")
    app.get("/file/{name}", dependencies=tx)(lambda name: FileResponse(tmp_path / name))
    app.get("/chunks", dependencies=tx)(lambda: StreamingResponse(iter(["a", "b"])))
    app.get("/sized", dependencies=tx)(lambda: StreamingResponse(iter("ab"), headers={"content-length": "2"}))
    client, *_ = await start()
    for path, size in {"/file/large": 600_000, "/chunks": 2, "/sized": 2}.items():
        assert len((await client.get(path)).content) == size
        with pytest.raises(httpx.TransportError):
            await client.get(f"{path}?commit_fails=1")
    assert (await client.get("/file/small?commit_fails=1")).status_code == 500


async def test_an_outage_after_the_commit_only_delays_and_doubles_nothing(app, tx, start, monkeypatch):
    @app.post("/save", dependencies=tx)
    async def save():
        await app.room("news").publish("saved")

    client, _, heard = await start()
    publish, failures = LoopRooms.publish, ["before", "after"]

    async def failing(*arguments, **options):
        failure = failures.pop(0) if failures else None
        cursor = None if failure == "before" else await publish(*arguments, **options)
        if failure:
            raise BackplaneUnavailable
        return cursor

    monkeypatch.setattr(LoopRooms, "publish", failing)
    assert ((await client.post("/save")).status_code, await heard()) == (204, ["saved"])


async def test_too_many_held_effects_fail_the_request(app, tx, log, start, monkeypatch, caplog):
    @app.post("/save", dependencies=tx)
    async def save():
        for number in range(3):
            await app.room("news").publish(number)

    monkeypatch.setattr(effects, "MAX_HELD", 2)
    client, _, heard = await start()
    assert ((await client.post("/save")).status_code, await heard(), log) == (500, [], ["rollback"])
    assert "pass now=True" in caplog.text


@pytest.mark.parametrize("threadsafe", [False, True])
async def test_a_retry_has_the_key_of_the_publish_that_failed(live, start, monkeypatch, threadsafe):
    publish, unanswered = LoopRooms.publish, [b"first"]

    async def lose_the_first_answer(rooms, room, options, kind, data, *rest):
        cursor = await publish(rooms, room, options, kind, data, *rest)
        if data in unanswered:
            unanswered.clear()
            raise BackplaneUnavailable("The answer was lost.")
        return cursor

    @live.call(idempotent=True)
    async def close(peer: Peer, call: Call):
        def send(text):
            room = peer.room("news")
            if threadsafe:
                return asyncio.wrap_future(room.publish_threadsafe(text, key=call.id))
            return room.publish(text, key=call.id)

        await asyncio.gather(send("first"), send("second"), return_exceptions=True)
        await send("first")
        await send("third")

    client, _, heard = await start()
    monkeypatch.setattr(LoopRooms, "publish", lose_the_first_answer)
    async with client.websocket_connect("/live", "framework.v1") as ws:
        call = {"type": "call", "name": "close", "key": "k" * 16}
        for id, request in enumerate([{"type": "hello"}, {"type": "subscribe", "room": "news"}, call], 1):
            await ws.send_json({"id": id} | request)
        while (answer := await ws.receive_json()).get("id") != 3:
            pass
    assert (answer["type"], unanswered, await heard()) == ("result", [], ["first", "second", "third"])


@pytest.mark.parametrize("held", [False, True])
async def test_a_call_may_use_its_id_as_the_key_of_two_messages(live, tx, start, held):
    @live.call(idempotent=True, dependencies=tx if held else [])
    async def close(peer: Peer, call: Call):
        for text in ("closed", "archived"):
            await peer.room("news").publish(text, key=call.id)

    client, _, heard = await start()
    async with client.websocket_connect("/live", "framework.v1") as ws:
        call = {"type": "call", "name": "close", "key": "k" * 16}
        requests = [{"type": "hello"}, {"type": "subscribe", "room": "news"}, call, call | {"repeat": True}]
        for id, request in enumerate(requests, 1):
            await ws.send_json({"id": id} | request)
        while (answer := await ws.receive_json()).get("id") != 4:
            pass
    assert (answer["type"], await heard()) == ("result", ["closed", "archived"])
