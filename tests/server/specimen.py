"""The app that these tests deploy. Each gets a copy as `main.py`, which it may edit."""

import asyncio
import multiprocessing
import os
import re
import time

from framework import App, EventSourceResponse, Request, StreamingResponse, WebSocket

VERSION = "one"


def say(text):
    if __name__ == "main":  # and not imported by a test
        os.write(1, f"{text}\n".encode())  # in one piece, whatever other processes write


async def lifespan(app):
    say(f"starting {os.getpid()}")
    try:
        while os.path.exists("hold-start"):
            await asyncio.sleep(0.01)
        if os.path.exists("fail-start"):
            raise ConnectionError("no database")
        yield
        if os.path.exists("fail-stop"):
            raise ConnectionError("lost the database")
    finally:
        say(f"lifespan over {os.getpid()}")


app = App(lifespan=lifespan)


@app.get("/")
async def version():
    return VERSION


@app.get("/pid")
async def pid():
    return os.getpid()


@app.get("/who")
async def who(request: Request):
    return {"client": request.client.host, "url": str(request.url)}


@app.get("/wait")
async def wait():
    say("waiting")
    try:
        while not os.path.exists("go"):
            await asyncio.sleep(0.01)
    finally:
        say("wait over")
    return VERSION


@app.get("/block")
async def block():
    say("blocking")
    while not os.path.exists("go"):
        time.sleep(0.01)


@app.get("/hold-gil")
async def hold_gil():
    say("blocking")
    re.match("(a+)+b", "a" * 64)


@app.get("/crash")
@app.post("/crash")
async def crash(message: str = "on purpose"):
    raise ValueError(message)


@app.get("/fork")
async def fork():
    context = multiprocessing.get_context("fork")
    running = context.Event()
    child = context.Process(target=lambda: running.set() or time.sleep(30))
    child.start()
    await asyncio.to_thread(running.wait)
    child.terminate()
    await asyncio.to_thread(child.join, 10)
    return {"code": child.exitcode}


@app.get("/events")
async def events():
    async def stream():
        yield "hello"
        await asyncio.Event().wait()

    return EventSourceResponse(stream())


@app.get("/flood")
async def flood():
    async def stream():
        sent = 0
        try:
            while True:
                yield bytes(1 << 16)
                sent += 1 << 16
        finally:
            say(f"flood ended after {sent}")

    return StreamingResponse(stream())


@app.websocket("/ws")
async def echo(ws: WebSocket):
    await ws.send_json({"pid": os.getpid(), **await who(ws.request)})
    async for message in ws:
        await ws.send(message)
    say(f"handler saw {ws.close_code}")
