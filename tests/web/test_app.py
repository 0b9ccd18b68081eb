"""Serving routes: what is unmatched, plain `def` handlers, crashes and the lifespan."""

import asyncio
import contextvars
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

import httpx
import pytest

from framework import App, Request, WebSocket
from framework.testing import TestClient
from tests.support.app_fixtures import http1_only


async def hello():
    return "hello"


async def echo(ws: WebSocket):
    async for message in ws:
        await ws.send(message)


@pytest.mark.parametrize("method", ["get", "post", "put", "patch", "delete", "options", "head"])
def test_each_decorator_serves_its_method_alone(app, start, method):
    getattr(app, method)("/")(hello)
    client = start(app)
    assert client.request(method, "/").status_code == 200
    assert client.request("REPORT", "/").status_code == 405


def test_a_get_route_answers_head(app, start):
    app.get("/")(hello)
    response = start(app).head("/")
    assert (response.headers["content-length"], response.content) == ("5", b"")


def test_an_unknown_path_is_a_404(app, start):
    response = start(app).get("/nothing")
    assert (response.status_code, response.json()) == (404, {"detail": "Not Found"})


def test_a_405_allows_the_methods_of_every_route_that_fits(app, start):
    app.get("/users/me")(hello)

    @app.route("/users/{id}", ["put", "DELETE"])
    async def change(id: str): ...

    response = start(app).post("/users/me")
    assert (response.status_code, response.headers["allow"]) == (405, "DELETE, GET, HEAD, PUT")


@pytest.mark.parametrize(("asked", "location"), [("/a/?q=%20", "/a?q=%20"), ("/b", "/b/")])
def test_a_wrong_trailing_slash_is_redirected(app, start, asked, location):
    app.post("/a")(hello)
    app.post("/b/")(hello)
    response = start(app).post(asked)
    assert (response.status_code, response.headers["location"]) == (308, location)


@pytest.mark.parametrize("path", ["//example.com", "/\\example.com"])
def test_a_redirect_never_names_another_host(app, start, path):
    app.get("//example.com/")(hello)

    @app.get("/{page}/")
    async def page(page: str): ...

    assert start(app).get(f"http://testserver{path}").status_code == 404


def test_a_page_and_a_websocket_share_a_path(app, start):
    app.get("/")(hello)
    app.websocket("/")(echo)
    client = start(app)
    assert client.get("/").text == "hello"
    with client.websocket_connect("/") as ws:
        ws.send("hi")
        assert ws.receive() == "hi"


def test_plain_http_to_a_websocket_route_is_a_426(app, start):
    app.websocket("/")(echo)
    assert start(app).get("/").status_code == 426


def test_a_blocked_plain_handler_does_not_hold_the_loop(app, start):
    entered, released = threading.Event(), threading.Event()

    @app.get("/block")
    def block():
        entered.set()
        return {"released": released.wait(10)}

    @app.get("/release")
    async def release():
        released.set()

    client = start(app)
    with ThreadPoolExecutor() as pool:
        blocked = pool.submit(client.get, "/block")
        assert entered.wait(10)
        client.get("/release")
        assert blocked.result().json() == {"released": True}


def test_each_request_has_a_fresh_context(app, start):
    seen = contextvars.ContextVar("seen", default=0)

    @app.get("/")
    async def count():
        seen.set(seen.get() + 1)
        return [seen.get()]

    client = start(app)
    assert [client.get("/").json() for _ in range(2)] == [[1], [1]]


@pytest.mark.parametrize("error", [RuntimeError, SystemExit, asyncio.CancelledError, StopIteration])
@pytest.mark.parametrize("path", ["/async", "/plain"])
def test_a_crash_is_a_logged_500_that_harms_nobody(app, start, caplog, path, error):
    @app.get("/plain")
    def plain():
        raise error("secret")

    @app.get("/async")
    async def crash():
        raise error("secret")

    app.websocket("/echo")(echo)
    client = start(app, timeout=5)
    with client.websocket_connect("/echo") as bystander:
        response = client.get(path)
        bystander.send("still here")
        assert bystander.receive() == "still here"
    assert (response.status_code, response.json()) == (500, {"detail": "Internal Server Error"})
    assert "Traceback" in caplog.text


def test_a_crashing_websocket_closes_with_1011(app, start, caplog):
    @app.websocket("/")
    async def crash(ws: WebSocket):
        await ws.accept()
        raise RuntimeError("secret")

    with start(app).websocket_connect("/") as ws:
        assert (ws.wait_closed(), ws.close_reason) == (1011, "")
    assert "RuntimeError: secret" in caplog.text


@pytest.mark.parametrize("decorate", [asynccontextmanager, lambda function: function])
def test_the_lifespan_surrounds_serving_and_fills_the_state(decorate):
    events = []

    async def lifespan(app):
        events.append("start")
        yield {"pool": "ready"}
        events.append("stop")

    app = App(lifespan=decorate(lifespan))

    @app.get("/")
    async def use(request: Request):
        events.append(request.state.pool)
        request.state.pool = "changed for this request alone"

    with TestClient(app) as client:
        client.get("/")
        client.get("/")
    assert events == ["start", "ready", "ready", "stop"]


def test_each_worker_has_its_own_lifespan(start):
    async def lifespan(app):
        yield {"loop": asyncio.get_running_loop()}

    app = App(lifespan=lifespan)

    @app.websocket("/")
    async def report(ws: WebSocket):
        await ws.send_json([id(ws.request.state.loop), id(asyncio.get_running_loop())])
        await ws.wait_closed()

    client = start(app, workers=2)
    with client.websocket_connect("/") as one, client.websocket_connect("/") as two:
        first, second = one.receive_json(), two.receive_json()
    assert first[0] == first[1] != second[0] == second[1]


def test_a_lifespan_must_yield_a_mapping(start):
    async def lifespan(app):
        yield httpx

    with pytest.raises(TypeError, match="yields a dict or nothing, not a module"):
        start(App(lifespan=lifespan))


def test_a_lifespan_without_a_yield_is_refused():
    async def setup(app): ...

    with pytest.raises(TypeError, match=r"setup\(\) must be an async def with a yield"):
        App(lifespan=setup)


def test_a_lifespan_must_take_the_app():
    async def setup():
        yield

    with pytest.raises(TypeError, match=r"setup\(\) must take \(app\)"):
        App(lifespan=setup)


@http1_only
def test_the_pipeline_hook_sees_the_built_in_stages(app, start):
    seen = []
    app.pipeline(lambda pipeline: seen.append(pipeline.names))
    start(app).get("/")
    assert seen == [["idle", "codec", "handler"]]
