"""The compared app, with the routes that the other benchmarks need as well."""

import itertools
import platform
import sys

from benchmarks.app import app
from framework import WebSocket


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
