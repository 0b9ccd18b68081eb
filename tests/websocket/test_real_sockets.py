"""The `websockets` client and Chromium against a running server."""

import asyncio
import random
import socket

import pytest
from websockets import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from framework import App, HTMLResponse, WebSocket
from tests.support.waiting import wait_for

app = App()
outcomes = []


@app.get("/")
async def page():
    return HTMLResponse("<title>Echo</title>")


@app.websocket("/echo")
async def echo(ws: WebSocket):
    async for message in ws:
        await ws.send(message)
    outcomes.append((ws.close_code, ws.close_reason))


@app.websocket("/flood")
async def flood(ws: WebSocket):
    try:
        while True:
            await ws.send(bytes(100_000))
    finally:
        outcomes.append(ws.close_code)


@app.websocket("/busy")
async def busy(ws: WebSocket):
    await ws.accept()
    await asyncio.Event().wait()


@pytest.fixture
def server(serve, poller, codecs):
    outcomes.clear()
    return serve(app, poller=poller, codecs=codecs)


def dial(server, path="/echo", **options):
    return connect(server.url.replace("http", "ws") + path, proxy=None, **options)


@pytest.mark.parametrize("compression", [None, "deflate"])
def test_a_conversation_from_start_to_close(server, compression):
    with dial(server, compression=compression) as ws:
        assert bool(ws.protocol.extensions) == bool(compression)
        for message in ("", "héllo 🙂" * 1000, random.Random(0).randbytes(10**6)):
            ws.send(message)
            assert ws.recv(20) == message
        ws.send(["frag", "", "ments"])
        assert ws.recv(20) == "fragments"
        assert ws.ping().wait(20)
        ws.close(4000, "bye")
        assert ws.close_code == 4000
    assert wait_for(lambda: outcomes) == [(4000, "bye")]


def test_a_client_that_is_still_sending_reads_the_1009(server):
    with dial(server, compression=None) as ws, pytest.raises(ConnectionClosed) as closed:
        ws.send(bytes(3 * 2**20))
        ws.recv(20)
    assert closed.value.rcvd.code == 1009


def test_another_origin_is_refused(server):
    with pytest.raises(InvalidStatus, match="403"), dial(server, origin="https://other.example"):
        pass


def test_a_client_that_vanishes_ends_a_waiting_send(server):
    with dial(server, "/flood", compression=None, max_queue=1, close_timeout=0) as ws:
        ws.recv(20)
        ws.socket.shutdown(socket.SHUT_RDWR)
    assert wait_for(lambda: outcomes) == [1006]


def test_a_shutdown_says_1001(server):
    with dial(server, "/busy") as ws, pytest.raises(ConnectionClosed) as closed:
        server.stop()
        ws.recv(20)
    assert closed.value.rcvd.code == 1001


CONVERSE = """async messages => {
    const ws = new WebSocket("/echo"), echoes = [];
    const next = name => new Promise(done => ws["on" + name] = done);
    await next("open");
    for (const message of messages) {
        ws.send(message);
        echoes.push((await next("message")).data);
    }
    ws.close(1000);
    return [ws.extensions, echoes, (await next("close")).wasClean];
}"""


def test_chromium_compresses_with_us(browser, serve, codecs):
    messages = ["", "hi", *(f"héllo {n} 🙂 " * n for n in (20, 20, 5000, 20))]
    page = browser.new_page()
    page.goto(serve(app, codecs=codecs).url)
    extensions, echoes, clean = page.evaluate(CONVERSE, messages)
    assert ("client_max_window_bits" in extensions, echoes, clean) == (True, messages, True)
