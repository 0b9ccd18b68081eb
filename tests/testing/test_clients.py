"""The test clients."""

import asyncio
import subprocess
import sys
import traceback

import pytest

from framework import (
    App,
    HTTPException,
    RedirectResponse,
    Request,
    Response,
    StreamingResponse,
    WebSocket,
    WebSocketClosed,
)
from framework.server.errors import StartupError
from framework.testing import AsyncTestClient, TestClient, WebSocketRefused


@pytest.fixture
def events():
    return []


@pytest.fixture
def app(events):
    async def lifespan(app):
        events.append("up")
        yield {"pool": "ready"}
        events.append("down")

    app = App(lifespan=lifespan)

    @app.post("/about")
    @app.get("/about")
    async def about(request: Request):
        return {"url": str(request.url), "pool": request.state.pool, "size": len(await request.body())}

    @app.get("/login")
    async def login():
        return Response("in", headers={"set-cookie": "user=ann"})

    @app.get("/away")
    async def away():
        return RedirectResponse("https://elsewhere.invalid/about")

    @app.get("/crash")
    def crash():
        raise LookupError("no such thing")

    @app.get("/broken-stream")
    async def broken_stream():
        async def pieces():
            yield "first"
            raise LookupError("half way")

        return StreamingResponse(pieces())

    @app.websocket("/echo")
    async def echo(ws: WebSocket):
        async for message in ws:
            if message == "crash":
                raise LookupError("asked to")
            if message == "leave":
                await ws.send("bye")
                await ws.close(4000, "as asked")
            else:
                await ws.send(message)
        await asyncio.sleep(0.05)
        events.append((ws.close_code, ws.close_reason))

    @app.websocket("/private")
    async def private(ws: WebSocket):
        if "user" not in ws.request.cookies:
            raise HTTPException(401, "Log in first.")
        await ws.accept(subprotocol=ws.subprotocols[-1] if ws.subprotocols else None)
        await ws.send_json([ws.request.cookies["user"], ws.request.headers.get("x-team")])

    @app.websocket("/late-crash")
    async def late_crash(ws: WebSocket):
        await ws.wait_closed()
        raise LookupError("in the clean-up")

    return app


@pytest.fixture
def client(app):
    with TestClient(app) as client:
        yield client


def test_the_lifespan_surrounds_the_block(app, events):
    with TestClient(app) as client:
        assert events == ["up"]
        assert client.get("/about").json() == {"url": "http://testserver/about", "pool": "ready", "size": 0}
    assert events == ["up", "down"]


def test_without_a_block_the_app_runs_from_the_first_request_to_the_exit():
    program = """
from framework import App
from framework.testing import TestClient
async def lifespan(app):
    yield
    print("down")
print(TestClient(App(lifespan=lifespan)).get("/").status_code)
"""
    result = subprocess.run([sys.executable, "-Werror", "-c", program], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("404\ndown\n", "")


def test_settings_are_keywords(app):
    with TestClient(app, max_body_size=3) as client:
        assert [client.post("/about", content=body).status_code for body in ("abc", "abcd")] == [200, 413]


def test_a_misspelt_keyword_is_named(app):
    with pytest.raises(StartupError, match="Did you mean 'max_body_size'"):
        TestClient(app, max_body_sise=3)


def test_a_setting_that_would_be_ignored_is_refused(app):
    with pytest.raises(TypeError, match="chooses port itself"):
        TestClient(app, port=8000)


def test_the_environment_is_ignored(app, monkeypatch):
    for name in ("FRAMEWORK_MAX_BODY_SIZE", "WEB_CONCURRENCY", "HTTP_PROXY", "ALL_PROXY", "SSL_CERT_FILE"):
        monkeypatch.setenv(name, "nonsense://")
    with TestClient(app) as client:
        assert client.post("/about", content="abc").json()["size"] == 3


def test_an_https_base_url_makes_requests_secure(app):
    with TestClient(app, base_url="https://shop.invalid") as client:
        assert client.get("/about").json()["url"] == "https://shop.invalid/about"


def test_a_redirect_to_another_host_stays_with_the_app(client):
    assert client.get("/away").json()["url"].endswith("://elsewhere.invalid/about")


def test_a_handlers_exception_is_raised_once_with_its_traceback(client):
    with pytest.raises(LookupError, match="no such thing") as caught:
        client.get("/crash")
    assert traceback.extract_tb(caught.tb)[-1].name == "crash"
    assert client.get("/about").status_code == 200


def test_an_exception_in_a_stream_is_raised(client):
    with pytest.raises(LookupError, match="half way"):
        client.get("/broken-stream")


def test_exceptions_can_be_left_to_the_server(app, caplog):
    with TestClient(app, raise_server_exceptions=False) as client:
        assert client.get("/crash").status_code == 500
        with client.websocket_connect("/echo") as ws:
            ws.send("crash")
            assert ws.wait_closed() == 1011
    assert "no such thing" in caplog.text


@pytest.mark.parametrize("at_start", [True, False])
def test_a_lifespans_exception_is_raised(at_start):
    async def lifespan(app):
        if not at_start:
            yield
        raise LookupError("no database")

    with pytest.raises(LookupError, match="no database"), TestClient(App(lifespan=lifespan)):
        assert not at_start


@pytest.mark.parametrize("message", ["", "héllo", b"", b"\x00\xff", "é" * 300_000], ids=len)
def test_messages_keep_their_type(client, message):
    with client.websocket_connect("/echo") as ws:
        ws.send(message)
        received = ws.receive()
    assert (type(received), received) == (type(message), message)


def test_the_clients_cookies_and_headers_go_with_the_handshake(client):
    client.get("/login")
    client.headers["x-team"] = "blue"
    with client.websocket_connect("ws://testserver/private", ["a", "b"]) as ws:
        assert (ws.subprotocol, ws.receive_json()) == ("b", ["ann", "blue"])


def test_a_refusal_carries_its_response(client):
    with pytest.raises(WebSocketRefused, match="401") as refused, client.websocket_connect("/private"):
        pass
    assert refused.value.response.json() == {"detail": "Log in first."}


def test_a_close_comes_after_the_messages_before_it(client):
    with client.websocket_connect("/echo") as ws:
        ws.send("leave")
        assert ws.receive() == "bye"
        with pytest.raises(WebSocketClosed) as closed:
            ws.receive()
        with pytest.raises(WebSocketClosed):
            ws.send("too late")
    assert (closed.value.code, closed.value.reason) == (ws.close_code, ws.close_reason) == (4000, "as asked")


def test_leaving_the_block_waits_for_the_handler(client, events):
    with client.websocket_connect("/echo") as ws:
        ws.close(4001, "done")
    assert events[-1] == (4001, "done")


def test_a_receive_times_out_and_the_socket_lives_on(app):
    with TestClient(app, ping_interval=0.01) as client, client.websocket_connect("/echo") as ws:
        with pytest.raises(TimeoutError, match=r"0\.1s for a message on /echo"):
            ws.receive(timeout=0.1)
        ws.send_json({"a": 1})
        assert ws.receive_json() == {"a": 1}


def test_a_receive_has_the_clients_timeout(client):
    with client.websocket_connect("/echo", timeout=1) as ws, pytest.raises(TimeoutError, match="1s"):
        ws.receive()


def test_a_websocket_handlers_exception_is_raised_by_receive(client):
    with client.websocket_connect("/echo") as ws:
        ws.send("crash")
        with pytest.raises(LookupError, match="asked to"):
            ws.receive()


def test_an_exception_after_the_close_is_raised_by_the_block(client):
    with pytest.raises(LookupError, match="in the clean-up"), client.websocket_connect("/late-crash"):
        pass


def test_the_async_client_does_the_same(app, events):
    async def main():
        async with AsyncTestClient(app) as client:
            with pytest.raises(LookupError, match="no such thing"):
                await client.get("/crash")
            with pytest.raises(WebSocketRefused, match="401"):
                async with client.websocket_connect("/private"):
                    pass
            async with client.websocket_connect("/echo") as ws:
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(ws.receive(), 0.01)
                assert await asyncio.gather(ws.receive(), ws.send("hello")) == ["hello", None]

    asyncio.run(main())
    assert events == ["up", (1000, ""), "down"]


def test_the_async_client_asks_for_its_block(app):
    with pytest.raises(RuntimeError, match="async with"):
        asyncio.run(AsyncTestClient(app).get("/about"))


def test_another_client_is_a_second_user_in_the_same_rooms():
    shared = App()

    @shared.websocket("/room")
    async def talk(ws: WebSocket):
        await shared.room("r").join(ws)
        async for text in ws:
            await shared.room("r").publish(f"{ws.request.cookies}: {text}")

    with TestClient(shared, cookies={"user": "ann"}) as ann:
        with (
            ann.another() as bob,
            ann.websocket_connect("/room") as hers,
            bob.websocket_connect("/room") as his,
        ):
            hers.send("hello")
            assert "{'user': 'ann'}: hello" in hers.receive()
            his.send("hi")
            assert "{}: hi" in hers.receive()
        assert ann.get("/nowhere").status_code == 404
        with pytest.raises(TypeError, match="workers cannot differ"):
            ann.another(workers=2)
