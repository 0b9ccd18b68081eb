"""Every kind of users' code runs under one policy for errors, context, tasks and clean-ups."""

import asyncio
import contextvars
import decimal
import queue
import socket
import sys
from contextlib import asynccontextmanager, closing, suppress

import httpx
import pytest

from framework import App, Request, Response, StreamingResponse, WebSocket
from framework.testing import TestClient, WebSocketRefused
from tests.support.app_fixtures import http1_only

KINDS = ["request", "stream", "socket", "asgi", "asgi under middleware", "asgi socket", "background"]
mark = contextvars.ContextVar("mark", default="unset")


def run_as(kind, function, start, app=None, times=1):
    """Have an app await `function` as that kind of work. Returns the client, once the work has begun."""
    app = app or App()
    app.get("/alive")(lambda: "yes")

    @app.get("/request")
    async def request():
        await function()

    @app.get("/stream")
    async def stream():
        async def pieces():
            yield str(await function())

        return StreamingResponse(pieces())

    @app.websocket("/socket")
    async def socket_handler(ws: WebSocket):
        await ws.accept()
        await function()

    async def asgi(scope, receive, send):
        if scope["type"] == "http":
            await function()
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body"})
        elif scope["type"] == "websocket":
            await send({"type": "websocket.accept"})
            await function()

    app.mount("/asgi", asgi)
    if kind == "asgi under middleware":
        app.middleware(pass_on)
    if kind == "background":
        app.background(function)
    client, path = start(app), "/" + kind.split()[0]
    for _ in range(times if kind != "background" else 0):
        if kind.endswith("socket"):
            with client.websocket_connect(path) as ws:
                ws.wait_closed()
        else:
            with suppress(httpx.RemoteProtocolError):
                client.get(path)
    return client


async def pass_on(request, call_next):
    return await call_next(request)


async def leave():
    sys.exit(3)


async def await_something_cancelled():
    (task := asyncio.create_task(asyncio.sleep(10))).cancel()
    await task


async def leave_in_another_task():
    await asyncio.gather(leave())


async def interrupt():
    raise KeyboardInterrupt


@http1_only
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("mishap", "logged"),
    [
        (leave, SystemExit),
        (leave_in_another_task, SystemExit),
        (interrupt, KeyboardInterrupt),
        (await_something_cancelled, asyncio.CancelledError),
    ],
)
def test_what_would_end_a_program_is_logged_and_ends_only_its_work(start, caplog, kind, mishap, logged):
    calls = queue.Queue()

    async def work():
        calls.put(None)
        if kind != "background" or not caplog.records:
            await mishap()

    with closing(run_as(kind, work, start)) as client:
        for _ in range(2 if kind == "background" else 1):  # which is started again
            calls.get(timeout=10)
        assert client.get("/alive").text == "yes"
    assert [record.exc_info[0] for record in caplog.records if record.levelname == "ERROR"] == [logged]


@http1_only
def test_an_exit_in_a_readers_callback_does_not_stop_the_worker(app, start, caplog):
    @app.get("/")
    async def watch():
        loop, called = asyncio.get_running_loop(), asyncio.Event()
        near, far = socket.socketpair()

        def readable():
            loop.remove_reader(near)
            called.set()
            sys.exit(3)

        with near, far:
            loop.add_reader(near, readable)
            far.send(b"x")
            await called.wait()
        return "alive"

    assert start(app).get("/").text == "alive"
    assert [record.exc_info[0] for record in caplog.records if record.exc_info] == [SystemExit]


def test_a_background_task_that_is_cancelled_by_the_app_starts_again(app, start, caplog):
    calls = queue.Queue()

    @app.background
    async def work():
        calls.put(None)
        if not caplog.records:
            asyncio.current_task().cancel()
            await asyncio.sleep(10)

    start(app)
    calls.get(timeout=10), calls.get(timeout=10)
    assert "cancelled, but not by the server" in caplog.text


@http1_only
@pytest.mark.parametrize("kind", KINDS)
def test_work_starts_from_the_context_that_import_and_the_lifespan_left(start, kind):
    seen = queue.Queue()

    async def lifespan(app):
        mark.set(mark.get() + ", lifespan")
        yield

    async def work():
        seen.put((mark.get(), str(decimal.Decimal("2.665").quantize(decimal.Decimal("0.01")))))
        mark.set("leaked")

    def program():
        mark.set("import")
        decimal.setcontext(decimal.Context(rounding=decimal.ROUND_HALF_UP))
        run_as(kind, work, start, App(lifespan=lifespan), times=2)

    contextvars.Context().run(program)
    for _ in range(1 if kind == "background" else 2):
        assert seen.get(timeout=10) == ("import, lifespan", "2.67")


def test_a_worker_process_keeps_the_context_of_its_import(cli, tmp_path):
    (tmp_path / "main.py").write_text("""
import decimal
from framework import App

decimal.getcontext().rounding = decimal.ROUND_HALF_UP
app = App()
app.get("/")(lambda: str(round(decimal.Decimal("2.665"), 2)))
""")
    assert httpx.get(cli("run", "main:app", "--port", 0, cwd=tmp_path).url, verify=False).text == "2.67"


class MarkedTask(asyncio.Task):
    pass


FACTORIES = [lambda loop, coroutine, **options: MarkedTask(coroutine, loop=loop, **options)]
if sys.version_info >= (3, 12):
    FACTORIES.append(asyncio.create_eager_task_factory(MarkedTask))


@http1_only
@pytest.mark.parametrize("factory", FACTORIES)
@pytest.mark.parametrize("kind", KINDS)
def test_the_task_factory_makes_the_task(start, kind, factory):
    seen = queue.Queue()

    async def lifespan(app):
        asyncio.get_running_loop().set_task_factory(factory)
        mark.set("lifespan")
        yield

    async def work():
        seen.put((type(asyncio.current_task()), mark.get()))

    run_as(kind, work, start, App(lifespan=lifespan))
    assert seen.get(timeout=10) == (MarkedTask, "lifespan")


@pytest.fixture
def events(app):
    """What happens to a resource that middleware has put on the exits of each request."""
    events = []

    @asynccontextmanager
    async def resource():
        token = mark.set("held")
        try:
            yield
        except Exception as error:
            events.append(repr(error))
            raise
        finally:
            mark.reset(token)  # which fails in any other context
            await asyncio.sleep(0)
            events.append("closed")

    @app.middleware
    async def hold(request, call_next):
        await request.work.exits.enter_async_context(resource())
        return await call_next(request)

    return events


@pytest.mark.parametrize("kind", KINDS[:-1])
@pytest.mark.parametrize("error", [None, KeyError("lost")])
def test_the_exits_outlast_the_work_and_see_its_error(app, start, events, caplog, kind, error):
    async def work():
        await asyncio.sleep(0.01)
        events.append(mark.get())
        if error:
            raise error

    run_as(kind, work, start, app).close()
    assert events == ["held", *([repr(error)] if error else []), "closed"]
    assert caplog.text.count("Traceback") == bool(error)


def test_the_exits_close_when_the_client_leaves_a_stream(app, start, events, caplog):
    @app.get("/")
    async def endless():
        async def pieces():
            yield "first"
            await asyncio.Future()

        return StreamingResponse(pieces())

    with closing(start(app)) as client, client.stream("GET", "/") as response:
        next(response.iter_raw())
    assert (events, "Traceback" in caplog.text) == (["closed"], False)


@pytest.mark.parametrize("path", ["/", "/socket", "/refused"])
def test_a_clean_up_that_fails_is_logged_and_the_rest_run(app, start, caplog, path):
    ran = []

    @app.middleware
    async def clean(request: Request, call_next):
        add = request.work.exits.callback
        add(lambda: ran.append(1)), add(lambda: 1 / 0), add(lambda: ran.append(1))
        return await call_next(request)

    @app.websocket("/socket")
    async def greet(ws: WebSocket):
        await ws.send("hello")

    @app.websocket("/refused")
    async def refuse(ws: WebSocket):
        pass

    app.get("/")(lambda: "hello")
    with closing(start(app)) as client:
        if path == "/":
            assert client.get(path).text == "hello"
        else:
            with suppress(WebSocketRefused), client.websocket_connect(path) as ws:
                assert ws.receive() == "hello"
    assert (ran, caplog.text.count("ZeroDivisionError: ")) == ([1, 1], 1)


@pytest.mark.parametrize("kind", [Exception, KeyError, 500])
def test_an_exception_handler_that_fails_runs_once_under_any_middleware(app, kind):
    calls = []

    @app.exception_handler(kind)
    async def broken(request, error) -> Response:
        calls.append(error)
        raise KeyError("again")

    for _ in range(3):
        app.middleware(pass_on)
    app.get("/")(lambda: {}["missing"])
    with TestClient(app, raise_server_exceptions=False) as client:
        assert (client.get("/").status_code, len(calls)) == (500, 1)
