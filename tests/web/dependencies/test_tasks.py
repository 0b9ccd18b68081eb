"""`BackgroundTasks`: what runs after a response, and when it does not."""

import asyncio
import threading
from contextlib import closing, suppress

import httpx
import pytest

from framework import BackgroundTasks, Depends, HTTPException, Response, StreamingResponse, WebSocket
from tests.support.app_fixtures import one_protocol  # noqa: F401
from tests.support.waiting import wait_for


def test_tasks_run_in_order_after_the_stream_and_the_clean_up(app, start):
    events = []

    async def note(text):
        events.append(text)

    def held(tasks: BackgroundTasks):
        tasks.add_task(events.append, "the dependency's")
        yield
        events.append("clean-up")

    @app.get("/", dependencies=[Depends(held)])
    async def handler(tasks: BackgroundTasks):
        async def pieces():
            yield "a"
            tasks.add_task(lambda: note("the stream's"))

        tasks.add_task(note, text="the handler's")
        return StreamingResponse(pieces())

    with closing(start(app)) as client:
        client.get("/")
    assert events == ["clean-up", "the dependency's", "the handler's", "the stream's"]


def test_neither_the_response_nor_the_next_waits_for_them_but_a_drain_does(app, serve):
    release, sent = threading.Event(), []

    @app.get("/")
    def handler(tasks: BackgroundTasks):
        tasks.add_task(release.wait, 15)
        for number in range(5):
            tasks.add_task(asyncio.sleep, 0.02)
            tasks.add_task(sent.append, number)

    server = serve(app, drain_timeout=15)
    with httpx.Client(base_url=server.url) as client:
        assert ([client.get("/").status_code for _ in range(2)], sent) == ([204, 204], [])
    server.stop()
    release.set()
    wait_for(lambda: sorted(sent) == sorted([*range(5)] * 2))


def test_what_a_drain_cuts_short_is_logged(app, serve, caplog):
    @app.get("/")
    async def handler(tasks: BackgroundTasks):
        tasks.add_task(asyncio.sleep, 60)
        tasks.add_task(print)

    server = serve(app, drain_timeout=0.3)
    httpx.get(server.url)
    server.stop()
    wait_for(lambda: "sleep() was cut short, and 1 after it never began" in caplog.text)


@pytest.mark.parametrize("error", [KeyError, SystemExit, StopIteration])
def test_a_failure_is_logged_and_the_next_task_runs(app, start, caplog, error):
    done = threading.Event()

    def broken():
        raise error

    @app.get("/")
    async def handler(tasks: BackgroundTasks):
        tasks.add_task(broken)
        tasks.add_task(done.set)

    assert start(app).get("/").status_code == 204
    assert done.wait(15)
    assert "broken() failed" in caplog.text


@pytest.mark.parametrize("where", ["nowhere", "refusal", "handler", "clean-up", "stream", "middleware"])
def test_nothing_runs_after_a_failure(app, start, where):
    ran = []

    def fail_in(place, error=KeyError):
        if where == place:
            raise error

    @app.exception_handler(KeyError)
    async def hide(request, error):
        return Response("sorry")

    @app.middleware
    async def outer(request, call_next):
        response = await call_next(request)
        fail_in("middleware", OSError)
        return response

    async def held():
        yield
        fail_in("clean-up")

    async def pieces():
        yield "a"
        fail_in("stream")

    @app.get("/", dependencies=[Depends(held)])
    async def handler(tasks: BackgroundTasks):
        tasks.add_task(ran.append, 1)
        fail_in("refusal", HTTPException(409))
        fail_in("handler")
        return StreamingResponse(pieces())

    with closing(start(app)) as client, suppress(httpx.TransportError):
        client.get("/")
    assert ran == ([1] if where == "nowhere" else [])


def test_a_sockets_tasks_run_once_its_client_has_left(app, start):
    ran = []

    @app.websocket("/")
    async def talk(ws: WebSocket, tasks: BackgroundTasks):
        while True:
            tasks.add_task(ran.append, message := await ws.receive())
            await ws.send(message)

    with start(app).websocket_connect("/") as ws:
        ws.send("a")
        assert (ws.receive(), ran) == ("a", [])
    wait_for(lambda: ran == ["a"])


def test_a_call_in_place_of_a_function_is_explained():
    with pytest.raises(TypeError, match=r"add_task\(send, address\)"):
        BackgroundTasks().add_task(asyncio.sleep(0))
