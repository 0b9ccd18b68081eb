"""An app that does one of everything, for each kind of observer to watch."""

import asyncio

import fastapi
import pytest

from framework import App, BackgroundTasks, HTTPException, StreamingResponse, WebSocket
from tests.support.app_fixtures import start  # noqa: F401


@pytest.fixture
def app():
    app, inner = App(), fastapi.FastAPI()
    app.inside = lambda: None  # a test's own code, run by each handler

    def act(how):
        app.inside()
        if how == "crash":
            raise ValueError("on purpose")
        if how == "exit":
            raise SystemExit
        if how.isdigit():
            raise HTTPException(int(how))

    @app.get("/do/{how}")
    def do(how: str):
        act(how)
        return "done"

    @app.get("/stream/{how}")
    async def stream(how: str):
        async def pieces():
            yield "first"
            await asyncio.sleep(0.01)
            act(how)

        return StreamingResponse(pieces())

    @app.get("/later/{how}")
    async def later(how: str, tasks: BackgroundTasks):
        tasks.add_task(act, how)

    @app.websocket("/ws")
    async def talk(ws: WebSocket):
        act(await ws.receive())

    @inner.get("/items/{how}")
    async def item(how: str):
        act(how)

    app.mount("/inner", inner)
    return app
