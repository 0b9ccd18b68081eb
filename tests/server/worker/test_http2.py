"""HTTP/2 through the whole server, with the clients that people use."""

import json
import random
import re
import signal
import subprocess
import sys

import httpx
import pytest

from framework import App, Request
from framework.server.errors import StartupError
from tests.server.support import edit
from tests.support.command import ROOT
from tests.support.programs import require
from tests.support.waiting import until

BODY = random.Random(0).randbytes(300_000)  # more than a stream's window

APP = """
import asyncio, os, sys
from framework import App, EventSourceResponse, FileResponse, Request, Response, WebSocket

app = App()

def describe(request):
    return {"version": request.head.version, "port": request.client.port}

@app.get("/about")
async def about(request: Request):
    return describe(request) | {"h2": "h2" in sys.modules}

@app.post("/mirror")
async def mirror(request: Request):
    return Response(await request.body())

@app.get("/file")
async def file():
    return FileResponse("body.bin")

@app.get("/work")
async def work():
    print("begun")
    await asyncio.sleep(0.02)
    return "done"

@app.get("/events")
async def events(request: Request):
    async def generate():
        yield describe(request)
        await asyncio.Event().wait()
    return EventSourceResponse(generate())

@app.middleware
async def note(request: Request, call_next):
    if request.path == "/live":
        print("socket", request.head.version, request.client.port)
    return await call_next(request)
"""

OPEN_STREAMS = """() => Promise.all(Array.from({length: 20}, (_, n) => new Promise(resolve => {
  new EventSource(`/events?n=${n}`).onmessage = event => resolve(JSON.parse(event.data));
})))"""


@pytest.fixture
def start(run, project, certify):
    (project / "main.py").write_text(APP)
    (project / "body.bin").write_bytes(BODY)

    def start(*flags, tls=False):
        start.trust = certify() if tls else False
        files = ["--certfile", "cert.pem", "--keyfile", "key.pem"] if tls else []
        return run(*files, *flags, env={"PYTHONPATH": str(ROOT)})

    return start


@pytest.fixture
def call(project):
    def output_of(program, *arguments):
        command = [require(program), *map(str, arguments)]
        return subprocess.run(command, cwd=project, capture_output=True, check=True, timeout=40).stdout

    return output_of


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_real_clients_with_large_bodies_and_tiny_windows(start, call, tls):
    url = start("--http2", "--worker-type", "thread", tls=tls).url
    with httpx.Client(http1=tls, http2=True, verify=start.trust, base_url=url, timeout=20) as client:
        assert client.get("/about").http_version == "HTTP/2"
        assert client.post("/mirror", content=BODY).content == BODY
        assert client.post("/about", content=BODY).status_code == 405  # which it reads only after sending
        assert client.get("/file", headers={"range": "bytes=5-9"}).content == BODY[5:10]
    assert httpx.get(f"{url}/about", verify=start.trust).json()["version"] == "1.1"

    curl = ["curl", "--silent", "--insecure", "--http2" if tls else "--http2-prior-knowledge"]
    assert json.loads(call(*curl, f"{url}/about"))["version"] == "2"
    assert call(*curl, "--data-binary", "@body.bin", f"{url}/mirror") == BODY
    assert b"Not Allowed" in call(*curl, "--data-binary", "@body.bin", f"{url}/about")

    assert call("nghttp", "--window-bits=10", "--connection-window-bits=12", f"{url}/file") == BODY
    assert call("nghttp", "--data=body.bin", "--padding=9", "--continuation", f"{url}/mirror") == BODY
    assert call("nghttp", "--window-bits=1", "--header-table-size=0", f"{url}/work") == b"done"

    assert b" 200 succeeded" in call("h2load", "-n200", "-c2", "-m100", "-w2", f"{url}/about")
    assert b" 6 succeeded" in call("h2load", "-n6", "-m6", "--data=body.bin", "-w14", f"{url}/mirror")


def test_when_off_it_is_neither_offered_nor_imported(start):
    url = start("--worker-type", "thread", tls=True).url
    with httpx.Client(http2=True, verify=start.trust) as client:
        about = client.get(f"{url}/about").json()
    assert (about["version"], about["h2"]) == ("1.1", False)


def test_without_the_extra_the_error_names_it(serve, monkeypatch):
    monkeypatch.setitem(sys.modules, "framework.http.http2.negotiation", None)
    with pytest.raises(StartupError, match="--http2 needs the 'http2' extra"):
        serve(App(), http2=True)


def test_a_reload_under_h2load_answers_every_request_that_was_started(start, spawn):
    server = start("--http2")
    load = spawn(require("h2load"), "-n1000000", "-c4", "-m10", f"{server.url}/work")
    server.expect("begun", count=50)
    server.signal(signal.SIGHUP)
    # h2load's own "started" includes requests that it queued and, having read the GOAWAY, never sent.
    succeeded = int(load.expect(r"(\d+) succeeded", timeout=40)[1])
    assert server.output.count("begun") == succeeded >= 50
    assert "ERROR" not in server.output


def test_in_chromium_twenty_event_streams_and_the_chat_share_one_connection(start, project, browser):
    expect = pytest.importorskip("playwright.sync_api").expect
    edit(project / "main.py", "app = App()", "from app.main import app")
    server = start("--http2", tls=True)
    page = browser.new_page(ignore_https_errors=True)
    page.goto(server.url)
    streams = page.evaluate(OPEN_STREAMS)
    page.fill("#name", "Ada")
    page.press("#name", "Enter")

    def say(text):
        page.fill("#text", text)
        page.press("#text", "Enter")
        expect(page.locator(".message:not(.waiting) p").last).to_have_text(text, timeout=20_000)

    say("before")
    port = streams[0]["port"]
    assert streams == [{"version": "2", "port": port}] * 20
    assert set(re.findall(r"socket (\S+) (\d+)", server.output)) == {("2", str(port))}
    sockets = server.output.count("socket ")
    server.signal(signal.SIGHUP)
    server.expect("socket ", count=sockets + 1)
    say("after")


def test_httpx_fails_a_request_in_flight_at_a_go_away(serve):
    """The docs warn of this. If it ever stops being so, take the warning out."""
    app = App()

    @app.get("/")
    async def outlast_the_warning(request: Request):
        server.stop()
        await until(lambda: request.channel.closing or request.exchange.connection.go_away)
        return "too late"

    server = serve(app, http2=True)
    client = httpx.Client(http1=False, http2=True, verify=False, timeout=20)
    with client, pytest.raises(httpx.ProtocolError):
        client.get(server.url)
