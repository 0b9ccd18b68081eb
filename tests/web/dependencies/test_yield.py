"""When the code after a dependency's `yield` runs, and what it is shown."""

import asyncio
import contextvars
import socket
import struct
import threading
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from typing import Annotated

import pytest

from framework import Depends, HTTPException, Request, Response, StreamingResponse, WebSocket
from tests.support.waiting import wait_for
from tests.support.wire import request


@pytest.fixture
def events():
    return []


@pytest.fixture(params=["async", "plain"])
def held(request, events):
    """A dependency that notes how it ends."""

    @contextmanager
    def noting():
        events.append("open")
        try:
            yield
        except BaseException as error:
            events.append(type(error).__name__)
            raise
        events.append("close")

    def plain():
        with noting():
            yield

    async def on_loop():
        with noting():
            yield

    return plain if request.param == "plain" else on_loop


def connect(server, data):
    client = socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), 15)
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.sendall(data)
    return client


def answers_to_a_crowd(server, size, path="/"):
    """All the requests are sent before any answer is read. Gives the statuses, once the answers are whole."""
    with ExitStack() as stack:
        data = request(path, "connection: close")
        clients = [stack.enter_context(connect(server, data)) for _ in range(size)]
        return {int(stack.enter_context(each.makefile("rb")).read().split()[1]) for each in clients}


@pytest.mark.parametrize(
    ("outcome", "status", "seen"),
    [
        ("fine", 200, "close"),
        (HTTPException(409), 409, "HTTPException"),
        (KeyError(), 500, "KeyError"),
        (LookupError(), 418, "LookupError"),
        ({"not json": object()}, 500, "TypeError"),
    ],
)
def test_it_sees_the_outcome_before_the_client_does(app, start, held, events, outcome, status, seen):
    @app.exception_handler(LookupError)
    async def teapot(request, error):
        return Response(None, 500 if isinstance(error, KeyError) else 418)

    @app.get("/", dependencies=[Depends(held)])
    async def handler():
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    assert (start(app).get("/").status_code, events) == (status, ["open", seen])


def test_it_sees_bad_input(app, start, held, events):
    app.get("/", dependencies=[Depends(held)])(lambda n: n)
    assert (start(app).get("/").status_code, events) == (422, ["open", "HTTPException"])


@pytest.mark.parametrize(("error", "status"), [(OSError("full"), 500), (HTTPException(409), 409)])
def test_its_failure_is_the_answer_and_is_shown_to_those_around_it(app, start, held, events, error, status):
    def commit(_=Depends(held)):
        yield
        raise error

    app.get("/", dependencies=[Depends(commit)])(lambda: "saved")
    assert (start(app).get("/").status_code, events) == (status, ["open", type(error).__name__])


def test_it_cannot_hide_an_error(app, start):
    async def careless():
        with suppress(HTTPException):
            yield

    @app.get("/", dependencies=[Depends(careless)])
    async def handler():
        raise HTTPException(403)

    assert start(app).get("/").status_code == 403


async def never():
    return
    yield


def twice():
    yield
    yield


@pytest.mark.parametrize("dependency", [never, twice])
def test_a_generator_that_does_not_yield_once_is_named(app, start, caplog, dependency):
    app.get("/", dependencies=[Depends(dependency)])(lambda: "")
    assert start(app).get("/").status_code == 500
    assert f"dependency {dependency.__name__}()" in caplog.text


class NoProblems(Exception):
    """An exception that is false, as one that holds an empty list of problems may be."""

    def __len__(self):
        return 0


@pytest.mark.parametrize(
    ("scope", "error", "expected"),
    [
        (None, None, ["open", "piece", "close"]),
        (None, KeyError, ["open", "piece", "KeyError"]),
        (None, NoProblems, ["open", "piece", "NoProblems"]),
        ("function", None, ["open", "close", "piece"]),
    ],
)
def test_it_lasts_as_long_as_a_stream(app, start, held, events, scope, error, expected):
    async def pieces():
        yield "a"
        events.append("piece")
        if error:
            raise error

    app.get("/", dependencies=[Depends(held, scope=scope)])(lambda: StreamingResponse(pieces()))
    with closing(start(app)) as client, suppress(Exception):
        client.get("/")
    assert events == expected


def test_a_stream_that_is_shorter_than_its_content_length_is_a_failure(app, start, held, events):
    app.get("/", dependencies=[Depends(held)])(lambda: StreamingResponse(["a"], 200, {"content-length": "2"}))
    with closing(start(app)) as client, suppress(Exception):
        client.get("/")
    assert events == ["open", "ValueError"]


def test_a_clean_up_may_await_after_the_stream_itself_has_found_the_client_gone(app, start, held, events):
    @app.get("/", dependencies=[Depends(held)])
    async def handler(request: Request):
        async def pieces():
            try:
                request.channel.abort()
                yield "a"
            finally:
                await asyncio.sleep(0)
                events.append("cleaned up")

        return StreamingResponse(pieces())

    with closing(start(app)) as client, suppress(Exception):
        client.get("/")
    assert events == ["open", "cleaned up", "ClientDisconnect"]


@pytest.mark.parametrize("streaming", [False, True])
def test_it_runs_when_the_client_has_gone(app, serve, held, events, streaming):
    async def pieces():
        yield "a"
        await asyncio.Future()

    @app.get("/", dependencies=[Depends(held)])
    async def handler(request: Request):
        if streaming:
            return StreamingResponse(pieces())
        await request.exchange.wait_over()
        return "too late"

    with connect(serve(app), request()) as client:
        assert client.recv(99) if streaming else wait_for(lambda: events)
    wait_for(lambda: events == ["open", "ClientDisconnect" if streaming else "close"])


def test_it_runs_when_a_drain_cancels_the_handler(app, serve, held, events):
    @app.get("/", dependencies=[Depends(held)])
    async def handler():
        await asyncio.Future()

    server = serve(app, drain_timeout=0.3)
    with connect(server, request()):
        wait_for(lambda: events)
        server.stop()
    wait_for(lambda: events == ["open", "CancelledError"])


def test_a_thread_that_reaches_its_yield_after_a_timeout_is_still_cleaned_up(app, start, events):
    timed_out = threading.Event()

    def slow():
        timed_out.wait(15)
        try:
            yield
        finally:
            events.append("close")

    @app.middleware
    async def impatient(request, call_next):
        asyncio.get_running_loop().call_later(0.05, timed_out.set)
        with suppress(TimeoutError):
            async with asyncio.timeout(0.01):
                return await call_next(request)
        return Response(None, 504)

    app.get("/", dependencies=[Depends(slow)])(lambda: "")
    assert (start(app).get("/").status_code, events) == (504, ["close"])


def test_clean_ups_run_while_every_thread_waits_for_what_they_hold(app, serve):
    only_connection = threading.Semaphore()

    def connection():
        assert only_connection.acquire(timeout=15)
        yield
        only_connection.release()

    @app.get("/", dependencies=[Depends(connection)])
    async def handler():
        await asyncio.sleep(0.002)

    assert answers_to_a_crowd(serve(app, handler_threads=5), 15) == {204}


@pytest.mark.parametrize("plain_handler", [True, False])
def test_a_request_that_holds_a_connection_gets_a_thread_in_any_crowd(app, serve, held, plain_handler):
    only_connection = threading.Semaphore()

    async def session(_: Annotated[None, Depends(held)]):
        yield
        only_connection.release()

    def first_query(_: Annotated[None, Depends(session)]):
        assert only_connection.acquire(timeout=15)

    async def between():
        await asyncio.sleep(0.01)

    def last_query(): ...

    async def on_loop(_: Annotated[None, Depends(last_query)]): ...

    app.get("/", dependencies=[Depends(first_query), Depends(between)])(
        last_query if plain_handler else on_loop
    )
    assert answers_to_a_crowd(serve(app, handler_threads=5), 15) == {204}


def test_a_handler_on_the_loop_and_a_stream_keep_nobody_waiting(app, serve, held, events):
    all_waiting, all_streaming = asyncio.Barrier(8), asyncio.Barrier(8)

    async def pieces():
        await asyncio.wait_for(all_streaming.wait(), 15)
        yield "done"

    @app.get("/wait", dependencies=[Depends(held)])
    async def wait():
        await asyncio.wait_for(all_waiting.wait(), 15)
        return "done"

    app.get("/stream", dependencies=[Depends(held)])(lambda: StreamingResponse(pieces()))
    server = serve(app, handler_threads=5)
    assert answers_to_a_crowd(server, 8, "/wait") == answers_to_a_crowd(server, 8, "/stream") == {200}
    wait_for(lambda: events.count("close") == 16)


def test_a_slow_upload_holds_nothing(app, serve, held, events):
    async def guard():
        events.append("guard")

    @app.post("/", dependencies=[Depends(guard), Depends(held)])
    async def handler(body: bytes): ...

    with connect(
        serve(app), request("/", "Content-Length: 1", "Expect: 100-continue", method="POST")
    ) as client:
        assert b" 100 " in client.recv(99)
        assert events == ["guard"]
        client.sendall(b"x")
        assert b" 204 " in client.recv(99)


@pytest.mark.parametrize(("error", "seen", "code"), [(None, "close", 1000), (KeyError, "KeyError", 1011)])
def test_it_lasts_as_long_as_a_socket(app, start, held, events, error, seen, code):
    @app.websocket("/", dependencies=[Depends(held)])
    async def talk(ws: WebSocket):
        events.append(await ws.receive())
        if error:
            raise error

    with start(app).websocket_connect("/") as ws:
        ws.send("heard")
        assert ws.wait_closed() == code
    assert events == ["open", "heard", seen]


def test_a_context_variable_and_a_task_group_span_a_stream_and_a_socket(app, start, caplog):
    user = contextvars.ContextVar("user")

    @asynccontextmanager
    async def scoped():
        token = user.set("ann")
        async with asyncio.TaskGroup() as group:
            yield group
        user.reset(token)

    async def pieces():
        yield user.get()

    @app.get("/")
    async def stream(group: Annotated[asyncio.TaskGroup, Depends(scoped)]):
        return StreamingResponse(pieces())

    @app.websocket("/")
    async def talk(ws: WebSocket, group: Annotated[asyncio.TaskGroup, Depends(scoped)]):
        await group.create_task(ws.send(user.get()))

    with closing(start(app)) as client, client.websocket_connect("/") as ws:
        assert [client.get("/").text, ws.receive(), ws.wait_closed()] == ["ann", "ann", 1000]
    assert "Traceback" not in caplog.text
