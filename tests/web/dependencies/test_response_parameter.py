"""A `response: Response` parameter, and the dependencies that cover all that an app serves."""

import functools
from typing import Annotated

import pytest

from framework import (
    App,
    Depends,
    Header,
    HTTPException,
    Peer,
    RedirectResponse,
    Response,
    StreamingResponse,
    WebSocket,
)
from framework.testing import WebSocketRefused


def traced(response: Response):
    response.headers["x-trace"] = "7"
    response.set_cookie("seen", "1")


@pytest.mark.parametrize("result", [{"a": 1}, "text", None])
def test_a_handler_and_its_dependency_change_the_response(client_for, result):
    async def handler(response: Response, _: Annotated[None, Depends(traced)]):
        response.status_code = 201
        response.set_cookie("theme", "dark")
        return result

    response = client_for(handler).get("/")
    assert (response.status_code, response.headers["x-trace"]) == (201, "7")
    assert dict(response.cookies) == {"seen": "1", "theme": "dark"}


def test_the_routes_status_stands_unless_it_is_changed(app, start):
    @app.post("/", status_code=202)
    def handler(response: Response, status: int | None = None):
        response.headers["content-type"] = "application/problem+json"
        response.status_code = status or response.status_code
        return {}

    client = start(app)
    assert client.post("/").headers.get_list("content-type") == ["application/problem+json"]
    assert [client.post(path).status_code for path in ("/", "/?status=409", "/?status=7")] == [202, 409, 500]


def test_a_response_of_the_handlers_own_keeps_what_it_has_and_is_not_changed(app, start):
    shared = RedirectResponse("/home", 303, {"x-trace": "own"})
    shared.set_cookie("own", "1")

    @app.get("/", dependencies=[Depends(traced)])
    async def handler(response: Response):
        response.status_code = 201
        return shared

    client = start(app)
    for _ in range(2):
        response = client.get("/")
        assert (response.status_code, response.headers.get_list("x-trace")) == (303, ["own"])
        assert len(response.headers.get_list("set-cookie")) == 2


def test_the_parameter_itself_may_be_returned_and_a_stream_gets_its_headers(app, start):
    @app.get("/")
    async def handler(response: Response):
        response.set_cookie("a", "1")
        return response

    app.get("/stream", dependencies=[Depends(traced)])(lambda: StreamingResponse(iter(["a"])))
    client = start(app)
    assert (client.get("/").status_code, len(client.get("/").headers.get_list("set-cookie"))) == (200, 1)
    assert client.get("/stream").headers["x-trace"] == "7"


def test_a_request_that_fails_sets_no_cookie(client_for):
    async def handler(_: Annotated[None, Depends(traced)]):
        raise HTTPException(409)

    assert "set-cookie" not in client_for(handler).get("/").headers


def test_a_socket_can_share_such_a_dependency_but_not_take_one(start):
    app = App(dependencies=[Depends(traced)])
    live = app.gateway("/live")

    @app.websocket("/")
    async def greet(ws: WebSocket):
        await ws.send("hello")

    async def socket(ws: WebSocket, response: Response): ...
    async def call(response: Response): ...

    for register, handler in (app.websocket("/other"), socket), (live.call, call):
        with pytest.raises(TypeError, match="sends no Response"):
            register(handler)
    client = start(app)
    with client.websocket_connect("/") as ws, client.websocket_connect("/live", "framework.v1") as gateway:
        gateway.send_json({"type": "hello", "id": 1})
        assert (ws.receive(), gateway.receive_json()["type"]) == ("hello", "result")


async def guard(x_key: Annotated[str, Header()] = ""):
    if x_key != "right":
        raise HTTPException(401)


async def asgi(scope, receive, send):
    if scope["type"] == "http":
        body = (await receive())["body"]
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": b"got " + body})
    elif scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        await send({"type": "websocket.send", "text": "hello"})


def test_the_apps_dependencies_guard_its_mounts_and_its_description(start):
    def transaction(body: bytes = b""):
        yield

    app = App(docs=True, dependencies=[Depends(guard), Depends(traced), Depends(transaction)])
    app.mount("/old", asgi)
    client, key = start(app), {"x-key": "right"}
    for path in ("/old", "/old/users", "/docs", "/openapi.json"):
        assert [client.get(path).status_code, client.get(path, headers=key).status_code] == [401, 200]
    response = client.post("/old/users", headers=key, content="it")
    assert (response.text, response.headers["x-trace"]) == ("got it", "7")
    with pytest.raises(WebSocketRefused, match="401"), client.websocket_connect("/old/socket"):
        pass
    with client.websocket_connect("/old/socket", headers=key) as ws:
        assert ws.receive() == "hello"


def test_a_guard_that_needs_a_socket_leaves_the_description_unserved(start):
    async def identified(peer: Peer): ...

    app = App(dependencies=[Depends(identified)])
    app.gateway("/live")
    assert start(app).get("/openapi.json").status_code == 404


def test_a_decorator_that_yields_makes_a_plain_dependency_one_that_yields(client_for):
    events = []

    def timed(function):
        @functools.wraps(function)
        def wrapper(**values):
            yield function(**values)
            events.append("closed")

        return wrapper

    @timed
    def page(number: int = 1):
        return number

    async def handler(page: Annotated[int, Depends(page)]):
        return [page]

    assert (client_for(handler).get("/?number=3").json(), events) == ([3], ["closed"])
