"""From an HTTP request to an open WebSocket, or to a refusal."""

import asyncio

import pytest

from framework import App, HTTPException, WebSocket
from framework.server.hooks import Hooks
from framework.websocket import Close
from tests.support.wire import DELIVERIES, Peer, close_frame, handshake, message, request

app = App(allow_origins=["https://Friend.example:443/"])


@app.get("/")
async def home():
    return "home"


@app.websocket("/echo")
async def echo(ws: WebSocket, wait: float = 0):
    await asyncio.sleep(wait)
    async for each in ws:
        await ws.send(each)


@app.websocket("/choose")
async def choose(ws: WebSocket, name: str):
    await ws.accept(subprotocol=name)
    await ws.send_json(ws.subprotocols)


@app.websocket("/refuse/{how}")
async def refuse(ws: WebSocket, how: str):
    if how == "politely":
        raise HTTPException(401, "Log in.", {"www-authenticate": "Bearer"})
    if how == "crash":
        raise KeyError("secret")


@pytest.fixture
def connect(stack, codecs):
    return lambda app=app, **settings: stack.enter_context(Peer(app, codecs=codecs, **settings))


@pytest.fixture
def peer(connect):
    return connect()


def test_the_reply_is_the_one_in_the_rfc(peer):
    headers = peer.upgrade(handshake()).accepted.headers
    del headers["date"]
    assert headers == {
        "upgrade": "websocket",
        "connection": "upgrade",
        "sec-websocket-accept": "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=",
    }


@pytest.mark.parametrize(
    "data",
    [
        handshake(upgrade="WebSocket", connection="keep-alive, UPGRADE"),
        handshake("/echo", "connection: keep-alive"),
        handshake("/echo", "upgrade: h2c"),
        handshake("/echo", "content-length: 0"),
        handshake(sec_websocket_extensions="x-webkit-deflate-frame"),
    ],
)
def test_handshakes_as_real_clients_send_them_are_accepted(peer, data):
    peer.upgrade(data).send(message("hi"))
    assert peer.received() == ["hi"]


@pytest.mark.parametrize(
    ("data", "status", "cause"),
    [
        (handshake(method="POST"), 400, "GET"),
        (handshake(version="1.0"), 400, "HTTP/1.1"),
        (handshake(body=b"hi"), 400, "no body"),
        (handshake(connection="keep-alive"), 400, "Connection"),
        (handshake(upgrade=None), 426, "WebSockets only"),
        (handshake(sec_websocket_version="8"), 426, "13"),
        (handshake(sec_websocket_version=None), 426, "13"),
        (handshake(sec_websocket_key=None), 400, "Key"),
        (handshake(sec_websocket_key="c2hvcnQ="), 400, "Key"),
        (handshake(sec_websocket_key="é" * 22 + "=="), 400, "Key"),
        (handshake("/echo", "sec-websocket-key: dGhlIHNhbXBsZSBub25jZQ=="), 400, "Key"),
        (handshake("/refuse/silently"), 403, "without accepting"),
        (handshake("/refuse/politely"), 401, "Log in"),
        (handshake("/refuse/crash"), 500, "Internal Server Error"),
    ],
)
def test_a_refusal_is_an_http_response_that_names_its_cause(peer, data, status, cause):
    reply = peer.ask(data)
    assert reply.status == status
    assert cause in reply.detail
    assert peer.runner.tasks == set()


def test_an_old_client_is_told_our_version(peer):
    assert peer.ask(handshake(sec_websocket_version="8")).headers["sec-websocket-version"] == "13"


def test_a_refused_client_can_try_again_on_the_same_connection(peer):
    assert peer.ask(handshake("/refuse/politely")).headers["www-authenticate"] == "Bearer"
    peer.upgrade(handshake()).send(message("hi"))
    assert peer.received() == ["hi"]


@pytest.mark.parametrize("delivery", DELIVERIES)
@pytest.mark.parametrize("wait", [0, 1])
def test_frames_behind_the_handshake_are_not_lost(peer, delivery, wait):
    peer.send(request() + handshake(f"/echo?wait={wait}") + message("a") + message(b"b"), delivery)
    peer.advance(wait)
    assert peer.reply().body == b"home"
    assert peer.switch().received() == ["a", b"b"]


def test_a_fin_behind_the_handshake_comes_after_the_frames(peer):
    peer.send(handshake("/echo?wait=1") + close_frame(4000))
    peer.shutdown_input()
    peer.advance(1)
    assert (peer.switch().received(), peer.leftovers()) == ([Close(4000)], {})


def test_input_waits_in_the_socket_while_the_handler_decides(peer):
    peer.send(handshake("/echo?wait=1") + message(bytes(500_000)))
    assert peer.unread_bytes > 400_000


def test_the_slots_keep_their_names(peer):
    assert peer.upgrade(handshake()).pipeline.names == ["idle", "codec", "handler"]


def test_the_handler_chooses_among_the_offered_subprotocols(peer):
    peer.upgrade(handshake("/choose?name=b", "sec-websocket-protocol: a, b", "sec-websocket-protocol: c"))
    assert peer.accepted.headers["sec-websocket-protocol"] == "b"
    assert peer.received()[0] == '["a","b","c"]'


def test_a_subprotocol_that_was_not_offered_is_the_handlers_mistake(peer, caplog):
    assert peer.ask(handshake("/choose?name=b", sec_websocket_protocol="a")).status == 500
    assert "ws.subprotocols" in caplog.text


@pytest.mark.parametrize(
    "origin", ["http://test", "https://TEST", "https://test:443", "https://friend.example"]
)
def test_our_own_origin_and_listed_ones_are_allowed(peer, origin):
    assert peer.ask(handshake(origin=origin)).status == 101


@pytest.mark.parametrize(
    "origin",
    [
        "http://test:81",
        "http://test.other.example",
        "http://friend.example",
        "https://friend.example:80",
        "https://test:80",
        "http://localhost",
        "null",
        "",
    ],
)
def test_other_origins_get_403_and_a_log_line(peer, caplog, origin):
    assert peer.ask(handshake(origin=origin)).status == 403
    assert "allow_origins" in caplog.text


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        ({"trusted_proxy": "127.0.0.1", "trusted_header": "X-Forwarded-Host"}, 101),
        ({"trusted_proxy": "127.0.0.1"}, 403),
        ({}, 403),
    ],
)
def test_only_a_trusted_proxy_can_name_our_origin(connect, settings, status):
    data = handshake(origin="https://public.example", x_forwarded_host="public.example")
    assert connect(**settings).ask(data).status == status


@pytest.mark.parametrize(
    ("origin", "status"),
    [("http://localhost:5173", 101), ("http://[::1]:3000", 101), ("http://localhost.other.example", 403)],
)
def test_development_allows_loopback_origins(connect, origin, status):
    peer = connect(hooks=Hooks(allow_loopback_origins=True))
    assert peer.ask(handshake(origin=origin)).status == status


def test_a_star_allows_any_origin(connect):
    public = App(allow_origins="*")
    public.websocket("/echo")(echo)
    assert connect(public).ask(handshake(origin="https://other.example")).status == 101


@pytest.mark.parametrize(
    "origin", ["example.com", "https://*.example.com", "https://a/path", "https://é.example"]
)
def test_an_origin_that_could_never_match_fails_at_start_up(origin):
    with pytest.raises(ValueError, match="Write it"):
        App(allow_origins=[origin])


def test_middleware_can_replace_an_acceptance(connect, caplog):
    guarded = App()
    guarded.websocket("/echo")(echo)

    @guarded.middleware
    async def veto(request, call_next):
        await call_next(request)
        raise HTTPException(429)

    peer = connect(guarded)
    assert peer.ask(handshake()).status == 429
    assert (peer.runner.tasks, caplog.text) == (set(), "")


@pytest.mark.parametrize("order", [1, -1])
def test_the_end_of_a_drain_cancels_an_undecided_handshake_quietly(peer, order):
    peer.send(handshake("/echo?wait=100"))
    tasks = sorted(peer.runner.tasks, key=lambda task: task.get_name())[::order]
    for task in tasks:
        peer.loop.call_soon(task.cancel)
    peer.advance(1)
    assert [task.cancelled() for task in tasks] == [True, True]
    assert peer.leftovers() == {}


def test_a_wrong_version_is_told_what_to_upgrade_to(peer):
    reply = peer.ask(handshake(sec_websocket_version="8"))
    assert (reply.status, reply.headers["upgrade"], reply.headers["sec-websocket-version"]) == (
        426,
        "websocket",
        "13",
    )
