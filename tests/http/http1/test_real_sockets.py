"""httpx and plain sockets against a running server, on both pollers and both codec pairs."""

import hashlib
import random
import socket
import struct

import httpx
import pytest

from framework import App, Request, StreamingResponse
from tests.support.waiting import wait_for
from tests.support.wire import request

app = App()
DATA = random.Random(0).randbytes(3 * 2**20)
ended = []


@app.get("/port")
async def port(request: Request):
    return str(request.client.port)


@app.post("/digest")
async def digest(request: Request):
    return hashlib.sha256(await request.body()).hexdigest()


@app.get("/download")
async def download():
    return StreamingResponse(DATA[at : at + 100_000] for at in range(0, len(DATA), 100_000))


@app.get("/endless")
async def endless():
    async def generate():
        try:
            while True:
                yield DATA[:10_000]
        finally:
            ended.append(True)

    return StreamingResponse(generate())


@pytest.fixture
def server(serve, poller, codecs):
    return serve(app, poller=poller, codecs=codecs, max_body_size=len(DATA))


def dial(server):
    return socket.create_connection(server.listener.address, timeout=20)


def test_large_bodies_go_both_ways_on_one_connection(server):
    with httpx.Client(base_url=server.url, timeout=20, verify=False) as client:
        first = client.get("/port").text
        for content in (DATA, iter([DATA[:1], DATA[1:]])):
            assert client.post("/digest", content=content).text == hashlib.sha256(DATA).hexdigest()
        assert client.get("/download").content == DATA
        assert client.head("/download").content == b""
        assert client.get("/port").text == first


def test_a_client_that_sends_its_whole_body_first_still_reads_the_413(server):
    assert httpx.post(f"{server.url}/digest", content=DATA * 2, timeout=20, verify=False).status_code == 413


def test_a_pipeline_followed_by_a_half_close_is_answered_in_full(server):
    with dial(server) as client, client.makefile("rb") as replies:
        client.sendall(request("/port") * 100)
        client.shutdown(socket.SHUT_WR)
        assert replies.read().count(b"HTTP/1.1 200 OK") == 100


def test_a_reset_ends_a_stream_that_is_waiting_for_room(server):
    ended.clear()
    with dial(server) as client:
        client.sendall(request("/endless"))
        assert client.recv(1) == b"H"
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    assert wait_for(lambda: ended) == [True]
