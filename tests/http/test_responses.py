"""Whole and streamed responses, and the cookies they set."""

import random
import socket
import threading
from contextvars import ContextVar
from datetime import datetime, timedelta, timezone

import httpx
import pytest

from framework import (
    App,
    EventSourceResponse,
    FileResponse,
    HTMLResponse,
    JSONResponse,
    RedirectResponse,
    Request,
    Response,
    StreamingResponse,
)
from framework.http.cookies import parse_cookies
from framework.threads import HANDLER_THREADS
from tests.support.wire import request


def cookie_line(*arguments, **options):
    response = Response()
    response.set_cookie(*arguments, **options)
    return response.headers["set-cookie"]


@pytest.mark.parametrize(
    ("response", "kind", "body"),
    [
        (Response("é"), "text/plain; charset=utf-8", "é".encode()),
        (Response(b"\0"), "application/octet-stream", b"\0"),
        (Response(), None, b""),
        (Response("a,b", media_type="text/csv"), "text/csv; charset=utf-8", b"a,b"),
        (Response("a", headers={"Content-Type": "x/y"}), "x/y", b"a"),
        (HTMLResponse("<p>"), "text/html; charset=utf-8", b"<p>"),
        (JSONResponse(None), "application/json", b"null"),
        (StreamingResponse(["a", b"", b"b"], media_type="x/y"), "x/y", b"ab"),
    ],
)
def test_type_and_body(client_for, response, kind, body):
    answer = client_for(lambda: response).get("/")
    assert (answer.headers.get("content-type"), answer.content) == (kind, body)


def test_a_redirect_escapes_its_target_once():
    assert RedirectResponse("/é?a=%20&b=\r\n").headers["location"] == "/%C3%A9?a=%20&b=%0D%0A"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Response({"a": 1}), "Try JSONResponse"),
        (lambda: Response("", 99), "from 200 to 599"),
        (lambda: Response(headers={"a": "b\r\nc: d"}), "control character"),
        (lambda: StreamingResponse("text"), "needs an iterator"),
        (lambda: cookie_line("a b"), "not a cookie name"),
        (lambda: cookie_line("a", path="/; Domain=x"), "no semicolon"),
        (lambda: cookie_line("a", samesite="loose"), "samesite is"),
        (lambda: cookie_line("a", "x" * 4096), "at most 4096"),
    ],
)
def test_a_mistake_is_explained(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_a_plain_generator_is_closed_off_the_loop_when_the_client_leaves(client_for):
    closed, threads = threading.Event(), []

    def endless():
        try:
            while True:
                yield b"x" * 1000
        finally:
            threads.append(threading.current_thread())
            closed.set()

    generator = endless()

    async def handler():
        threads.append(threading.current_thread())
        return StreamingResponse(generator)

    with client_for(handler).stream("GET", "/") as response:
        next(response.iter_raw())
    assert closed.wait(10)
    assert threads[0] is not threads[1]


def test_a_cookie_has_its_attributes():
    expires = datetime(2030, 1, 1, 2, tzinfo=timezone(timedelta(hours=2)))
    assert cookie_line("a", "b", max_age=60, expires=expires, domain="a.example", httponly=True) == (
        "a=b; Max-Age=60; Expires=Tue, 01 Jan 2030 00:00:00 GMT; "
        "Domain=a.example; Path=/; SameSite=Lax; HttpOnly"
    )


def test_a_cookie_is_secure_where_browsers_insist():
    assert cookie_line("__Host-a").endswith("; Secure")
    assert cookie_line("a", samesite="none").endswith("SameSite=None; Secure")


def test_any_text_stays_the_cookies_value():
    rng = random.Random(0)
    for _ in range(1000):
        value = "".join(rng.choices('a0734;,"\\ =%\r\n\0é日😀', k=rng.randrange(8)))
        pair, *attributes = cookie_line("name", value).split("; ")
        assert (parse_cookies([pair]), attributes) == ({"name": value}, ["Path=/", "SameSite=Lax"])


def test_a_browser_returns_a_cookie_until_it_is_deleted(serve, browser):
    app, value = App(), ' Zoë; "日本" '

    @app.get("/{action}")
    async def act(action: str, request: Request):
        response = JSONResponse(request.cookies)
        if action == "set":
            response.set_cookie("name", value)
        elif action == "delete":
            response.delete_cookie("name")
        return response

    url, page = serve(app).url, browser.new_page()
    seen = [page.goto(f"{url}/{action}").json() for action in ("set", "delete", "look")]
    assert seen == [{}, {"name": value}, {}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"value": 7}, "cookie 'user' must be a str, not int"),
        ({"expires": 3600}, "expires is a datetime"),
        ({"max_age": timedelta(days=1)}, "max_age is a number of seconds"),
    ],
)
def test_a_cookie_argument_of_the_wrong_type_is_named(arguments, message):
    with pytest.raises(TypeError, match=message):
        Response().set_cookie("user", **arguments)


@pytest.mark.parametrize("kind", [StreamingResponse, EventSourceResponse])
def test_a_generator_function_that_was_not_called_is_explained(kind):
    async def pieces():
        yield "piece"

    with pytest.raises(TypeError, match=f"{kind.__name__} needs .* Call the function"):
        kind(pieces)


@pytest.mark.parametrize("scope", [{"domain": "a.example"}, {"path": "/admin"}, {"path": ""}])
def test_a_host_cookie_that_browsers_would_drop_is_refused(scope):
    with pytest.raises(ValueError, match="'/' and no domain"):
        cookie_line("__Host-a", **scope)
    assert "Secure" in cookie_line("__Secure-a", **scope)


def test_plain_generators_that_block_hold_up_no_file_and_no_handler(serve, stack):
    app, blocked, release = App(), threading.Semaphore(0), threading.Event()

    def pieces():
        blocked.release()
        yield str(release.wait(30))

    app.get("/stream")(lambda: StreamingResponse(pieces()))
    app.get("/file")(lambda: FileResponse(__file__))
    server = serve(app)
    stack.callback(release.set)
    for _ in range(HANDLER_THREADS):
        stack.enter_context(socket.create_connection(server.listener.address)).sendall(request("/stream"))
        assert blocked.acquire(timeout=15)
    assert httpx.get(f"{server.url}/file", verify=False, timeout=15).status_code == 200


def test_a_plain_generator_keeps_its_context_from_piece_to_piece(client_for):
    user = ContextVar("user")

    def pieces():
        user.set("ann")
        yield "for "
        yield user.get()

    assert client_for(lambda: StreamingResponse(pieces())).get("/").text == "for ann"
