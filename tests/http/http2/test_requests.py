"""Choosing the version, and what is particular to a request or a response in HTTP/2."""

import json

import pytest
from h2.errors import ErrorCodes
from hyperframe import frame as frames

from framework import Response, StreamingResponse
from framework.channel import ChannelHandler
from tests.support.http2 import Http2Peer, data, fields, greeting, head, reset
from tests.support.wire import DELIVERIES, Peer, request


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_both_versions_are_served_on_one_port(stack, app, delivery, codecs):
    new, old = (stack.enter_context(kind(app, codecs=codecs, **more)) for kind, more in KINDS)
    new.send(greeting() + head(1, fields()), delivery)
    assert (new[1].status, new[1].body, new[1].ended) == (200, b"hello", True)
    assert old.ask(request("/mirror", method="POST", body=b"PRI"), delivery).body == b"PRI"
    assert (new.pipeline.names, old.pipeline.names) == (
        ["idle", "codec", "streams"],
        ["idle", "codec", "handler"],
    )


KINDS = [(Http2Peer, {}), (Peer, {"http2": True})]


def test_without_the_setting_the_preface_is_refused(stack, app):
    assert stack.enter_context(Peer(app)).ask(greeting()).status == 505


def test_an_offer_to_upgrade_is_passed_over(stack, app):
    offer = request("/", "connection: Upgrade, HTTP2-Settings", "upgrade: h2c", "http2-settings: ")
    assert stack.enter_context(Peer(app, http2=True)).ask(offer).body == b"hello"


def test_a_handler_sees_the_head_that_http1_would_give(connect):
    sent = [("cookie", "a=1"), ("te", "trailers"), ("cookie", "b=2")]
    assert json.loads(connect().get("/who?q=é", *sent).body) == {
        "url": "http://test/who?q=%C3%A9",
        "headers": [["host", "test"], ["te", "trailers"], ["cookie", "a=1; b=2"]],
        "client": "127.0.0.1",
    }


def test_cookies_count_as_one_header(connect):
    assert connect().get("/", *[("cookie", f"c{n}=1") for n in range(300)]).status == 200


@pytest.mark.parametrize(
    ("headers", "status", "cause"),
    [
        (fields("/", ("X-Big", "1")), 400, "lower case"),
        (fields("/", ("", "1")), 400, "header name"),
        (fields("/", (":colour", "red")), 400, "header name"),
        (fields("/", ("a", "1\r\nb: 2")), 400, "control character"),
        (fields("/", ("connection", "close")), 400, "connection"),
        (fields("/", ("transfer-encoding", "chunked")), 400, "transfer-encoding"),
        (fields("/", ("te", "gzip")), 400, "te"),
        (fields("/", (":path", "/again")), 400, "once"),
        (fields("/", (":method", "GET")), 400, "once"),
        (fields("/", (":scheme", "http")), 400, "once"),
        (fields("/", (":status", "200")), 400, "header name"),
        (fields(""), 400, ":path"),
        (fields()[:3], 400, ":path"),
        ([each for each in fields() if each[0] != ":scheme"], 400, ":scheme"),
        ([("a", "1"), *fields()], 400, "before"),
        (fields("/", ("host", "other")), 400, "differ"),
        (fields("/", ("host", "other"), ("host", "test")), 400, "two Host"),
        (fields("/", ("content-length", "5")), 400, "Content-Length"),
        (fields("/", (":protocol", "websocket")), 400, "CONNECT"),
        (fields("/", ("expect", "miracles")), 417, "100-continue"),
        (fields("/a b"), 400, ":path"),
        (fields("http://elsewhere/"), 400, ":path"),
        (fields("*"), 400, "slash"),
        (fields(method="G T"), 400, ":method"),
        (fields()[1:], 400, ":method"),
        ([each for each in fields() if each[0] != ":authority"], 400, ":authority"),
        ([*fields()[:2], (":authority", "user@test"), (":path", "/")], 400, "host name"),
        ([(":method", "CONNECT"), (":authority", "test:443")], 501, "not a proxy"),
        (fields("/", (":protocol", "webtransport"), method="CONNECT"), 501, "WebSockets"),
        (fields("/", ("a", "x" * 70_000)), 431, "65536 bytes"),
        (fields("/" + "x" * 70_000), 414, "65536 bytes"),
        (fields("/", *[("a", "1")] * 129), 431, "128 headers"),
    ],
)
def test_a_bad_head_costs_only_its_stream(connect, headers, status, cause):
    peer = connect()
    answer = peer[peer.open(headers)]
    malformed = (status, False, ErrorCodes.PROTOCOL_ERROR)
    assert (answer.status, answer.ended, answer.reset) == (
        malformed if status == 400 else (status, True, None)
    )
    assert cause in answer.detail
    assert (peer.get().body, peer.go_aways) == (b"hello", [])


def test_connection_headers_are_never_sent(connect, app):
    names = ["connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade", "te"]

    @app.get("/own")
    async def own():
        response = Response("hi", headers=dict.fromkeys(names, "close") | {"X-Long": "é" * 20_000})
        response.set_cookie("a", "1"), response.set_cookie("b", "2")
        return response

    answer = connect().get("/own")
    sent = [name for name, _ in answer.heads[0]]
    assert sent == [":status", "date", "x-long", "content-type", "set-cookie", "set-cookie", "content-length"]
    assert (answer.headers["x-long"], answer.body) == ("é" * 20_000, b"hi")


@pytest.mark.parametrize(("path", "length"), [("/", "5"), ("/pieces", None)])
def test_head_gets_no_body(connect, path, length):
    answer = connect().get(path, method="HEAD")
    assert (answer.headers.get("content-length"), answer.body, answer.ended) == (length, b"", True)


@pytest.mark.parametrize("declared", [[], [("content-length", "5")]])
def test_trailers_end_a_body(connect, declared):
    peer = connect()
    peer.open(fields("/size", *declared, method="POST"), end=False)
    peer.send(data(1, b"12345") + head(1, [("checksum", "1")]))
    assert peer[1].body == b"5"


def test_trailers_cannot_hide_that_a_body_is_short(connect):
    peer = connect()
    peer.open(fields("/size", ("content-length", "9"), method="POST"), end=False)
    peer.send(data(1, b"12345") + head(1, [("checksum", "1")]))
    assert peer[1].status == 400


@pytest.mark.parametrize("answered", [False, True])
def test_a_pseudo_header_in_trailers_resets_only_a_stream_that_is_unanswered(connect, answered):
    peer = connect()
    peer.open(fields("/nowhere" if answered else "/size", method="POST"), end=False)
    peer.send(data(1, b"12345") + head(1, [(":method", "GET")]))
    assert (peer[1].status, peer[1].reset) == ((404, None) if answered else (None, ErrorCodes.PROTOCOL_ERROR))
    assert (peer.get().body, peer.go_aways) == (b"hello", [])


def test_a_waiting_client_is_invited_to_send_its_body(connect):
    answer = connect().post("/size", b"abc", ("expect", "100-continue"))
    assert ([dict(each)[":status"] for each in answer.heads], answer.body) == (["100", "200"], b"3")


@pytest.mark.parametrize("declared", [[], [("content-length", "11")]])
def test_a_body_past_the_limit_costs_only_its_stream(connect, declared):
    peer = connect(max_body_size=10)
    assert [peer.post("/size", bytes(11), *declared).status, peer.post("/size", bytes(10)).status] == [
        413,
        200,
    ]


def test_a_stalled_body_gets_a_408_and_then_a_request_to_stop(connect):
    peer = connect(body_timeout=5)
    peer.open(fields("/size", method="POST"), end=False)
    peer.advance(5)
    assert (peer[1].status, peer[1].ended, peer[1].reset) == (408, True, None)
    peer.advance(1)
    assert (peer[1].reset, peer.get().status) == (ErrorCodes.NO_ERROR, 200)


def test_a_body_that_outlasts_its_response_is_discarded_for_five_seconds(connect):
    peer = connect()
    peer.open(fields("/nowhere", method="POST"), end=False)
    for _ in range(10):
        assert peer[1].reset is None
        peer.send(data(1, bytes(100_000)))
        peer.advance(0.5)
    assert (peer[1].status, peer[1].reset, peer.go_aways) == (404, ErrorCodes.NO_ERROR, [])


def test_a_stream_that_fails_is_reset_after_what_it_sent(connect):
    answer = connect().get("/pieces?count=2&crash=true")
    assert (len(answer.body), answer.ended, answer.reset) == (20_000, False, ErrorCodes.INTERNAL_ERROR)


@pytest.mark.parametrize("length", ["2", "4"])
def test_a_stream_that_belies_its_length_is_reset(connect, app, length):
    async def pieces():
        yield "abc"

    @app.get("/wrong")
    async def wrong():
        return StreamingResponse(pieces(), headers={"content-length": length})

    answer = connect().get("/wrong")
    assert (answer.ended, answer.reset) == (False, ErrorCodes.INTERNAL_ERROR)


@pytest.mark.parametrize(
    "leave", [lambda peer: peer.send(reset(1) + reset(3)), Peer.reset, Peer.shutdown_input]
)
def test_a_reset_is_a_disconnect(connect, seen, leave):
    peer = connect(window=10)
    peer.open(fields("/size", method="POST"), end=False)
    peer.get("/pieces")
    leave(peer)
    assert (sorted(seen.events), peer.runner.tasks) == (["ClientDisconnect", "cleaned up"], set())


def test_only_a_connection_with_no_stream_is_idle(connect):
    peer = connect(keep_alive_timeout=5)
    peer.get("/slow?seconds=12")
    peer.advance(16)
    assert (peer[1].body, peer.go_aways) == (b"done", [])
    peer.advance(2)
    assert (peer.go_aways, peer.leftovers()) == ([(1, ErrorCodes.NO_ERROR)], {})


def test_a_clients_go_away_lets_its_requests_finish(connect):
    peer = connect()
    peer.get("/slow")
    peer.send(frames.GoAwayFrame(0).serialize())
    peer.advance(10)
    assert (peer[1].body, peer.closing) == (b"done", True)


def test_a_users_stage_guards_each_stream_as_it_does_an_http1_connection(connect, app):
    class Guard(ChannelHandler):
        def channel_read(self, ctx, message):
            if getattr(message, "target", "") == "/who":
                ctx.write(Response("no", 403))
            else:
                ctx.fire_channel_read(message)

    built = []

    @app.pipeline
    def guard(pipeline):
        built.append((pipeline.channel.parent, pipeline.names))
        pipeline.add_after("codec", "guard", Guard())

    peer = connect()
    assert [peer.get("/who").status, peer.get("/").status] == [403, 200]
    assert built == [(parent, ["idle", "codec", "handler"]) for parent in (None, peer, peer)]


def test_a_stage_that_pauses_a_stream_holds_back_its_head(connect, app):
    class Delay(ChannelHandler):
        def handler_added(self, ctx):
            ctx.pause_reading()
            ctx.loop.call_later(1, ctx.resume_reading)

    app.pipeline(lambda pipeline: pipeline.channel.parent and pipeline.add_first("delay", Delay()))
    peer = connect()
    assert peer.post("/size", b"abc").status is None
    peer.advance(1)
    assert peer[1].body == b"3"
