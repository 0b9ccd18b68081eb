"""Publishing from other programs: through `db.publish`, or by inserting rows."""

import json
import random
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import event, insert, select, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from framework import App, Peer, Room
from framework.client import CallError
from framework.sql import Database, metadata
from framework.sql.tables import outbox
from tests.sql.desk import Base, Desk, Note, messages_before, read
from tests.sql.model_tables import blocking_engine


def write_rows(engine, *effects):
    with engine.begin() as connection:
        rows = [{"effect": each if isinstance(each, str | bytes) else json.dumps(each)} for each in effects]
        connection.execute(text("INSERT INTO framework_outbox (effect) VALUES (:effect)"), rows)


def publish(data, room="notes", **fields):
    return {"type": "publish", "room": room, "data": data, **fields}


def stored(url):
    return [json.loads(each)["data"] for each in read(url, select(outbox.c.effect).order_by(outbox.c.id))]


async def test_any_session_publishes_when_it_commits(url, engine):
    desk, db = Desk(url), Database(App(), url)  # the second is never served
    async_engine, scoped = create_async_engine(url), scoped_session(sessionmaker(engine))
    async with desk.serving():
        with Session(engine) as session:
            db.publish(session, "notes", "rolled back")
            session.rollback()
            db.publish(session, "notes", "blocking")
            session.commit()
            db.publish(session, "notes", "never committed")
        async with AsyncSession(async_engine) as session, session.begin():
            db.publish(session, "notes", {"async": True})
        db.publish(scoped, "notes", b"scoped")
        scoped.commit()
        assert await messages_before(desk.subscription, b"scoped") == ["blocking", {"async": True}]
    await async_engine.dispose()


def test_effects_are_inserted_after_the_apps_rows(sqlite_url):
    """That is what makes their ids follow the order of commits."""
    db, engine, tables = Database(App(), sqlite_url), blocking_engine(sqlite_url), []
    for each in (metadata, Base.metadata):
        each.create_all(engine)
    event.listen(engine, "before_cursor_execute", lambda *given: tables.extend(given[2].split()[2:3]))
    with Session(engine) as session, session.begin():
        db.publish(session, "notes", "a")
        with session.begin_nested():
            pass
        session.add(Note(text="a"))
    assert tables[-2:] == ["notes", "framework_outbox"]


def test_random_savepoints_keep_the_effects_of_the_rows_that_they_keep(postgres_url):
    db, engine, rng = Database(App(), postgres_url), blocking_engine(postgres_url), random.Random(1)
    for each in (metadata, Base.metadata):
        each.create_all(engine)
    with engine.connect() as connection, Session(connection) as session:
        for number in range(600):
            savepoint, root = session.get_nested_transaction(), session.get_transaction()
            match rng.choice(["write"] * 3 + ["savepoint"] * 2 + ["inner", "outer", "session"]):
                case "write":
                    session.add(Note(id=number, text=str(number)))
                    db.publish(session, "notes", str(number))
                case "savepoint":
                    session.begin_nested()
                case "inner" if savepoint:
                    rng.choice([savepoint.commit, savepoint.rollback])()
                case "outer" if root:
                    root.commit()  # which releases the savepoints that are open
                case "session":
                    rng.choice([session.commit, session.rollback, session.close])()
    kept = read(postgres_url, select(Note.text).order_by(Note.id))
    assert stored(postgres_url) == kept
    assert len(kept) > 50


@pytest.mark.parametrize("moment", ["before_commit", "after_flush"])
def test_a_listener_may_publish_during_the_commit(sqlite_url, moment):
    db, engine = Database(App(), sqlite_url), blocking_engine(sqlite_url)
    for each in (metadata, Base.metadata):
        each.create_all(engine)
    with Session(engine) as session:
        event.listen(session, moment, lambda *_: [db.publish(session, "notes", n.text) for n in session.new])
        session.add(Note(text="a"))
        session.commit()
    assert stored(sqlite_url) == ["a"]


def test_mistakes_are_refused_at_once(sqlite_url):
    db = Database(App(), sqlite_url)
    with pytest.raises(TypeError, match="takes a Session"):
        db.publish(sessionmaker(), "notes", "a")
    with pytest.raises(ValueError, match="gateway's own"):
        db.publish(Session(), "$gateway:/live 1", "a")
    with pytest.raises(RuntimeError, match="only on a worker's loop"):
        db.engine.connect()


@pytest.mark.parametrize("by_rows", [True, False])
async def test_another_program_can_cause_each_type_of_effect(url, engine, by_rows):
    desk, allowed = Desk(url), {"ann", "bob", "cat"}

    @dataclass
    class Public:
        id: int

    @desk.live.room("typed", events=Public)
    async def typed(peer: Peer, room: Room) -> None:
        if peer.id in allowed:
            await room.join(peer, member=peer.id)

    async def hear(subscription):
        heard = []
        try:
            async for each in subscription:
                heard += [each.data] * (each.type == "message")
        except CallError as error:
            heard.append(error.status)
        return heard

    async with (
        desk.serving() as ann,
        desk.http.gateway("/live", auth={"user": "bob"}) as bob,
        desk.http.gateway("/live", auth={"user": "cat"}) as cat,
    ):
        subscriptions = [await each.subscribe("typed") for each in (ann, bob, cat)]
        allowed.remove("cat")
        with Session(engine) as session, session.begin():
            desk.db.publish(session, "typed", {"id": 0, "password": "secret"})
        effects = [
            *[publish({"id": 1, "password": "secret"}, "typed", key="k")] * 2,
            {"type": "remove", "room": "typed", "member": "bob"},
            {"type": "refresh", "room": "typed"},
            publish({"id": 2}, "typed"),
            {"type": "end", "room": "typed"},
        ]
        if by_rows:
            write_rows(engine, *effects)
        else:
            with Session(engine) as session, session.begin():
                for fields in map(dict, effects):
                    getattr(desk.db, fields.pop("type"))(session, **fields)
        first = [{"id": 0}, {"id": 1}]
        assert [await hear(each) for each in subscriptions] == [[*first, {"id": 2}], *[[*first, 403]] * 2]


async def test_a_bad_row_is_set_aside_and_blocks_no_other(url, engine, caplog):
    desk = Desk(url)
    bad = [
        "{",
        "[]",
        {"type": "other"},
        publish(1, "$gateway:x"),
        publish(1, "x" * 9000),
        publish(1, extra=1),
    ]
    bad += [{"type": "encoded", "room": "notes", "data": "{"}, {"type": "\0"}, "[" * 100_000]
    bad += [b'{"type": "publish", "room": "notes", "data": "\xff"}'] * (engine.name == "sqlite")
    async with desk.serving():
        write_rows(engine, publish("before"), *bad, publish("after"))
        assert await desk.heard() == ["before", "after"]
    errors = read(url, select(outbox.c.error))
    assert len(errors) == len(bad) == caplog.text.count("has been set aside")
    assert all(errors)


async def test_rows_that_were_written_while_no_server_ran_are_relayed_in_order(url, engine, monkeypatch):
    monkeypatch.setattr("framework.sql.relay._BATCH_SIZE", 10)
    monkeypatch.setattr("framework.sql.relay._MAX_UNDELETED", 50)
    desk, now = Desk(url), datetime.now(UTC)
    metadata.create_all(engine)
    write_rows(engine, *(publish(number, "kept") for number in range(65)))
    with engine.begin() as connection:
        for name, due_at in ("later", now + timedelta(hours=1)), ("due", now):
            effect = json.dumps(publish(name, "kept"))
            connection.execute(insert(outbox).values(effect=effect, name=name, due_at=due_at))

    @desk.live.room("kept", history=1000)
    async def kept(peer: Peer, room: Room) -> None:
        await room.join(peer)

    async with desk.serving(workers=2) as client:
        assert await messages_before(await client.subscribe("kept", since="start"), "due") == list(range(65))
    assert stored(url) == ["later"]
