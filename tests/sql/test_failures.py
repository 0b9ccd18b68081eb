"""Kills and outages at chosen moments. test_model.py has them at random ones."""

import asyncio
import time
from contextlib import closing

import httpx
import pytest
from sqlalchemy import Engine, event, select

from framework.client import Client
from framework.sql import relay
from framework.sql.tables import outbox
from tests.sql.desk import Desk, Note, messages_before, read
from tests.sql.model_tables import Entry, create_tables
from tests.support.programs import free_port
from tests.support.redis import RedisServer
from tests.support.relay import Relay
from tests.support.waiting import until


async def test_a_worker_that_is_killed_around_the_commit_changes_nothing(postgres_url, cli, tmp_path):
    create_tables(postgres_url, ["ann"])
    server = cli("run", "tests.sql.model_app:app", "--port", 0, env={"DATABASE_URL": postgres_url})
    async with Client(f"{server.ws_url}/live", auth={"user": "ann"}, max_delay=0.1) as ann:
        subscription, answers = await ann.subscribe("log"), []
        for when in ("before_commit", "after_commit", "after_relay"):
            answers.append(await ann.call("add_and_die", {"when": when, "marker": str(tmp_path / when)}))
            # The loop has to keep running, so that the client learns of the kill before its next call.
            await asyncio.to_thread(server.expect, "replacing it", count=len(answers))
            await until(lambda: not read(postgres_url, select(outbox.c.id)))  # the last kill is at a delete
        await ann.call("announce", {"text": "the end"})
        heard = await messages_before(subscription, {"text": "the end"})
    assert (
        [each["id"] for each in heard] == answers == read(postgres_url, select(Entry.id).order_by(Entry.id))
    )
    assert answers == [2, 3, 4]  # the run that did not commit has used up the first id


async def test_an_outage_of_the_backplane_only_delays_and_shows_in_the_metrics(sqlite_url, stack, tmp_path):
    desk, redis = Desk(sqlite_url), stack.enter_context(closing(RedisServer(tmp_path)))
    port = free_port()

    @desk.live.call
    async def add(tx: desk.Tx, text: str) -> None:
        tx.add(Note(text=text))
        await desk.room.publish(text)

    @desk.live.call
    async def remove(tx: desk.Tx) -> None:
        await desk.room.remove("bob")

    async def metric(name):
        async with httpx.AsyncClient(verify=False) as http:
            text = (await http.get(f"http://127.0.0.1:{port}/metrics")).text
        return float(text.partition(f"\nframework_outbox_{name}{{")[2].split()[1])

    async def has_backlog(count):
        return await metric("backlog") == count

    async with (
        Relay(redis.port) as link,
        desk.serving(backplane=f"redis://127.0.0.1:{link.port}", metrics_port=port) as client,
    ):
        link.down = True
        link.cut()
        for text in "ab":
            await client.call("add", {"text": text})
        removing = asyncio.ensure_future(client.call("remove"))
        await until(lambda: has_backlog(3))
        assert await metric("age_seconds") > 0
        assert not removing.done()  # its caller relies on the removal once it has returned
        link.down = False
        await removing
        assert await desk.heard() == ["a", "b"]
        await until(lambda: has_backlog(0))
        assert await metric("age_seconds") == 0


@pytest.fixture
def on_statement(stack):
    """`on_statement(function)` calls it with the text of each statement, on any engine."""

    def listen(function):
        def listener(connection, cursor, statement, *_):
            function(statement)

        event.listen(Engine, "before_cursor_execute", listener)
        stack.callback(event.remove, Engine, "before_cursor_execute", listener)

    return listen


async def test_rows_that_cannot_be_deleted_are_still_heard_once(sqlite_url, monkeypatch, on_statement):
    monkeypatch.setattr(relay, "SWEEP_INTERVAL", 0.02)
    desk, refused = Desk(sqlite_url), []

    @desk.live.call
    async def add(tx: desk.Tx) -> None:
        await desk.room.publish("a")

    @on_statement
    def refuse_deletes(statement):
        if statement.startswith("DELETE FROM framework_outbox") and len(refused) < 3:
            refused.append(statement)
            raise OSError("The disk is full.")

    async with desk.serving() as client:
        await client.call("add")
        await until(lambda: len(refused) == 3 and not read(sqlite_url, select(outbox.c.id)))
        assert await desk.heard() == ["a"]


async def test_handlers_that_hold_the_whole_pool_do_not_stop_the_relay(postgres_url):
    desk = Desk(postgres_url, pool_size=1, max_overflow=0)

    @desk.live.call
    async def hold(tx: desk.Tx):
        yield await tx.scalar(select(1))
        await asyncio.Future()

    async with desk.serving() as client:
        stream = client.stream("hold")
        await anext(stream)
        assert await desk.heard() == []
        await stream.aclose()


async def test_an_idle_worker_makes_one_query_for_each_sweep(sqlite_url, monkeypatch, on_statement):
    assert relay.SWEEP_INTERVAL > 0.5
    monkeypatch.setattr(relay, "SWEEP_INTERVAL", 0.05)
    desk, times = Desk(sqlite_url), []

    @on_statement
    def note(statement):
        if not statement.startswith("DELETE FROM framework_results"):  # once a minute, and first at the start
            times.append(time.monotonic())

    async with desk.serving():
        times.clear()
        await until(lambda: len(times) > 9)
        assert times[9] - times[3] >= 6 * 0.05  # the first few may still belong to the start
