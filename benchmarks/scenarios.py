"""The compared app, with the routes that the other benchmarks need as well."""

import asyncio
import itertools
import platform
import sys

from benchmarks.app import app
from framework import RoomOptions, WebSocket


@app.get("/heavy")
async def heavy() -> dict:
    """About a millisecond of pure Python that shares nothing with other requests."""
    return {"sum": sum(n * n % 7 for n in range(30_000))}


@app.get("/interpreter")
async def interpreter() -> str:
    gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    return f"{platform.python_version()}, GIL {'on' if gil else 'off'}"


@app.websocket("/firehose")
async def firehose(ws: WebSocket) -> None:
    """Numbered messages, as fast as the client takes them."""
    for number in itertools.count():
        await ws.send(f"{number:<16384}")


app.rooms.rules.patterns |= {"quiet": RoomOptions(announce=False), "kept:*": RoomOptions(history=1_000_000)}


@app.websocket("/crowd/{name}")
async def crowd(ws: WebSocket, name: str, member: str | None = None, since: str | None = None) -> None:
    await app.room(name).join(ws, member=member, since=since, envelope=True)
    await ws.wait_closed()


@app.get("/crowd/{name}")
async def crowd_size(name: str) -> int:
    return len(await app.room(name).members())


@app.websocket("/many")
async def many(ws: WebSocket, first: int, rooms: int) -> None:
    for number in range(first, first + rooms):
        await app.room(f"many:{number}").join(ws)
    await ws.wait_closed()


@app.get("/fill")
async def fill(first: int, rooms: int, messages: int, length: int, size: int) -> bool:
    names = (f"kept:{n}".ljust(length) for n in range(first, first + rooms) for _ in range(messages))
    while batch := list(itertools.islice(names, 500)):
        await asyncio.gather(*(app.room(name).publish("x" * size) for name in batch))
    return True


@app.get("/replay")
async def replay(messages: int) -> None:
    async with app.room("kept:0".ljust(10)).subscribe(since="start") as events:
        for _ in range(messages + 1):
            await anext(events)
