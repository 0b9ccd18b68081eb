"""What `db.transaction` stores, and what subscribers then hear."""

import asyncio
import json
import threading
from contextlib import aclosing, suppress

import pytest
from sqlalchemy import func, insert, select, update
from sqlalchemy.exc import IntegrityError
from websockets.asyncio.client import connect

from framework import HTTPException, Peer, Response
from framework.client import CallError, Client
from framework.sql import results
from framework.sql.tables import outbox
from tests.sql.desk import Desk, Note, messages_before, read
from tests.support.waiting import until


@pytest.fixture
def desk(url):
    desk = Desk(url)
    desk.app.exception_handler(IntegrityError)(lambda request, error: Response(status_code=409))
    return desk


async def status_of(call):
    with pytest.raises(CallError) as caught:
        await call
    return caught.value.status


async def test_subscribers_hear_what_commits_and_nothing_else(desk):
    @desk.live.call
    async def add(tx: desk.Tx, text: str, refuse: bool = False) -> None:
        tx.add(Note(text=text))
        assert await desk.room.publish(text) is None
        if refuse:
            raise HTTPException(400)

    @desk.app.post("/notes")
    async def post(tx: desk.Tx, text: str) -> None:
        tx.add(Note(text=text))
        await desk.room.publish(text)

    async with desk.serving() as client:
        await client.call("add", {"text": "a"})
        assert await status_of(client.call("add", {"text": "a"})) == 409  # the commit fails
        assert await status_of(client.call("add", {"text": "b", "refuse": True})) == 400
        assert [(await desk.http.post("/notes?text=c")).status_code for _ in range(2)] == [204, 409]
        assert await desk.heard() == desk.notes() == ["a", "c"]
    assert read(desk.url, select(outbox.c.id)) == []


async def test_every_kind_of_effect_goes_through_the_outbox(desk):
    messages = ["text \0 é", b"\xff\0", {"id": 2**70, "text": "\0"}, None]

    @desk.live.call
    async def everything(tx: desk.Tx, peer: Peer) -> None:
        for message in messages:
            await desk.room.publish(message)
        desk.db.publish(tx, "notes", "in its place")
        await desk.room.publish("once", key="k")
        await desk.room.publish("twice", key="k")
        await desk.room.publish("not for the caller", exclude=peer)
        await desk.live.send("bob", "direct")
        await desk.room.remove("bob")
        await desk.room.publish("not for bob")
        await desk.room.end()
        await desk.room.publish("too late")

    async with desk.serving() as ann, desk.http.gateway("/live", auth={"user": "bob"}) as bob:
        bobs, heard_by_bob = await bob.subscribe("notes"), []
        await ann.call("everything")
        common = [*messages, "in its place", "once"]
        assert [each.data async for each in desk.subscription if each.type == "message"] == [
            *common,
            "not for bob",
        ]
        with pytest.raises(CallError, match="403"):
            async for event in bobs:
                heard_by_bob += [event.data] * (event.type == "message")
        assert heard_by_bob == [*common, "not for the caller"]
        assert (await anext(bob.messages)).data == "direct"
    assert read(desk.url, select(outbox.c.id)) == []


async def test_a_handler_may_commit_and_roll_back_by_itself(desk):
    async def add(tx, text):
        await desk.room.publish(text)
        await tx.execute(insert(Note).values(text=text))

    @desk.live.call(idempotent=True)
    async def several(tx: desk.Tx) -> None:
        await add(tx, "rolled back")
        await tx.rollback()
        await add(tx, "a")
        with suppress(IntegrityError):
            async with tx.begin_nested():
                await add(tx, "a")
        async with tx.begin_nested():
            await add(tx, "b")
        await tx.commit()
        await desk.room.publish("rolled back with no statement")
        await tx.rollback()
        await tx.commit()
        await add(tx, "refused")
        raise HTTPException(400)

    async with desk.serving() as client:
        assert await status_of(client.call("several")) == 400
        assert await desk.heard() == desk.notes() == ["a", "b"]


async def test_a_stream_that_is_cut_commits_nothing(desk):
    closed = threading.Event()

    @desk.live.call
    async def transfer(tx: desk.Tx):
        await tx.execute(insert(Note).values(text="debit"))
        desk.db.publish(tx, "notes", "debit")
        try:
            yield 1
            await asyncio.Future()
        finally:
            closed.set()

    async with desk.serving() as client:
        async with aclosing(client.stream("transfer")) as items:
            await anext(items)
        await until(closed.is_set)
        assert await desk.heard() == desk.notes() == []


async def test_one_who_subscribes_between_the_publish_and_the_commit_hears_it(desk):
    published, go_on = threading.Event(), threading.Event()

    @desk.live.room("counted")
    async def counted(tx: desk.Tx, peer: Peer) -> int:
        await desk.app.room("counted").join(peer)
        return await tx.scalar(select(func.count(Note.id)))

    @desk.live.call
    async def add(tx: desk.Tx) -> None:
        await tx.execute(insert(Note).values(text="a"))
        await desk.app.room("counted").publish("a")
        published.set()
        await until(go_on.is_set)

    async with desk.serving() as ann, desk.http.gateway("/live") as bob:
        adding = asyncio.ensure_future(ann.call("add"))
        await until(published.is_set)
        subscription = await bob.subscribe("counted")
        go_on.set()
        await adding
        assert (subscription.state, await messages_before(subscription, "a")) == (0, [])


async def test_transactions_on_one_row_are_heard_in_the_order_of_their_commits(desk):
    @desk.live.call(concurrent=True)
    async def count(tx: desk.Tx) -> None:
        note = await tx.get(Note, 1, with_for_update=True)
        note.text = str(int(note.text) + 1)
        await desk.room.publish(int(note.text))

    @desk.live.call
    async def begin(tx: desk.Tx) -> None:
        tx.add(Note(id=1, text="0"))

    async with desk.serving(workers=2) as ann, desk.http.gateway("/live") as bob:
        await ann.call("begin")
        await asyncio.gather(*(each.call("count") for each in [ann, bob] * 10))
        assert await desk.heard() == list(range(1, 21))


class Wire:
    """A client that chooses its calls' keys, as one does when it repeats a call."""

    def __init__(self, ws):
        self._ws, self._id = ws, 0

    @classmethod
    async def open(cls, exits, server, user="ann"):
        url = f"ws://127.0.0.1:{server.listener.address[1]}/live"
        wire = cls(await exits.enter_async_context(connect(url, subprotocols=["framework.v1"])))
        await wire.ask(type="hello", auth={"user": user})
        return wire

    async def ask(self, **message):
        self._id += 1
        await self._ws.send(json.dumps({"id": self._id, **message}))
        answer = json.loads(await self._ws.recv())
        return answer.get("status") or answer["data"]

    def call(self, name, key="k", **fields):
        return self.ask(type="call", name=name, key=key * 20, **fields)


async def test_a_repeat_gets_the_first_answer_even_while_the_first_run_goes_on(desk, serve, exits):
    runs = []

    @desk.live.call(idempotent=True)
    async def add(tx: desk.Tx, peer: Peer, refuse: bool = False) -> str:
        runs.append(text := f"{peer.id} {len(runs)}")
        tx.add(Note(text=text))
        for message in text, "and more":
            await desk.room.publish(message)
        await asyncio.sleep(0.05)
        if refuse:
            raise HTTPException(400)
        return text

    server = serve(desk.app, workers=2)
    listener = await exits.enter_async_context(Client(f"{server.url}/live"))
    desk.subscription = await listener.subscribe("notes")
    ann, ann_again, bob = [await Wire.open(exits, server, user) for user in ("ann", "ann", "bob")]
    assert await asyncio.gather(ann.call("add"), ann_again.call("add", repeat=True)) == ["ann 0"] * 2
    assert await ann.call("add", repeat=True) == "ann 0"
    assert await bob.call("add", repeat=True) == "bob 1"  # the same key, but not his answer
    assert await ann.call("add", "x", args={"refuse": True}) == 400
    assert await ann.call("add", "x", repeat=True) == "ann 3"  # a failure is not stored
    assert desk.notes() == ["ann 0", "bob 1", "ann 3"]
    assert await desk.heard() == [message for text in desk.notes() for message in (text, "and more")]


async def test_a_call_that_commits_early_is_not_run_again(desk, serve, exits):
    @desk.live.call(idempotent=True)
    async def add(tx: desk.Tx, text: str) -> str:
        await tx.rollback()
        tx.add(Note(text=text))
        await tx.commit()
        if text == "then fails":
            raise HTTPException(400)
        return text

    ann = await Wire.open(exits, serve(desk.app))
    assert [await ann.call("add", args={"text": text}) for text in "ab"] == ["a", "a"]
    assert [await ann.call("add", "x", args={"text": text}) for text in ("then fails", "c")] == [400, 503]
    assert desk.notes() == ["a", "then fails"]


async def test_results_are_pruned_when_they_expire(desk, engine, monkeypatch):
    monkeypatch.setattr("framework.sql.relay._PRUNE_INTERVAL", 0.05)

    @desk.live.call(idempotent=True)
    async def answer(tx: desk.Tx, number: int) -> int:
        return number

    table = results.results
    async with desk.serving() as client:
        await asyncio.gather(*(client.call("answer", {"number": number}) for number in range(2)))
        with engine.begin() as connection:
            [expiry] = connection.scalars(select(table.c.expires_at).where(table.c.result == b"0"))
            past = expiry - results.LIFE
            connection.execute(update(table).where(table.c.result == b"0").values(expires_at=past))
            connection.execute(insert(table), [{"key": b"%d" % n, "expires_at": past} for n in range(1500)])
        await until(lambda: read(desk.url, select(table.c.result)) == [b"1"])
