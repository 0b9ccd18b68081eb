"""Real FastAPI, Starlette and Django applications behind a mount."""

import asyncio
import socket
import sys
import threading
from contextlib import asynccontextmanager
from types import ModuleType

import pytest

from framework.testing import WebSocketRefused
from framework.web.middleware.compression import GZipMiddleware


@pytest.fixture
def done():
    return threading.Event()


@pytest.fixture
def fast(app, start, done):
    fastapi = pytest.importorskip("fastapi")

    @asynccontextmanager
    async def lifespan(_):
        yield {"pool": "open"}

    api = fastapi.FastAPI(lifespan=lifespan)

    @api.middleware("http")
    async def stamp(request, call_next):
        response = await call_next(request)
        response.headers["x-stamp"] = "fastapi"
        return response

    @api.post("/items/{id}")
    def item(id: int, fields: dict, request: fastapi.Request, tasks: fastapi.BackgroundTasks):
        tasks.add_task(done.set)
        return [fields, request.state.pool, str(request.url_for("item", id=id))]

    @api.get("/crash")
    async def crash():
        raise KeyError("lost")

    @api.websocket("/ws")
    async def greet(ws: fastapi.WebSocket, name: str = ""):
        if not name:
            raise fastapi.HTTPException(401, "Who?")
        await ws.accept()
        async for text in ws.iter_text():
            await ws.send_text(f"{text}, {name}")
        done.set()

    app.mount("/old", api)
    return start(app)


def test_fastapi_has_its_body_state_urls_middleware_and_background_tasks(fast, done):
    response = fast.post("/old/items/7", json={"a": "é" * 200_000})
    assert response.json() == [{"a": "é" * 200_000}, "open", "http://testserver/old/items/7"]
    assert response.headers["x-stamp"] == "fastapi"
    assert done.wait(10)


def test_fastapi_describes_itself_under_the_mount(fast):
    assert "/old/openapi.json" in fast.get("/old/docs").text


def test_a_fastapi_crash_is_logged_once(fast, caplog):
    assert fast.get("/old/crash").status_code == 500
    fast.close()
    assert caplog.text.count("The handler of GET /old/crash failed") == 1


def test_a_fastapi_websocket_talks_and_ends(fast, done):
    with fast.websocket_connect("/old/ws?name=Ada") as ws:
        ws.send("Hello")
        assert ws.receive() == "Hello, Ada"
    assert done.wait(10)


def test_a_fastapi_websocket_refuses_with_a_response(fast):
    with pytest.raises(WebSocketRefused, match=r"401.*Who"), fast.websocket_connect("/old/ws"):
        pass


@pytest.fixture
def star(app, start, done, tmp_path):
    applications = pytest.importorskip("starlette.applications")
    from starlette.responses import PlainTextResponse, StreamingResponse
    from starlette.routing import Mount, Route
    from starlette.staticfiles import StaticFiles

    async def stream(request):
        async def pieces():
            try:
                yield "first\n"
                await asyncio.Future()
            finally:
                done.set()

        return StreamingResponse(pieces())

    async def poll(request):
        while not await request.is_disconnected():
            await asyncio.sleep(0.01)
        done.set()
        return PlainTextResponse("for nobody")

    (tmp_path / "big.txt").write_text("0123456789" * 50_000)
    routes = [Route("/stream", stream), Route("/poll", poll), Mount("/", StaticFiles(directory=tmp_path))]
    app.middleware(GZipMiddleware())
    app.mount("/", applications.Starlette(routes=routes))
    return start(app)


def test_a_starlette_stream_is_cancelled_when_its_client_leaves(star, done):
    with star.stream("GET", "/stream") as response:
        assert next(response.iter_lines()) == "first"
    assert done.wait(10)


def test_starlette_can_ask_whether_its_client_has_left(star, done):
    with socket.create_connection(("127.0.0.1", star._harness.port)) as sock:
        sock.sendall(b"GET /poll HTTP/1.1\r\nhost: a\r\n\r\n")
    assert done.wait(10)


def test_starlette_files_pass_through_our_middleware(star):
    whole, part = star.get("/big.txt"), star.get("/big.txt", headers={"range": "bytes=3-5"})
    assert (whole.text, whole.headers["content-encoding"], part.text) == (
        "0123456789" * 50_000,
        "gzip",
        "345",
    )
    assert star.head("/big.txt", headers={"accept-encoding": ""}).headers["content-length"] == "500000"


@pytest.fixture
def django(app, start, done, monkeypatch):
    settings = pytest.importorskip("django.conf").settings
    from django.core.asgi import get_asgi_application
    from django.core.signals import request_finished
    from django.http import JsonResponse, StreamingHttpResponse
    from django.urls import clear_url_caches, path, reverse

    def upload(request):
        response = JsonResponse(
            [request.POST["name"], request.FILES["file"].size, reverse(upload)], safe=False
        )
        response.set_cookie("a", "1")
        response.set_cookie("b", "2")
        return response

    async def stream(request):
        async def pieces():
            yield "first\n"
            await asyncio.Future()

        return StreamingHttpResponse(pieces())

    def finished(**_):
        done.set()

    urls = ModuleType("mounted_urls")
    urls.urlpatterns = [path("upload", upload), path("stream", stream)]
    monkeypatch.setitem(sys.modules, urls.__name__, urls)
    if not settings.configured:
        settings.configure(ROOT_URLCONF=urls.__name__, ALLOWED_HOSTS=["testserver"], LOGGING_CONFIG=None)
    clear_url_caches()
    request_finished.connect(finished)
    app.mount("/site", get_asgi_application())
    yield start(app)
    request_finished.disconnect(finished)


def test_django_takes_an_upload_knows_its_prefix_and_finishes(django, done):
    response = django.post("/site/upload", data={"name": "Zoë"}, files={"file": bytes(300_000)})
    assert (response.json(), dict(response.cookies)) == (
        ["Zoë", 300_000, "/site/upload"],
        {"a": "1", "b": "2"},
    )
    assert done.wait(10)


def test_a_django_stream_ends_when_its_client_leaves(django, done):
    with django.stream("GET", "/site/stream") as response:
        assert next(response.iter_lines()) == "first"
    assert done.wait(10)
