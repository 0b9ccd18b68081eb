import asyncio
from types import SimpleNamespace

import pytest

from framework import App, EventSourceResponse, Request, Response, StreamingResponse, WebSocket
from tests.support.http2 import WIDE, Http2Peer


@pytest.fixture
def seen():
    return SimpleNamespace(started=0, pieces=0, events=[])


@pytest.fixture
def app(seen):
    app = App()

    @app.get("/")
    async def index():
        return "hello"

    @app.route("/who", ["GET", "POST"])
    async def who(request: Request):
        headers = request.headers.multi_items()
        return {"url": str(request.url), "headers": headers, "client": request.client.host}

    @app.post("/size")
    async def size(request: Request, after: float = 0):
        await asyncio.sleep(after)
        try:
            return str(sum([len(piece) async for piece in request.stream()]))
        except Exception as error:
            seen.events.append(type(error).__name__)
            raise

    @app.post("/mirror")
    async def mirror(request: Request):
        return Response(await request.body())

    @app.get("/slow")
    async def slow(seconds: float = 10):
        seen.started += 1
        await asyncio.sleep(seconds)
        return "done"

    @app.get("/bytes/{count}")
    async def many(count: int):
        return Response(bytes(count))

    @app.get("/pieces")
    async def pieces(count: int = 100, crash: bool = False):
        async def generate():
            try:
                for seen.pieces in range(1, count + 1):
                    yield bytes(10_000)
                assert not crash
            finally:
                seen.events.append("cleaned up")

        return StreamingResponse(generate())

    @app.route("/events", ["GET", "POST"])
    async def events():
        async def generate():
            while True:
                yield "tick"
                await asyncio.sleep(1)

        return EventSourceResponse(generate())

    @app.websocket("/echo")
    async def echo(ws: WebSocket):
        try:
            async for message in ws:
                await ws.send(message)
        finally:
            seen.events.append(ws.close_code)

    return app


@pytest.fixture
def connect(stack, app):
    """`connect(window=, **settings)` gives a peer that has exchanged SETTINGS."""
    return lambda window=WIDE, **settings: stack.enter_context(Http2Peer(app, **settings)).greet(window)
