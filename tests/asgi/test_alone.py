"""An ASGI application that `framework run` or `framework dev` serves as it is."""

import signal

import httpx
import pytest
from websockets.sync.client import connect

from tests.server.support import expect_total
from tests.support.waiting import wait_for

FASTAPI = """
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request, WebSocket

@asynccontextmanager
async def lifespan(app):
    yield {"pool": "open"}
    print("the pool is closed")

app = FastAPI(lifespan=lifespan)

@app.post("/size")
async def size(request: Request):
    return len(await request.body())

@app.websocket("/size")
async def message_size(ws: WebSocket):
    await ws.accept()
    await ws.send_json(len(await ws.receive_text()))

@app.get("/seen/{rest:path}")
async def seen(request: Request, rest: str):
    return [rest, request.state.pool, request.client.host, request.url.scheme]
"""

# Most tests serve this one, as importing FastAPI would take most of their time.
BARE = """
import json, os, types

async def app(scope, receive, send):
    assert scope["type"] == "http"
    seen = {"client": scope["client"][0], "pid": os.getpid(), "greeting": os.environ.get("GREETING")}
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": json.dumps(seen).encode()})

services = types.SimpleNamespace(api=app)

def create():
    return app

def wsgi(environ, start_response): ...
"""

SOCKET_IO = """
import socketio

# A client that leaves waits for its last poll, which may last until the next ping.
server = socketio.AsyncServer(async_mode="asgi", ping_interval=0.5)
app = socketio.ASGIApp(server)

@server.event
async def shout(sid, text):
    return text.upper()
"""

PROXIED = {"x-forwarded-for": "203.0.113.7", "x-forwarded-proto": "https"}


@pytest.fixture
def launch(cli, tmp_path):
    def start(*flags, command="run", target="theirs:app", source=BARE, **options):
        (tmp_path / "theirs.py").write_text(source)
        return cli(command, target, "--port", 0, *flags, cwd=tmp_path, **options)

    return start


def ask(server, method="GET", path="/", **options):
    return httpx.request(method, server.url + path, verify=False, timeout=20, **options)


def test_it_gets_what_it_gets_from_uvicorn(launch):
    server = launch("--metrics-port", 0, source=FASTAPI)
    seen = ask(server, path="/seen/a//b%2Fc/", headers=PROXIED).json()
    assert seen == ["a//b/c/", "open", "203.0.113.7", "https"]
    expect_total(server, 1, "http_requests_total", route="/seen/{rest:path}")
    assert ask(server, "POST", "/size", content=bytes(17 * 1024**2)).json() == 17 * 1024**2
    with connect(f"{server.ws_url}/size", origin="https://elsewhere.example") as ws:
        ws.send("x" * 2_000_000)
        assert ws.recv() == "2000000"
    server.signal(signal.SIGTERM)
    assert server.wait() == 0
    assert "the pool is closed" in server.output


def test_it_is_spread_over_workers_and_reloaded(launch, stack):
    server = launch("--workers", 2, "--factory", target="theirs:create")
    clients = [stack.enter_context(httpx.Client(verify=False, timeout=20)) for _ in range(2)]
    before = {client.get(server.url).json()["pid"] for client in clients}
    assert len(before) == 2
    server.signal(signal.SIGHUP)
    wait_for(lambda: ask(server).json()["pid"] not in before)


@pytest.mark.parametrize("worker_type", ["process", "thread"])
def test_the_environment_beats_an_env_file_and_both_beat_uvicorns_defaults(launch, tmp_path, worker_type):
    lines = [
        "# a comment",
        'export GREETING="grüß dich"',
        "FRAMEWORK_MAX_BODY_SIZE=1",
        "FRAMEWORK_WORKERS=no",
    ]
    (tmp_path / ".env").write_text("\r\n".join(lines), encoding="utf-8-sig")
    env = {"FRAMEWORK_WORKERS": "1", "FORWARDED_ALLOW_IPS": "10.0.0.1"}
    server = launch("--env-file", ".env", "--worker-type", worker_type, target="theirs:services.api", env=env)
    seen = ask(server, headers=PROXIED).json()
    assert (seen["greeting"], seen["client"]) == ("grüß dich", "127.0.0.1")
    assert ask(server, "POST", content=b"12").status_code == 413


def test_dev_leaves_it_its_docs_obeys_a_flag_and_follows_the_env_file(launch, tmp_path):
    (tmp_path / ".env").write_text("GREETING=one")
    server = launch("--env-file", ".env", "--max-body-size", 10, command="dev")
    assert ask(server, path="/docs").json()["greeting"] == "one"
    assert ask(server, "POST", content=bytes(11)).status_code == 413
    (tmp_path / ".env").write_text("GREETING=two")
    wait_for(lambda: ask(server).json()["greeting"] == "two")


@pytest.mark.parametrize(
    ("target", "flags", "advice"),
    [
        ("theirs:create", [], "add --factory"),
        ("theirs:wsgi", ["--worker-type", "thread"], "WsgiToAsgi"),
        ("theirs:app", ["--worker-type", "thread", "--factory"], "takes no arguments"),
        ("theirs:app", ["--env-file", "absent"], "--env-file cannot be read"),
    ],
)
def test_a_mistake_stops_the_start_with_advice(launch, target, flags, advice):
    server = launch(*flags, target=target)
    assert server.wait() != 0
    assert advice in server.output
    assert "Traceback" not in server.output


def test_socket_io_talks_to_its_own_client(launch):
    socketio = pytest.importorskip("socketio")
    url = launch("--worker-type", "thread", source=SOCKET_IO).url
    for transport in ("polling", "websocket"):
        with socketio.SimpleClient() as client:
            client.connect(url, transports=[transport], wait_timeout=20)
            assert client.call("shout", "grüß", timeout=20) == "GRÜSS"


UNTIDY = """
import asyncio, logging

async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        logging.basicConfig(level=logging.INFO, format="own %(message)s")
        logging.getLogger("shop").info("open")
        return
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"%r" % app.task.done()})

def create():
    app.task = asyncio.create_task(asyncio.sleep(0))
    return app
"""


@pytest.mark.parametrize("worker_type", ["process", "thread"])
def test_it_starts_as_on_uvicorn(launch, tmp_path, worker_type):
    flags = ["--factory", "--uds", "s", "--worker-type", worker_type]
    env = {"FORWARDED_ALLOW_IPS": "127.0.0.1,nginx"}
    server = launch(*flags, target="theirs:create", source=UNTIDY, env=env)
    assert server.url == "unix:s"
    assert (tmp_path / "s").stat().st_mode & 0o777 == 0o666
    with httpx.Client(transport=httpx.HTTPTransport(uds=str(tmp_path / "s"), verify=False)) as client:
        assert client.get("http://site/").text == "True"
    server.expect("(?s)'nginx' is not an address.*own open.*own - GET / 200")


@pytest.mark.parametrize(("given", "timeout"), [({}, 0), ({"worker_timeout": 5}, 5)])
def test_a_worker_that_it_blocks_is_replaced_only_if_a_flag_says_so(serve, given, timeout):
    async def app(scope, receive, send):
        pass

    [worker] = serve(app, **given).supervisor.workers
    assert worker.ready.worker_timeout == timeout
