"""Jobs that yield at a steady rate, and timers. With `DATABASE_URL`, it has a database."""

import asyncio
import os
import random
import time
from collections.abc import AsyncIterator
from typing import Annotated

from framework import App, Depends, Job, Peer, Room

TOKEN = " token"

app = App()
live = app.gateway("/live", max_calls=2000, max_subscriptions=1000)
may_begin = asyncio.Event()
started: list[tuple[str, float]] = []  # each timer's room, and by how many seconds it was late


@live.room("room:{id}")
async def room(peer: Peer, room: Room) -> None:
    await room.join(peer)


async def tokens(count: int, rate: int) -> AsyncIterator[str]:
    """With a `rate`, it waits for `begin`."""
    if rate:
        await may_begin.wait()
    began = time.monotonic() + random.random() / (rate or 1)
    for number in range(count):
        if rate:
            await asyncio.sleep(began + number / rate - time.monotonic())
        yield TOKEN


@app.job
async def yielding(count: int, rate: int) -> AsyncIterator[str]:
    async for token in tokens(count, rate):
        yield token


@app.job
async def publishing(room: Room, count: int, rate: int) -> None:
    async for token in tokens(count, rate):
        await room.publish(token)


@live.call
async def start(job: str, room: str, count: int, rate: int = 0) -> None:
    await {"yielding": yielding, "publishing": publishing}[job].start(room, {"count": count, "rate": rate})


@live.call
async def begin() -> None:
    may_begin.set()
    may_begin.clear()


if url := os.environ.get("DATABASE_URL"):
    from framework.sql import Database

    db = Database(app, url)

    @app.job
    async def ring(job: Job, due: float) -> None:
        started.append((job.room.name, time.time() - due))

    @live.call
    async def set_timers(tx: Annotated[object, Depends(db.transaction)], times: list[float]) -> None:
        for number, due in enumerate(times):
            await ring.start(f"timer:{number}", {"due": due}, at=due)

    @live.call
    async def take_started() -> list[tuple[str, float]]:
        taken, started[:] = started[:], []
        return taken
