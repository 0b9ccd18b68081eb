"""With the real SDK, in a process of its own since it patches many libraries."""

import json
from contextlib import suppress

import httpx
import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

SECRETS = {"authorization": "Bearer abc", "cookie": "id=abc"}
APP = """
import json, os, fastapi, sentry_sdk
from framework import App, BackgroundTasks, HTTPException, StreamingResponse, WebSocket
from framework.observers import Sentry

class Printer(sentry_sdk.transport.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            with open("events", "a") as events:
                print(json.dumps(event, default=str), file=events)

logs = [] if os.environ["LOGS"] else [sentry_sdk.integrations.logging.LoggingIntegration]
sentry_sdk.init("http://key@localhost/1", transport=Printer, traces_sample_rate=1, disabled_integrations=logs)
app, inner = App(), fastapi.FastAPI()
app.observe(Sentry())
app.mount("/inner", inner)

def crash(user):
    sentry_sdk.set_tag(user, "was here")
    raise ValueError(user)

@app.get("/plain/{user}")
def plain(user: str):
    crash(user)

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

@inner.get("/{user}")
async def mounted(user: str):
    crash(user)
"""


@pytest.mark.parametrize("logs", ["on", ""])
def test_each_crash_is_one_event_with_its_own_scope(cli, tmp_path, logs):
    (tmp_path / "main.py").write_text("import sentry_sdk.integrations.logging\n" + APP)
    server = cli("run", "main:app", "--port", 0, cwd=tmp_path, env={"LOGS": logs})
    for path in ("/plain/ann?token=abc", "/refuse", "/stream", "/later", "/inner/mounted"):
        with suppress(httpx.RemoteProtocolError):
            httpx.get(server.url + path, headers=SECRETS, verify=False, timeout=20)
    with connect(server.ws_url + "/ws") as ws:
        ws.send("socket")
        with pytest.raises(ConnectionClosedError):
            ws.recv(20)
    server.process.terminate()
    assert server.wait() == 0
    assert "The observer" not in server.output
    events = [json.loads(line) for line in (tmp_path / "events").read_text().splitlines()]
    by_user = {event["exception"]["values"][-1]["value"]: event for event in events}
    assert len(events) == len(by_user)
    assert sorted(by_user) == ["ann", "later", "mounted", "socket", "stream"]
    for user, event in by_user.items():
        assert event["tags"].keys() & by_user.keys() == {user}
        assert event["exception"]["values"][-1]["mechanism"]["handled"] is False
    assert by_user["ann"]["transaction"] == "GET /plain/{user}"
    assert by_user["ann"]["request"]["url"].endswith("/plain/ann")
    assert "abc" not in str(by_user["ann"]["request"])
