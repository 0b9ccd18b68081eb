"""However a connection ends, its channel and its request are freed without the cycle collector."""

import asyncio
import gc
import socket
import struct
import weakref

import httpx
import pytest
from websockets import InvalidStatus
from websockets.sync.client import connect

from framework import App, HTTPException, Request, StreamingResponse, WebSocket
from tests.support.waiting import wait_for

app = App()
tracked = []


class Marker:
    """A channel takes no weak reference, so it is made to hold one of these."""

    def __call__(self, channel):
        pass


@app.pipeline
def track_channel(pipeline):
    pipeline.channel.leave_groups += (marker := Marker(),)
    tracked.append(weakref.ref(marker))


@app.route("/{outcome}", ["GET", "POST"])
async def answer(request: Request, outcome: str):
    async def pieces():
        yield "first"
        await asyncio.Event().wait()

    tracked.append(weakref.ref(request))
    body = await request.body()
    if outcome == "refused":
        raise HTTPException(403)
    return StreamingResponse(pieces()) if outcome == "stream" else body


@app.websocket("/socket/{outcome}")
async def echo(ws: WebSocket, outcome: str):
    tracked.append(weakref.ref(ws.request))
    if outcome == "refused":
        raise HTTPException(403)
    while True:
        await ws.send(await ws.receive())


def dial(server, outcome):
    return connect(server.url.replace("http", "ws") + f"/socket/{outcome}", proxy=None)


def post(server):
    assert httpx.post(f"{server.url}/echo", content="a", trust_env=False).text == "a"


def refusal(server):
    assert httpx.get(f"{server.url}/refused", trust_env=False).status_code == 403


def abandoned_stream(server):
    with httpx.stream("GET", f"{server.url}/stream", trust_env=False) as response:
        assert next(response.iter_text()) == "first"


def abandoned_upload(server):
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port)) as client:
        client.sendall(b"POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhalf")
        wait_for(lambda: len(tracked) == 2)


def closed_socket(server):
    with dial(server, "echo") as ws:
        ws.send("a")
        assert ws.recv(15) == "a"


def reset_socket(server):
    with dial(server, "echo") as ws:
        ws.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        ws.close_socket()


def refused_socket(server):
    with pytest.raises(InvalidStatus):
        dial(server, "refused")


@pytest.mark.parametrize(
    "visit", [post, refusal, abandoned_stream, abandoned_upload, closed_socket, reset_socket, refused_socket]
)
def test_a_connection_that_has_ended_is_freed(serve, stack, visit):
    server = serve(app)
    tracked.clear()
    gc.disable()
    stack.callback(gc.enable)
    visit(server)
    assert len(tracked) == 2
    wait_for(lambda: not any(reference() for reference in tracked), timeout=5)
