"""The app that the rooms tests serve: every operation on a room, reachable from outside."""

import asyncio
import json
import os
import threading
from contextlib import asynccontextmanager, suppress

from framework import App, BackplaneUnavailable, EventSourceResponse, Request, RoomOptions, WebSocket

OPTIONS = {
    "kept:*": RoomOptions(history=10_000),
    "short:*": RoomOptions(history=3),
    "brief:*": RoomOptions(history=100, ttl=0.2),
    "grace:*": RoomOptions(leave_grace=30),
    "quiet:*": RoomOptions(announce=False),
    "blink:*": RoomOptions(leave_grace=0.2),
}


def whoami():
    return f"{os.getpid()}/{threading.get_ident()}"


def create_app():
    @asynccontextmanager
    async def lifespan(app):
        yield {"worker": whoami()}

    app = App(lifespan=lifespan, rooms=OPTIONS)

    @app.websocket("/rooms/{name}")
    async def member(
        ws: WebSocket, name: str, member: str = "", meta: str = "", since: str = "", envelope: bool = True
    ):
        room = app.room(name)
        await room.join(ws, member=member or None, meta=meta or None, since=since, envelope=envelope)
        async for message in ws:
            if message == "/worker":
                await ws.send_json({"type": "worker", "data": whoami()})
            elif message == "/leave":
                await room.leave(ws)
                await ws.send_json({"type": "left"})
            elif message == "/join":
                await room.join(ws, envelope=envelope)
                await ws.send_json({"type": "joined"})
            elif str(message).startswith("/update "):
                await room.update(ws, json.loads(message.partition(" ")[2]))
            elif str(message).startswith("/others "):
                await room.publish(message.partition(" ")[2], exclude=ws)
            elif str(message).startswith("/typing "):
                await room.publish(message.partition(" ")[2], exclude=ws, history=False)
            else:
                try:
                    await room.publish(message)
                except BackplaneUnavailable:
                    await ws.send_json({"type": "unavailable"})

    @app.post("/rooms/{name}")
    async def publish(request: Request, name: str):
        return [await app.room(name).publish(each) for each in await request.json()]

    @app.post("/rooms/{name}/bulk")
    async def bulk(name: str, count: int, size: int):
        return [await app.room(name).publish(f"{n} " + os.urandom(size // 2).hex()) for n in range(count)]

    @app.post("/rooms/{name}/lag")
    async def read_only_after_publishing(name: str, count: int, size: int):
        async with app.room(name).subscribe() as events:
            await bulk(name, count, size)
            await app.room(name).members()  # by now, every message has reached this worker
            return [(await anext(events)).data[:10] for _ in range(count)]

    @app.post("/rooms/{name}/thread")
    def from_a_thread(name: str, count: int):
        futures = [app.room(name).publish_threadsafe(number) for number in range(count)]
        return [future.result() for future in futures]

    @app.get("/pid")
    async def pid():
        return os.getpid()

    @app.post("/call/{method}")
    async def call(request: Request, method: str):
        name, arguments, options = json.loads(await request.body())
        return [await getattr(app.room(name), method)(*arguments, **options)]

    @app.get("/rooms/{name}/members")
    async def members(name: str):
        return await app.room(name).members()

    @app.get("/rooms/{name}/events")
    async def events(request: Request, name: str, user: str | None = None):
        since = request.headers.get("last-event-id", "now")
        return EventSourceResponse(app.room(name).subscribe(since, user=user, request=request))

    @app.background(singleton=True)
    async def ticker(state):
        while True:
            with suppress(BackplaneUnavailable):  # the model test takes any traceback for a fault
                await app.room("ticks").publish(state.worker)
            await asyncio.sleep(0.05)

    return app


app = create_app()
