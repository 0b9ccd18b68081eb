"""With the real SDK, in a process of its own since it patches many libraries."""

import json
from contextlib import suppress

import httpx
import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

SECRET = "hunter2"
SECRETS = {"authorization": f"Bearer {SECRET}", "cookie": f"id={SECRET}", "x-pin": SECRET}
APP = """
import dataclasses, json, os, fastapi, sentry_sdk
from framework import App, BackgroundTasks, HTTPException, StreamingResponse, WebSocket
from framework.observers import Sentry

class Printer(sentry_sdk.transport.Transport):
    def capture_envelope(self, envelope):
        with open("everything", "ab") as everything:
            everything.write(envelope.serialize())
        if event := envelope.get_event():
            with open("events", "a") as events:
                print(json.dumps(event, default=str), file=events)

logs = [] if os.environ["LOGS"] else [sentry_sdk.integrations.logging.LoggingIntegration]
def rate(context):
    print("sampling", context["transaction_context"]["data"].get("url.path"))
    return 1

sentry_sdk.init("http://key@localhost/1", transport=Printer, traces_sampler=rate, disabled_integrations=logs)
app, inner = App(), fastapi.FastAPI()
app.observe(Sentry())
app.mount("/inner", inner)

def crash(user):
    sentry_sdk.set_tag(user, "was here")
    raise ValueError(user)

@app.get("/plain/{user}")
def plain(user: str):
    crash(user)

@dataclasses.dataclass
class Login:
    pin: str

@app.post("/login")
async def login(login: Login, jwt: str):
    crash("login")

@app.get("/refuse")
async def refuse():
    raise HTTPException(404)

@app.get("/stream")
async def stream():
    return StreamingResponse(crash("stream") for _ in "x")

@app.get("/later")
async def later(tasks: BackgroundTasks):
    tasks.add_task(crash, "later")

@app.websocket("/ws")
async def talk(ws: WebSocket):
    crash(await ws.receive())

@inner.post("/{user}")
async def mounted(user: str, login: Login):
    crash(user)
"""


@pytest.mark.parametrize("logs", ["on", ""])
def test_each_crash_is_one_event_with_its_own_scope_and_no_secret(cli, tmp_path, logs):
    (tmp_path / "main.py").write_text("import sentry_sdk.integrations.logging\n" + APP)
    server = cli("run", "main:app", "--port", 0, "--worker-type", "thread", cwd=tmp_path, env={"LOGS": logs})
    options = {"params": {"jwt": SECRET}, "headers": SECRETS, "verify": False, "timeout": 20}
    for path in ("/plain/ann", "/refuse", "/stream", "/later"):
        with suppress(httpx.RemoteProtocolError):
            httpx.get(server.url + path, **options)
    httpx.post(server.url + "/login", json={"pin": SECRET}, **options)
    httpx.post(server.url + "/inner/mounted", json={"pin": SECRET}, **options)
    with connect(f"{server.ws_url}/ws?sid={SECRET}") as ws:
        ws.send("socket")
        with pytest.raises(ConnectionClosedError):
            ws.recv(20)
    server.process.terminate()
    assert server.wait() == 0
    assert server.output.count("sampling /plain/ann") == server.output.count("sampling /inner/mounted") == 1
    assert "The observer" not in server.output
    events = [json.loads(line) for line in (tmp_path / "events").read_text().splitlines()]
    by_user = {event["exception"]["values"][-1]["value"]: event for event in events}
    assert len(events) == len(by_user)
    assert sorted(by_user) == ["ann", "later", "login", "mounted", "socket", "stream"]
    for user, event in by_user.items():
        assert event["tags"].keys() & by_user.keys() == {user}
        assert event["exception"]["values"][-1]["mechanism"]["handled"] is False
    assert by_user["ann"]["transaction"] == "GET /plain/{user}"
    assert by_user["ann"]["request"]["url"].endswith("/plain/ann")
    assert by_user["ann"]["request"]["query_string"] == "jwt=REDACTED"
    assert SECRET not in json.dumps(events) + server.output
    assert SECRET not in (tmp_path / "everything").read_text()
