"""An ASGI application that `framework run` or `framework dev` serves as it is."""

import signal

import httpx
import pytest
from websockets.sync.client import connect

from tests.support.waiting import wait_for

THEIRS = """
import os
from contextlib import asynccontextmanager
from types import SimpleNamespace

from fastapi import FastAPI, Request, WebSocket

@asynccontextmanager
async def lifespan(app):
    yield {"pool": "open"}
    print("the pool is closed")

app = FastAPI(lifespan=lifespan)
services = SimpleNamespace(api=app)

def create():
    return app

def wsgi(environ, start_response): ...

@app.post("/size")
async def size(request: Request):
    return len(await request.body())

@app.websocket("/size")
async def message_size(ws: WebSocket):
    await ws.accept()
    await ws.send_json(len(await ws.receive_text()))

@app.get("/seen/{rest:path}")
async def seen(request: Request, rest: str):
    return {
        "rest": rest, "pool": request.state.pool, "client": request.client.host, "pid": os.getpid(),
        "scheme": request.url.scheme, "greeting": os.environ.get("GREETING"),
    }
"""

SOCKET_IO = """
import socketio

server = socketio.AsyncServer(async_mode="asgi")
app = socketio.ASGIApp(server)

@server.event
async def shout(sid, text):
    return text.upper()
"""

PROXIED = {"x-forwarded-for": "203.0.113.7", "x-forwarded-proto": "https"}


@pytest.fixture
def serve(cli, tmp_path):
    def start(*flags, command="run", target="theirs:app", source=THEIRS, **options):
        (tmp_path / "theirs.py").write_text(source)
        return cli(command, target, "--port", 0, *flags, cwd=tmp_path, **options)

    return start


def seen(server, rest="", **options):
    return httpx.get(f"{server.url}/seen/{rest}", **options).json()


def test_it_gets_what_it_gets_from_uvicorn(serve):
    server = serve()
    assert seen(server, "a//b%2Fc/", headers=PROXIED).items() >= {
        "rest": "a//b/c/", "pool": "open", "client": "203.0.113.7", "scheme": "https"
    }.items()  # fmt: skip
    assert httpx.post(f"{server.url}/size", content=bytes(17 * 1024**2)).json() == 17 * 1024**2
    with connect(f"{server.ws_url}/size", origin="https://elsewhere.example") as ws:
        ws.send("x" * 2_000_000)
        assert ws.recv() == "2000000"
    server.signal(signal.SIGTERM)
    assert server.wait() == 0
    assert "the pool is closed" in server.output


def test_a_flag_that_is_given_still_holds(serve):
    server = serve("--max-body-size", 10, env={"FORWARDED_ALLOW_IPS": "10.0.0.1"})
    assert httpx.post(f"{server.url}/size", content=bytes(11)).status_code == 413
    assert seen(server, headers=PROXIED)["client"] == "127.0.0.1"


def test_it_is_spread_over_workers_and_reloaded(serve):
    server = serve("--workers", 2, "--factory", target="theirs:create")
    before = {seen(server)["pid"] for _ in range(4)}
    assert len(before) == 2
    server.signal(signal.SIGHUP)
    wait_for(lambda: seen(server)["pid"] not in before)


@pytest.mark.parametrize("worker_type", ["process", "thread"])
def test_an_env_file_sets_what_the_environment_does_not(serve, tmp_path, worker_type):
    lines = [
        "# a comment",
        'export GREETING="grüß dich"',
        "FRAMEWORK_MAX_BODY_SIZE=1",
        "FRAMEWORK_WORKERS=no",
    ]
    (tmp_path / ".env").write_text("\r\n".join(lines), encoding="utf-8-sig")
    flags = "--env-file", ".env", "--worker-type", worker_type
    server = serve(*flags, target="theirs:services.api", env={"FRAMEWORK_WORKERS": "1"})
    assert seen(server)["greeting"] == "grüß dich"
    assert httpx.post(f"{server.url}/size", content=b"12").status_code == 413


def test_dev_serves_it_with_its_own_docs_and_follows_the_env_file(serve, tmp_path):
    (tmp_path / ".env").write_text("GREETING=one")
    server = serve("--env-file", ".env", command="dev")
    assert seen(server)["greeting"] == "one"
    assert "swagger" in httpx.get(f"{server.url}/docs").text
    (tmp_path / ".env").write_text("GREETING=two")
    server.expect("Reloaded")
    assert seen(server)["greeting"] == "two"


@pytest.mark.parametrize(
    ("target", "flags", "advice"),
    [
        ("theirs:create", [], "add --factory"),
        ("theirs:wsgi", [], "WsgiToAsgi"),
        ("theirs:app", ["--factory"], "takes no arguments"),
        ("theirs:app", ["--env-file", "absent"], "--env-file cannot be read"),
    ],
)
def test_a_mistake_stops_the_start_with_advice(serve, target, flags, advice):
    server = serve(*flags, target=target)
    assert server.wait() != 0
    assert advice in server.output
    assert "Traceback" not in server.output


@pytest.mark.parametrize("transport", ["polling", "websocket"])
def test_socket_io_talks_to_its_own_client(serve, transport):
    socketio = pytest.importorskip("socketio")
    with socketio.SimpleClient() as client:
        client.connect(serve(source=SOCKET_IO).url, transports=[transport])
        assert client.call("shout", "grüß", timeout=10) == "GRÜSS"
