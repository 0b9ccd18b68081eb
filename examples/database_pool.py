"""A pool of database connections that each worker opens in its lifespan.

Run `pip install aiosqlite` and `framework run examples.database_pool:app`. Notes go to $NOTES_DB or notes.db.
"""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Annotated

import aiosqlite

from framework import App, Depends, Request

POOL_SIZE = 4


@dataclass
class Note:
    text: str


async def lifespan(app: App) -> AsyncIterator[dict]:
    pool: asyncio.Queue[aiosqlite.Connection] = asyncio.Queue()
    async with AsyncExitStack() as stack:
        for _ in range(POOL_SIZE):
            db = await stack.enter_async_context(aiosqlite.connect(os.environ.get("NOTES_DB", "notes.db")))
            pool.put_nowait(db)
        await db.execute("CREATE TABLE IF NOT EXISTS notes (id INTEGER PRIMARY KEY, text TEXT NOT NULL)")
        yield {"pool": pool}


async def transaction(request: Request) -> AsyncIterator[aiosqlite.Connection]:
    db = await request.state.pool.get()
    try:
        yield db
        await db.commit()
    except BaseException:
        await db.rollback()
        raise
    finally:
        request.state.pool.put_nowait(db)


Db = Annotated[aiosqlite.Connection, Depends(transaction)]

app = App(lifespan=lifespan)


@app.post("/notes", status_code=201)
async def add_note(note: Note, db: Db) -> Note:
    await db.execute("INSERT INTO notes (text) VALUES (?)", [note.text])
    return note


@app.get("/notes")
async def list_notes(db: Db) -> list[Note]:
    return [Note(*row) for row in await db.execute_fetchall("SELECT text FROM notes ORDER BY id")]
