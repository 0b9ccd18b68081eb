"""Jobs that yield at a steady rate, and timers. With `DATABASE_URL`, it has a database."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from typing import Annotated

from framework import App, Depends, Job, Peer, Room

TOKEN = " token"

app = App()
live = app.gateway("/live", max_calls=2000, max_subscriptions=1000)
started: list[tuple[str, float]] = []  # each timer's room, and by how many seconds it was late


@live.room("room:{id}")
async def room(peer: Peer, room: Room) -> None:
    await room.join(peer)


async def tokens(count: int, rate: int) -> AsyncIterator[str]:
    began = time.monotonic()
    for number in range(count):
        if rate:
            await asyncio.sleep(began + number / rate - time.monotonic())
        yield TOKEN


@app.job
async def yielding(count: int, rate: int, at: float) -> AsyncIterator[str]:
    await asyncio.sleep(at - time.time())
    async for token in tokens(count, rate):
        yield token


@app.job
async def publishing(room: Room, count: int, rate: int, at: float) -> None:
    await asyncio.sleep(at - time.time())
    async for token in tokens(count, rate):
        await room.publish(token)


@live.call
async def start(job: str, room: str, count: int, rate: int = 0, at: float = 0) -> None:
    await {"yielding": yielding, "publishing": publishing}[job].start(
        room, {"count": count, "rate": rate, "at": at}
    )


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
