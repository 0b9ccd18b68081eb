"""Handlers that take a moment, so that a failure finds them half way. `DATABASE_URL` names their database."""

import asyncio
import os
import random
import signal
from pathlib import Path
from typing import Annotated, Literal

from sqlalchemy import Engine, delete, event, select
from sqlalchemy.exc import DBAPIError, IntegrityError
from sqlalchemy.ext.asyncio import AsyncSession

from framework import App, Depends, HTTPException, Peer, Response, Room
from framework.sql import Database
from tests.sql.model_tables import Access, Counter, Entry, add_entry

PUBLISHES_EARLY = bool(os.environ.get("PUBLISHES_EARLY"))  # a fault, for the model test to find

app = App()
live = app.gateway("/live")
db = Database(app, os.environ["DATABASE_URL"])
Tx = Annotated[AsyncSession, Depends(db.transaction)]

app.get("/pid")(lambda: os.getpid())
for kind, status in (IntegrityError, 409), (DBAPIError, 503), (OSError, 503):
    app.exception_handler(kind)(lambda request, error, status=status: Response(status_code=status))


@live.connect
async def connect(peer: Peer, user: str) -> None:
    peer.identify(user)


@live.room("log", history=1_000_000)
async def log(peer: Peer, room: Room, tx: Tx) -> None:
    if not await tx.scalar(select(Access.user).where(Access.user == peer.id)):
        raise HTTPException(403)
    await asyncio.sleep(random.uniform(0, 0.02))  # in which a removal may come
    await room.join(peer)


@live.call(idempotent=True)
async def add(tx: Tx, text: str, fails: Literal["", "handler", "commit"] = "") -> int:
    number = await tx.run_sync(add_entry, text)
    await app.room("log").publish({"number": number, "text": text}, now=PUBLISHES_EARLY)
    await asyncio.sleep(random.uniform(0, 0.005))
    if fails == "handler":
        raise HTTPException(409)
    if fails == "commit":
        tx.add(Counter(id=1, value=0))
    return number


@live.call(idempotent=True)
async def grant(tx: Tx, user: str) -> None:
    await tx.merge(Access(user=user))


@live.call(idempotent=True)
async def revoke(tx: Tx, user: str, by: Literal["remove", "refresh"]) -> None:
    await tx.execute(delete(Access).where(Access.user == user))
    await (app.room("log").remove(user) if by == "remove" else app.room("log").refresh())


@live.call
async def announce(text: str) -> None:
    await app.room("log").publish({"text": text})


def _die_once(marker: str) -> None:
    if not Path(marker).exists():
        Path(marker).touch()
        os.kill(os.getpid(), signal.SIGKILL)


@live.call(idempotent=True)
async def add_and_die(
    tx: Tx, when: Literal["before_commit", "after_commit", "after_relay"], marker: str
) -> int:
    """The first run kills its worker at the given moment."""
    tx.add(entry := Entry(number=0, text=when))
    await tx.flush()
    await app.room("log").publish({"id": entry.id})
    if when == "after_relay":
        _die_before_deleting.append(marker)
    else:
        event.listen(tx.sync_session, when, lambda _: _die_once(marker))
    return entry.id


_die_before_deleting = []


@event.listens_for(Engine, "before_cursor_execute")
def _before_statement(connection, cursor, statement, *_):
    if _die_before_deleting and statement.startswith("DELETE FROM framework_outbox"):
        _die_once(_die_before_deleting.pop())
