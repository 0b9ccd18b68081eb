"""Jobs and their timers in a `Database`, on SQLite and on PostgreSQL."""

import asyncio
import threading
import time
from datetime import UTC, datetime, timedelta, timezone

import pytest
from sqlalchemy import func, select

from framework import HTTPException, Room
from framework.client import CallError
from framework.sql import relay
from framework.sql.tables import outbox
from tests.jobs.site import opened
from tests.sql.desk import Desk, Note, read
from tests.support.waiting import until


@pytest.fixture
def desk(url, monkeypatch):
    monkeypatch.setattr(relay, "SWEEP_INTERVAL", 0.05)
    monkeypatch.setattr(relay, "_POSTPONE_TIME", timedelta(seconds=0.05))
    desk = Desk(url)
    desk.gate, desk.runs = threading.Event(), []
    desk.gate.set()
    desk.waiting = lambda: read(url, select(func.count()).select_from(outbox))[0]

    @desk.app.job
    async def note(tx: desk.Tx, room: Room, text: str) -> None:
        desk.runs.append(text)
        await desk.room.publish(text)
        await opened(desk.gate)
        tx.add(Note(text=text))

    async def act(room: str, text: str = "", at: float | datetime | None = None, fails: bool = False) -> None:
        await (note.start(room, {"text": text}, at=at) if text else note.cancel(room))
        if fails:
            raise HTTPException(400)

    @desk.live.call
    async def in_tx(
        tx: desk.Tx, room: str, text: str = "", at: float | None = None, fails: bool = False
    ) -> None:
        await act(room, text, at, fails)

    desk.live.call("bare")(act)
    desk.note = note
    return desk


@pytest.mark.parametrize("call", ["in_tx", "bare"])
async def test_a_timer_is_moved_or_cancelled_outlasts_a_restart_and_starts_once(desk, call):
    later = time.time() + 3600
    async with desk.serving() as client:
        for room in "moved", "cancelled", "far":
            await client.call(call, {"room": room, "text": room, "at": later})
        await client.call(call, {"room": "cancelled"})
        assert desk.runs == []
    async with desk.serving(workers=2) as client:
        soon = datetime.now(timezone(timedelta(hours=5))) + timedelta(seconds=0.1)
        await client.call(
            call, {"room": "moved", "text": "soon", "at": soon if call == "bare" else soon.timestamp()}
        )
        await until(lambda: desk.runs)
        assert datetime.now(UTC) >= soon
        await until(lambda: desk.notes() and desk.waiting() == 1)
        assert await desk.heard() == ["soon"]
    assert desk.runs == ["soon"]
    assert desk.waiting() == 1


async def test_a_timer_does_not_wait_for_the_next_sweep(desk, monkeypatch):
    monkeypatch.setattr(relay, "SWEEP_INTERVAL", 600)
    async with desk.serving() as client:
        await client.call("in_tx", {"room": "a", "text": "soon", "at": time.time() + 0.1})
        await until(lambda: desk.runs)


async def test_a_rollback_undoes_a_start_and_a_cancel_undoes_the_job(desk):
    desk.gate.clear()
    async with desk.serving() as client:
        for at in None, 0:
            with pytest.raises(CallError):
                await client.call("in_tx", {"room": "a", "text": "never", "at": at, "fails": True})
        await client.call("in_tx", {"room": "a", "text": "cancelled"})
        await until(lambda: desk.runs)
        await client.call("in_tx", {"room": "a"})
        desk.gate.set()
        await client.call("in_tx", {"room": "a", "text": "kept"})
        await until(desk.notes)
        assert await desk.heard() == desk.notes() == ["kept"]
    assert desk.runs == ["cancelled", "kept"]


async def test_a_timer_waits_while_its_room_has_a_job_running(desk):
    desk.gate.clear()
    async with desk.serving(workers=2) as client:
        await client.call("in_tx", {"room": "a", "text": "first"})
        await client.call("in_tx", {"room": "a", "text": "second", "at": 0})
        await until(lambda: read(desk.url, select(outbox.c.due_at).where(outbox.c.name != ""))[0].year > 1970)
        assert desk.runs == ["first"]
        desk.gate.set()
        await until(lambda: len(desk.notes()) == 2 and not desk.waiting())
    assert desk.runs == ["first", "second"]


async def test_a_cancel_takes_what_came_before_it_and_nothing_after(desk):
    note = desk.note

    @desk.app.job
    async def other() -> None: ...

    @desk.live.call
    async def twice(tx: desk.Tx) -> None:
        for text in "running", "waiting":  # both pass the check, as two racing calls would
            await note.start("a", {"text": text})

    @desk.live.call
    async def replace(tx: desk.Tx, by_other: bool) -> None:
        await (other if by_other else note).cancel("a")
        await note.start("a", {"text": "last"}, at=None if by_other else 0)

    desk.gate.clear()
    async with desk.serving() as client:
        await client.call("twice")
        await until(
            lambda: desk.runs and read(desk.url, select(outbox.c.id).where(outbox.c.due_at.is_not(None)))
        )
        with pytest.raises(CallError, match="409"):
            await client.call("replace", {"by_other": True})
        await client.call("replace", {"by_other": False})
        desk.gate.set()
        await until(lambda: desk.notes() and not desk.waiting())
    assert (desk.runs, desk.notes()) == (["running", "last"], ["last"])


async def test_a_cancel_takes_a_start_that_no_relay_has_found_to_be_waiting_yet(desk):
    @desk.live.call
    async def regret(tx: desk.Tx) -> None:
        for text in "first", "second":
            await desk.note.start("a", {"text": text})
        await desk.note.cancel("a")

    desk.gate.clear()
    async with desk.serving() as client:
        await client.call("regret")
        await until(lambda: not desk.waiting())
        desk.gate.set()
    assert "second" not in desk.runs


async def test_timers_for_which_there_is_no_space_stay_in_the_database(desk):
    desk.gate.clear()
    async with desk.serving(max_jobs=2) as client:
        due = time.time() + 0.3
        for room in "abcde":
            await client.call("in_tx", {"room": room, "text": room, "at": due})
        await until(lambda: len(desk.runs) == 2 and desk.waiting() == 3)
        desk.gate.set()
        await until(lambda: len(desk.notes()) == 5)
    assert sorted(desk.runs) == list("abcde")


async def test_a_server_that_is_stopping_leaves_its_timers_for_the_next(sqlite_url, monkeypatch):
    monkeypatch.setattr(relay, "SWEEP_INTERVAL", 0.02)
    desk, rung = Desk(sqlite_url), []

    @desk.app.job
    async def ring() -> None:
        rung.append(True)

    @desk.app.job
    async def set_while_stopping() -> None:
        await until(lambda: not desk.app.jobs.has_space)
        await ring.start("r", at=0)
        await asyncio.sleep(0.2)  # ten sweeps

    async with desk.serving():
        await set_while_stopping.start("other")
        await until(lambda: any(worker.runner.jobs for worker in desk.app.jobs.workers.values()))
    assert rung == []
    async with desk.serving():
        await until(lambda: rung)


def test_a_time_without_a_zone_is_refused(sqlite_url):
    async def ring() -> None: ...

    with pytest.raises(ValueError, match="time zone"):
        asyncio.run(Desk(sqlite_url).app.job(ring).start("r", at=datetime(2030, 1, 1)))
