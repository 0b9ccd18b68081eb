"""The bridge against the ASGI specification, with bare applications."""

import asyncio
import queue
import socket
import threading
from contextlib import closing, suppress

import httpx
import pytest

from framework import App, Response, Router
from framework.channel import ChannelHandler
from framework.testing import TestClient, WebSocketRefused

START = {"type": "http.response.start", "status": 200}
ACCEPT = {"type": "websocket.accept"}


def body(data=b"", more=False):
    return {"type": "http.response.body", "body": data, "more_body": more}


@pytest.fixture
def seen():
    return queue.Queue()


@pytest.fixture(params=["direct", "under middleware"])
def mount(request, app, start):
    if request.param == "under middleware":

        @app.middleware
        async def pass_on(request, call_next):
            return await call_next(request)

    def run(function, path="/", **options):
        async def application(scope, receive, send):
            if scope["type"] != "lifespan":
                await function(scope, receive, send)

        app.mount(path, application, **options)
        return start(app)

    return run


def sending(*messages):
    async def application(scope, receive, send):
        for message in messages:
            if isinstance(message, BaseException):
                raise message
            await send(message)

    return application


def connect(client):
    return socket.create_connection(("127.0.0.1", client._harness.port), 10)


def test_the_scope_describes_the_request(mount, seen, http_version):
    async def application(scope, receive, send):
        seen.put((scope, await receive()))
        await sending(START, body())(scope, receive, send)

    mount(application, "/old/").delete("/old/caf%C3%A9%2F?q=%20", headers=[("X-A", "1"), ("x-a", "2")])
    scope, message = seen.get(timeout=10)
    assert [value for name, value in scope.pop("headers") if name == b"x-a"] == [b"1", b"2"]
    assert scope.pop("client")[0] == scope.pop("server")[0] == "127.0.0.1"
    assert scope == {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "http_version": http_version,
        "method": "DELETE",
        "scheme": "http",
        "path": "/old/café/",
        "raw_path": b"/old/caf%C3%A9%2F",
        "query_string": b"q=%20",
        "root_path": "/old",
        "state": {},
    }
    assert message == {"type": "http.request", "body": b"", "more_body": False}


def test_our_routes_win_and_the_mount_has_the_rest(app, mount):
    client = mount(sending(START, body(b"mounted")))
    app.get("/items/{id}")(lambda id: "ours")
    assert client.get("/items/1").text == "ours"
    assert client.put("/items/1").text == client.get("/items/1/").text == client.get("/").text == "mounted"


def test_a_mount_takes_whole_segments_and_beats_a_wider_catch_all(app, mount):
    app.get("/{rest:path}")(lambda rest: "ours")
    client = mount(sending(START, body(b"mounted")), "/old")
    assert [client.get(path).text for path in ("/old", "/old/a", "/older")] == ["mounted", "mounted", "ours"]


def test_headers_keep_their_order_and_bytes_and_the_framing_is_ours(mount):
    fields = [(b"set-cookie", b"b=1"), (b"x-name", b"Zo\xeb"), (b"set-cookie", b"a=2")]
    head = START | {"headers": [*fields, (b"Transfer-Encoding", b"gzip"), (b"content-length", b"2")]}
    response = mount(sending(head, body(b"a", True), body(b"b"))).get("/")
    assert (response.headers.raw[1:], response.text) == ([*fields, (b"content-length", b"2")], "ab")


def test_bodies_stream_both_ways_at_once(mount):
    async def application(scope, receive, send):
        await send(START)
        while (message := await receive())["more_body"]:
            await send(body(message["body"].upper(), True))
        await send(body())

    with connect(mount(application)) as sock, sock.makefile("rb") as lines:
        sock.sendall(b"POST / HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n")
        for piece in (b"1\r\na\r\n", b"1\r\nb\r\n", b"0\r\n\r\n"):
            sock.sendall(piece)
            assert piece.upper().split()[-1] + b"\r\n" in lines


def test_a_cancelled_receive_loses_nothing(mount):
    async def application(scope, receive, send):
        waiting = asyncio.create_task(receive())
        await asyncio.sleep(0)
        waiting.cancel()
        await send(START)
        await send(body((await receive())["body"]))

    with connect(mount(application)) as sock, sock.makefile("rb") as lines:
        sock.sendall(b"POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 4\r\n\r\n")
        assert b"\r\n" in lines
        sock.sendall(b"kept")
        assert b"kept\r\n" in lines


@pytest.mark.parametrize("content", [b"12345", [b"123", b"45"]], ids=["declared", "chunked"])
def test_a_body_past_the_limit_is_a_413_and_no_crash(mount, caplog, content):
    async def application(scope, receive, send):
        while (await receive())["type"] != "http.disconnect":
            pass
        raise RuntimeError("The client left")

    with closing(mount(application, max_body_size=4)) as client:
        assert client.post("/", content=content).status_code == 413
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize("messages", [(), (START,)], ids=["long poll", "quiet stream"])
@pytest.mark.parametrize("head", [b"", b"content-length: 9\r\n"], ids=["no body", "mid-body"])
def test_a_waiting_application_hears_that_its_client_left(mount, seen, caplog, messages, head):
    async def application(scope, receive, send):
        await sending(*messages)(scope, receive, send)
        seen.put("waiting")
        while (message := await receive())["type"] == "http.request":
            pass
        seen.put(message)

    with connect(mount(application)) as sock:
        sock.sendall(b"POST / HTTP/1.1\r\nhost: a\r\n%b\r\n" % head)
        seen.get(timeout=10)
    assert seen.get(timeout=10) == {"type": "http.disconnect"}
    assert "Traceback" not in caplog.text


def test_an_app_may_have_a_stage_called_asgi(app, mount):
    async def application(scope, receive, send):
        await receive()
        with suppress(TimeoutError):
            await asyncio.wait_for(receive(), 0.01)
        await sending(START, body())(scope, receive, send)

    app.pipeline(lambda pipeline: pipeline.add_first("asgi", ChannelHandler()))
    assert mount(application).get("/").status_code == 200


def test_sending_waits_for_the_client_and_then_raises_when_it_has_gone(mount, seen, caplog):
    async def application(scope, receive, send):
        await send(START)
        try:
            for _ in range(1000):
                await send(body(bytes(2**20), True))
        except OSError:
            seen.put("stopped")
            raise RuntimeError("The framework's own word for it") from None

    with closing(mount(application)) as client, client.stream("GET", "/") as response:
        next(response.iter_raw())
    assert seen.get(timeout=10) == "stopped"
    assert "Traceback" not in caplog.text


def test_an_application_ends_when_middleware_drops_its_response(app, mount, seen):
    @app.middleware
    async def replace(request, call_next):
        await call_next(request)
        return Response("instead")

    async def application(scope, receive, send):
        await send(START)
        await send(body(b"unwanted", True))
        seen.put(await receive())

    assert mount(application).get("/").text == "instead"
    assert seen.get(timeout=10) == {"type": "http.disconnect"}


def test_work_after_the_response_delays_the_shutdown_but_not_the_client(app, mount, seen):
    answered = threading.Event()

    async def application(scope, receive, send):
        await sending(START, body(b"done"))(scope, receive, send)
        await asyncio.to_thread(answered.wait, 10)
        await asyncio.sleep(0.2)
        seen.put(answered.is_set())

    with closing(mount(application)) as client:
        client.get("/")
        answered.set()
    assert seen.get_nowait() is True


@pytest.mark.parametrize(
    ("messages", "logged"),
    [
        ([KeyError("lost")], "KeyError: 'lost'"),
        ([SystemExit(3)], "SystemExit(3)"),
        ([], "without finishing its response"),
        ([body()], "before or after its response"),
        ([ACCEPT], "'websocket.accept' for an HTTP request"),
        ([START | {"headers": [(b"a", b"b\r\nc: d")]}], "control character"),
        ([START | {"headers": [(b"content-length", b"5")]}, body(b"cut")], "Content-Length"),
        ([START | {"headers": [(b"content-length", b"0"), (b"content-type", b"a\r\nb: c")]}], "control"),
        ([START | {"headers": [("a", "b")]}], "pair of bytes"),
    ],
)
def test_a_failure_before_the_response_is_a_logged_500(mount, caplog, messages, logged):
    assert mount(sending(*messages)).get("/").status_code == 500
    assert logged in caplog.text


@pytest.mark.parametrize("ending", [[KeyError()], []])
def test_a_failure_within_the_response_cuts_it_short(mount, caplog, ending):
    with pytest.raises(httpx.RemoteProtocolError):
        mount(sending(START, body(b"half", True), *ending)).get("/")
    assert caplog.text.count("Traceback") == 1


def test_an_event_stream_does_not_hold_up_a_shutdown(app, serve):
    async def application(scope, receive, send):
        assert scope["type"] == "http"
        await send(START | {"headers": [(b"content-type", b"text/event-stream")]})
        while (await receive())["type"] != "http.disconnect":
            pass

    app.mount("/", application)
    server = serve(app, drain_timeout=30)
    with httpx.stream("GET", server.url) as response:
        server.stop()
        with pytest.raises(httpx.RemoteProtocolError):
            response.read()


def test_a_websocket_from_its_handshake_to_the_clients_close(mount, seen):
    async def application(scope, receive, send):
        seen.put((scope["scheme"], scope["subprotocols"], await receive()))
        await send(ACCEPT | {"subprotocol": "b", "headers": [(b"x-extra", b"1")]})
        while (message := await receive())["type"] == "websocket.receive":
            await send({"bytes": None, "text": None} | message | {"type": "websocket.send"})
        with pytest.raises(OSError):
            await send({"type": "websocket.send", "text": "too late"})
        seen.put(message)

    with mount(application).websocket_connect("/", ["a", "b"]) as ws:
        assert (ws.subprotocol, ws.response.headers["x-extra"]) == ("b", "1")
        for message in ("text", b"bytes", "", b""):
            ws.send(message)
            assert ws.receive() == message
        ws.close(4001, "bye")
    assert seen.get(timeout=10) == ("ws", ["a", "b"], {"type": "websocket.connect"})
    assert seen.get(timeout=10) == {"type": "websocket.disconnect", "code": 4001, "reason": "bye"}


@pytest.mark.parametrize(
    ("ending", "outcome"),
    [
        ([{"type": "websocket.close", "code": 4002, "reason": "why"}], (4002, "why")),
        ([{"type": "websocket.close", "reason": None}], (1000, "")),
        ([], (1000, "")),
        ([KeyError()], (1011, "")),
        ([ACCEPT], (1011, "")),
    ],
)
def test_how_an_application_ends_a_websocket(mount, ending, outcome):
    with mount(sending(ACCEPT, *ending)).websocket_connect("/") as ws:
        assert (ws.wait_closed(), ws.close_reason) == outcome


@pytest.mark.parametrize(
    ("messages", "status"),
    [
        ([{"type": "websocket.close", "code": 4000}], 403),
        ([], 403),
        ([KeyError()], 500),
        ([{"type": "websocket.send", "text": "early"}], 500),
        ([ACCEPT | {"subprotocol": "never offered"}], 500),
        (
            [
                {"type": "websocket.http.response.start", "status": 429},
                {"type": "websocket.http.response.body"},
            ],
            429,
        ),
    ],
)
def test_how_an_application_refuses_a_websocket(mount, messages, status):
    with pytest.raises(WebSocketRefused) as refusal, mount(sending(*messages)).websocket_connect("/"):
        pass
    assert refusal.value.status_code == status


def test_the_origin_is_checked_before_the_application_is_asked(mount):
    foreign = {"origin": "https://other.example"}
    with (
        pytest.raises(WebSocketRefused, match="403"),
        mount(sending(ACCEPT)).websocket_connect("/", headers=foreign),
    ):
        pass


def test_the_lifespan_runs_within_ours_once_on_each_worker():
    events = []

    async def ours(app):
        events.append("our start")
        yield {"ours": 1}
        events.append("our stop")

    async def application(scope, receive, send):
        state = scope["state"]
        if scope["type"] == "lifespan":
            state["loop"] = asyncio.get_running_loop()
            for _ in range(2):
                events.append(kind := (await receive())["type"])
                await send({"type": f"{kind}.complete"})
        else:
            await send(ACCEPT)
            await send({"type": "websocket.send", "text": str(state == {"ours": 1, "loop": state["loop"]})})
            await send(
                {"type": "websocket.send", "text": str(state.pop("loop") is asyncio.get_running_loop())}
            )

    app = App(lifespan=ours)
    app.mount("/a", application)
    app.mount("/b", application)
    with TestClient(app, workers=2) as client:
        for _ in range(2):
            with client.websocket_connect("/a") as one, client.websocket_connect("/b") as two:
                assert {one.receive(), one.receive(), two.receive(), two.receive()} == {"True"}
    assert sorted(events) == sorted(["our start", "lifespan.startup", "lifespan.shutdown", "our stop"] * 2)
    assert (events[0], events[-1]) == ("our start", "our stop")


@pytest.mark.parametrize("phase", ["startup", "shutdown"])
def test_a_failed_lifespan_is_reported(app, phase):
    async def application(scope, receive, send):
        while (kind := (await receive())["type"]) != f"lifespan.{phase}":
            await send({"type": f"{kind}.complete"})
        await send({"type": f"{kind}.failed", "message": "no database"})

    app.mount("/", application)
    with (
        pytest.raises(RuntimeError, match=f"{phase} of the mounted application failed:\nno data"),
        TestClient(app),
    ):
        pass


def test_an_application_that_ignores_the_scopes_type_has_no_lifespan(app, start):
    app.mount("/", sending(START, body(b"served")))
    assert start(app).get("/").text == "served"


@pytest.mark.parametrize("other", [lambda environ, start_response: [], Router(), App(), "module:app"])
def test_only_an_asgi_application_can_be_mounted(app, other):
    with pytest.raises(TypeError, match="mount takes an ASGI application"):
        app.mount("/", other)


def test_mounting_a_directory_points_to_static(app):
    with pytest.raises(TypeError, match="for a directory use static"):
        app.mount("/static", "public")


def test_head_lets_an_application_send_its_whole_body_and_reach_its_end(mount, seen, caplog):
    async def application(scope, receive, send):
        await receive()
        listener = asyncio.create_task(receive())  # as Django does, to cancel a view whose client has left
        await sending(START, body(b"a", True), body(b"b", True))(scope, receive, send)
        seen.put(listener.done())
        await send(body())
        seen.put(await listener)

    response = mount(application).head("/")
    assert (response.status_code, response.content) == (200, b"")
    assert [seen.get(timeout=10) for _ in range(2)] == [False, {"type": "http.disconnect"}]
    assert "Traceback" not in caplog.text


def test_head_does_not_keep_an_endless_body_going(mount, seen, monkeypatch):
    async def application(scope, receive, send):
        await send(START)
        with suppress(OSError):
            while True:
                await send(body(b"more", True))
        seen.put("stopped")

    monkeypatch.setattr("framework.asgi.writers._SINK_TIME", 0.05)
    assert mount(application).head("/").status_code == 200
    assert seen.get(timeout=10) == "stopped"


@pytest.mark.parametrize("kind", [b"application/json", b"text/plain", b"text/csv; charset=utf-8", b"a/\xe9"])
@pytest.mark.parametrize(
    ("method", "pieces", "content"),
    [("GET", [body(b"ab")], b"ab"), ("GET", [body(b"a", True), body(b"b")], b"ab"), ("HEAD", [body()], b"")],
)
def test_a_length_and_a_type_arrive_as_they_were_given(mount, kind, method, pieces, content):
    fields = [(b"content-length", b"2"), (b"content-type", kind)]
    response = mount(sending(START | {"headers": fields}, *pieces)).request(method, "/")
    assert (sorted(response.headers.raw[1:]), response.content) == (fields, content)


def test_a_mounts_body_limit_must_be_a_number(app):
    with pytest.raises(ValueError, match="number of bytes"):
        app.mount("/", sending(), max_body_size="1M")


def test_a_test_client_takes_a_bare_application(start):
    assert start(sending(START, body(b"alone"))).get("/any//path").text == "alone"
