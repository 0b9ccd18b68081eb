"""Middleware and exception handlers."""

import contextvars

import pytest

from framework import FileResponse, HTTPException, Request, Response, Router, WebSocket
from framework.testing import WebSocketRefused
from framework.web.middleware.cors import CORSMiddleware


async def hello():
    return "hello"


def raising(error):
    async def handler():
        raise error

    return handler


def stamp(name):
    async def middleware(request, call_next):
        response = await call_next(request)
        response.headers.append("stamp", f"{name} {response.status_code}")
        return response

    return middleware


def test_the_first_registered_is_outermost_and_routers_are_within(app, start):
    outer, inner = Router(middleware=[stamp("c"), stamp("d")]), Router(middleware=[stamp("e")])
    inner.get("/routed")(hello)
    outer.include_router(inner)
    app.middleware(stamp("a"))
    app.include_router(outer)
    app.get("/")(hello)
    app.middleware(stamp("b"))
    client = start(app)
    assert client.get("/routed").headers["stamp"] == "e 200, d 200, c 200, b 200, a 200"
    assert client.get("/").headers["stamp"] == "b 200, a 200"


@pytest.mark.parametrize(("path", "status"), [("/none", 404), ("/post", 405), ("/tea/", 308), ("/tea", 418)])
def test_refusals_and_redirects_arrive_as_responses(app, start, path, status):
    app.middleware(stamp("seen"))
    app.post("/post")(hello)
    app.get("/tea")(raising(HTTPException(418)))
    assert start(app).get(path).headers["stamp"] == f"seen {status}"


def test_a_refusal_by_inner_middleware_is_a_response_to_the_outer(app, start):
    app.middleware(stamp("outer"))

    @app.middleware
    async def guard(request, call_next):
        raise HTTPException(401)

    assert start(app).get("/").headers["stamp"] == "outer 401"


def test_a_crash_rises_through_middleware_to_the_log(app, start, caplog):
    seen = []

    @app.middleware
    async def watch(request, call_next):
        try:
            return await call_next(request)
        except KeyError as error:
            seen.append(error.args)
            raise

    app.get("/")(raising(KeyError("lost")))
    assert (start(app).get("/").status_code, seen) == (500, [("lost",)])
    assert caplog.text.count("KeyError: 'lost'") == 1


def test_the_route_and_its_body_limit_are_known_and_the_body_can_be_read_twice(app, start):
    @app.middleware
    async def peek(request, call_next):
        request.state.seen = [request.route.path, request.path_params, (await request.body()).decode()]
        return await call_next(request)

    @app.post("/{id}", max_body_size=4)
    async def handler(id: str, request: Request):
        return [*request.state.seen, (await request.body()).decode()]

    client = start(app)
    assert client.post("/7", content="four").json() == ["/{id}", {"id": "7"}, "four", "four"]
    assert client.post("/7", content="five!").status_code == 413


def test_a_context_variable_reaches_a_plain_handler(app, start):
    user = contextvars.ContextVar("user")

    @app.middleware
    async def identify(request, call_next):
        user.set("ada")
        return await call_next(request)

    app.get("/")(lambda: user.get())
    assert start(app).get("/").text == "ada"


def test_a_shared_response_does_not_collect_headers(app, start):
    shared = Response("same", headers={"a": "b"})
    app.middleware(stamp("once"))
    app.get("/")(lambda: shared)
    client = start(app)
    assert [client.get("/").headers["stamp"] for _ in range(2)] == ["once 200"] * 2


def test_middleware_sees_the_true_status_of_a_file(app, start):
    app.middleware(stamp("seen"))
    app.get("/")(lambda: FileResponse(__file__))
    assert start(app).get("/", headers={"range": "bytes=0-1"}).headers["stamp"] == "seen 206"


def test_middleware_guards_and_stamps_a_handshake(app, start):
    app.middleware(stamp("seen"))

    @app.middleware
    async def guard(request, call_next):
        return await call_next(request) if "token" in request.query_params else Response("Who?", 401)

    @app.websocket("/")
    async def greet(ws: WebSocket):
        await ws.send("welcome")

    client = start(app)
    with client.websocket_connect("/?token") as ws:
        assert (ws.response.headers["stamp"], ws.receive()) == ("seen 101", "welcome")
    with pytest.raises(WebSocketRefused, match="401: Who"), client.websocket_connect("/"):
        pass


def test_middleware_that_forgets_to_return_is_named(app, start, caplog):
    @app.middleware
    async def forgetful(request, call_next):
        await call_next(request)

    assert start(app).get("/").status_code == 500
    assert "forgetful() must return a Response, not None" in caplog.text


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda app: app.middleware(lambda request, call_next: None), "must be an async def"),
        (lambda app: app.middleware(hello), r"hello\(\) must take \(request, call_next\)"),
        (lambda app: app.middleware("http"), "with no argument"),
        (lambda app: Router(middleware=[CORSMiddleware]), r"write CORSMiddleware\(...\)"),
        (lambda app: app.exception_handler("404")(hello), "class of exception or a status code"),
        (lambda app: app.exception_handler(404)(hello), r"must take \(request, error\)"),
        (lambda app: [app.exception_handler(KeyError)(stamp("")) for _ in "12"], "already handles KeyError"),
    ],
)
def test_a_mistake_is_explained_at_registration(app, mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake(app)


def test_the_handler_of_the_nearest_class_answers_within_middleware(app, start, caplog):
    app.middleware(stamp("seen"))
    app.exception_handler(LookupError)(lambda request, error: Response("lookup", 400))
    app.exception_handler(KeyError)(lambda request, error: Response("key", 409))
    app.get("/key")(raising(KeyError()))
    app.get("/index")(raising(IndexError()))
    client = start(app)
    assert [client.get(path).headers["stamp"] for path in ("/key", "/index")] == ["seen 409", "seen 400"]
    assert "Traceback" not in caplog.text


def test_a_status_beats_the_class_and_the_errors_headers_are_kept(app, start):
    app.exception_handler(HTTPException)(lambda request, error: Response("other", error.status_code))
    app.exception_handler(404)(lambda request, error: Response("lost", 404))
    app.post("/post")(hello)
    client = start(app)
    refusal = client.get("/post")
    assert (client.get("/").text, refusal.text, refusal.headers["allow"]) == ("lost", "other", "POST")


@pytest.mark.parametrize("kind", [Exception, 500])
def test_a_catch_all_answers_crashes_alone_and_they_are_still_logged(app, start, caplog, kind):
    app.exception_handler(kind)(lambda request, error: Response("sorry", 500))
    app.get("/")(raising(KeyError("lost")))
    client = start(app)
    assert (client.get("/").text, client.get("/none").status_code) == ("sorry", 404)
    assert "KeyError: 'lost'" in caplog.text


def test_a_handler_may_raise_an_http_exception(app, start):
    @app.exception_handler(KeyError)
    async def translate(request, error):
        raise HTTPException(404, f"No {error}")

    app.get("/")(raising(KeyError("cake")))
    assert start(app).get("/").json() == {"detail": "No 'cake'"}


def test_a_crashing_exception_handler_gives_a_500(app, start, caplog):
    app.exception_handler(404)(lambda request, error: next(iter([])))
    assert start(app).get("/").status_code == 500
    assert "StopIteration" in caplog.text


def test_an_exception_handler_answers_a_handshake(app, start):
    app.exception_handler(PermissionError)(lambda request, error: Response("No entry", 403))

    @app.websocket("/")
    async def private(ws: WebSocket):
        raise PermissionError

    with pytest.raises(WebSocketRefused, match="403: No entry"), start(app).websocket_connect("/"):
        pass


def test_an_exception_handler_without_its_argument_is_refused(app):
    with pytest.raises(TypeError, match=r"like @app.exception_handler\(404\)"):

        @app.exception_handler
        async def not_found(request, error): ...


def test_middleware_that_does_not_await_is_told_so(app, start, caplog, stack):
    @app.middleware
    async def hasty(request, call_next):
        pending = call_next(request)
        stack.callback(pending.close)
        return pending

    assert start(app).get("/").status_code == 500
    assert "hasty() must return a Response, not a coroutine: an await is missing" in caplog.text
