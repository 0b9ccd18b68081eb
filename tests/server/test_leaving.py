"""Leaving under an orchestrator: readiness, the delay, and what becomes of streams and tasks."""

import json
import signal
import time
from contextlib import ExitStack

import httpx
import pytest

from tests.server import specimen
from tests.server.support import append, connect, get, metrics_port, read_to_end, send_get
from tests.support.waiting import wait_for

CHECKS = """
import framework.server.worker.readiness

framework.server.worker.readiness.CHECK_TIME = 0.3


@app.readiness
def database(state):
    return not os.path.exists("down")


@app.readiness
async def cache():
    if os.path.exists("broken"):
        raise ConnectionError("no cache")
    while os.path.exists("hung"):
        await asyncio.sleep(0.01)
"""

STREAMS = """
from framework import BackgroundTasks, ServerSentEvent


async def tokens():
    yield "first"
    while not os.path.exists("go"):
        await asyncio.sleep(0.01)
    yield "last"


@app.post("/tokens")
@app.get("/tokens")
async def answer(request: Request):
    return EventSourceResponse(tokens(), finish=request.method == "GET")


async def mounted(scope, receive, send):
    headers = [(b"content-type", b"text/event-stream")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    async for token in tokens():
        await send({"type": "http.response.body", "body": f"data: {token}\\n\\n".encode(), "more_body": True})
    await send({"type": "http.response.body"})


app.mount("/mounted", mounted)


@app.get("/tidy")
async def tidy():
    async def events():
        try:
            yield "first"
            await asyncio.Event().wait()
        finally:
            say("tidying")
            await wait()
            say("tidied")

    return EventSourceResponse(events())


@app.get("/count")
async def count(request: Request):
    async def events():
        number = int(request.headers.get("last-event-id", 0)) + 1
        yield ServerSentEvent([os.getpid(), request.head.version], id=number, retry=50)
        await asyncio.Event().wait()

    return EventSourceResponse(events())


@app.get("/emails")
async def emails(tasks: BackgroundTasks):
    for _ in range(5):
        tasks.add_task(wait)
    app.forgotten = asyncio.create_task(sleeper())


async def sleeper():
    await asyncio.Event().wait()
"""


def ready(server):
    status, text = get(metrics_port(server), "/ready")
    return status, json.loads(text)


def test_ready_follows_the_apps_checks_and_health_does_not(run_in_threads, project):
    append(project, CHECKS)
    server = run_in_threads("--metrics-port", 0, "--workers", 2)
    for fault, check in [("down", "database"), ("broken", "cache"), ("hung", "cache")]:
        wait_for(lambda: ready(server) == (200, {"status": "ok"}))
        (project / fault).touch()
        wait_for(lambda: ready(server) == (503, {"status": "failing", "checks": [check]}))  # noqa: B023
        assert get(metrics_port(server), "/health")[0] == 200
        (project / fault).unlink()
    server.expect("ConnectionError: no cache")


def test_during_the_delay_ready_fails_and_serving_goes_on(run_in_threads, peers):
    server = run_in_threads("--metrics-port", 0, "--drain-delay", 600)
    [peer] = peers(server.port, 1)
    assert ready(server)[0] == 200
    server.signal(signal.SIGTERM)
    server.expect("Leaving")
    assert ready(server) == (503, {"status": "leaving"})
    wait_for(lambda: httpx.get(server.url, verify=False).headers.get("connection") == "close")
    assert peer.echoes()


def test_the_delay_ends_a_reload_that_has_not_finished(run, project):
    server = run("--drain-delay", 600)
    assert server.url
    (project / "hold-start").touch()
    server.signal(signal.SIGHUP)
    pid = server.expect(r"starting (\d+)\n", 2)[1]
    server.signal(signal.SIGTERM)
    server.expect(f"lifespan over {pid}")
    assert httpx.get(server.url, verify=False).headers["connection"] == "close"


def test_ctrl_c_does_not_wait_for_the_delay(run_in_threads):
    server = run_in_threads("--drain-delay", 600)
    assert server.url
    server.signal(signal.SIGINT)
    assert server.wait() == 0


def test_a_shutdown_paces_its_closes(serve, peers):
    server = serve(specimen.app)
    sockets = peers(server.listener.address[1], 100)
    began = time.monotonic()
    server.stop()
    assert {peer.close_code() for peer in sockets} == {1001}
    assert time.monotonic() - began > 0.15  # a slow machine only makes it longer


@pytest.mark.parametrize("outlasts", [False, True])
def test_a_stream_that_is_not_reopened_gets_the_whole_drain_or_is_seen_to_be_cut(
    run_in_threads, project, outlasts
):
    append(project, STREAMS)
    server = run_in_threads("--drain-timeout", 1 if outlasts else 600)
    with ExitStack() as stack:
        streams = []
        for method, path in [("POST", "/tokens"), ("GET", "/tokens"), ("POST", "/mounted/")]:
            streams.append(
                stack.enter_context(
                    httpx.stream(method, server.url + path, verify=False, timeout=20)
                ).iter_lines()
            )
            assert next(streams[-1]) == "data: first"
        old = stack.enter_context(connect(server.port))
        old.sendall(b"POST /tokens HTTP/1.0\r\n\r\n")
        old.recv(1)
        reopened = send_get(stack.enter_context(connect(server.port)), "/events")
        reopened.recv(1)
        server.signal(signal.SIGTERM)
        assert not read_to_end(reopened).endswith(b"0\r\n\r\n")
        if outlasts:
            for stream in streams:
                with pytest.raises(httpx.RemoteProtocolError):
                    list(stream)
            with pytest.raises(ConnectionResetError):
                read_to_end(old)
        else:
            (project / "go").touch()
            assert [list(stream) for stream in streams] == [["", "data: last", ""]] * 3
            assert read_to_end(old).endswith(b"data: last\n\n")


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_a_browser_resumes_an_event_stream_that_a_reload_cuts(run, project, certify, browser, version):
    append(project, STREAMS)
    certify()
    server = run("--certfile", "cert.pem", "--keyfile", "key.pem", *["--http2"] * (version == "2"))
    page = browser.new_context(ignore_https_errors=True).new_page()
    page.goto(server.url)
    page.evaluate("""() => {
        window.seen = [];
        new EventSource("/count").onmessage = e => seen.push([e.lastEventId, ...JSON.parse(e.data)]);
    }""")
    page.wait_for_function("seen.length == 1")
    server.signal(signal.SIGHUP)
    page.wait_for_function("seen.length >= 2")
    ids, pids, versions = zip(*page.evaluate("seen"), strict=True)
    assert (ids, len(set(pids)), versions) == (("1", "2"), 2, (version, version))


def test_a_shutdown_during_a_reload_lets_a_streams_clean_up_finish(run, project):
    append(project, STREAMS)
    server = run()
    with send_get(connect(server.port), "/tidy") as stream:
        stream.recv(1)
        server.signal(signal.SIGHUP)
        server.expect("tidying")
        server.signal(signal.SIGTERM)
        server.expect("lifespan over")
        (project / "go").touch()
        assert server.wait() == 0
    assert "tidied" in server.output


def test_queued_tasks_finish_and_one_that_nobody_waits_for_is_named(run_in_threads, project):
    append(project, STREAMS)
    server = run_in_threads()
    get(server.port, "/emails")
    server.signal(signal.SIGTERM)
    server.expect("Draining")
    (project / "go").touch()
    assert server.wait() == 0
    assert server.output.count("wait over") == 5
    assert "left running: sleeper (1)." in server.output
