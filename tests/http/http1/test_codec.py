"""Reading requests: syntax, framing and limits, on both codecs, however the bytes arrive."""

import json

import pytest

from framework import App, Request
from tests.support.wire import DELIVERIES, Peer, chunks, request

app = App()


@app.route("/", ["GET", "POST"])
async def describe(request: Request):
    return {
        "url": str(request.url),
        "port": request.url.port,
        "headers": dict(request.headers),
        "body": (await request.body()).decode(),
    }


@app.post("/size")
async def size(request: Request):
    return str(len(await request.body()))


@pytest.fixture
def connect(stack, codecs):
    return lambda **settings: stack.enter_context(Peer(app, codecs=codecs, **settings))


@pytest.fixture(params=DELIVERIES)
def delivery(request):
    return request.param


CHUNKED = request("/", "transfer-encoding: chunked", method="POST")

READABLE = {
    "no body": (request(), "body", ""),
    "sized body": (request(method="POST", body=b"hello"), "body", "hello"),
    "long body": (request(method="POST", body=b"a" * 16385), "body", "a" * 16385),
    "a body with an offer of HTTP/2, as Java sends": (
        request("/", "connection: upgrade", "upgrade: h2c", method="POST", body=b"hello"),
        "body",
        "hello",
    ),
    "zero length": (request("/", "content-length: 0", method="POST"), "body", ""),
    "padded length": (request("/", "content-length:  002 \t", method="POST") + b"hi", "body", "hi"),
    "chunks": (CHUNKED + chunks(b"a", b"\r\n\r\n", b"b" * 26), "body", "a\r\n\r\n" + "b" * 26),
    "no chunks": (CHUNKED + chunks(), "body", ""),
    "chunk extensions": (CHUNKED + b'2;a=b;c="d"\r\nhi\r\n0;e\r\n\r\n', "body", "hi"),
    "padded chunk size": (CHUNKED + b"00A \r\n0123456789\r\n0\r\n\r\n", "body", "0123456789"),
    "capitals": (request("/", "TRANSFER-Encoding: Chunked", method="POST") + chunks(b"hi"), "body", "hi"),
    "trailers stay out of the headers": (
        CHUNKED + b"0\r\nhost: other\r\nx-sum: 1\r\n\r\n",
        "headers",
        {"host": "test", "transfer-encoding": "chunked"},
    ),
    "spaces around values, and empty ones": (
        request("/", "A: \t b c \t", "Empty:", "Name: Zoë"),
        "headers",
        {"host": "test", "a": "b c", "empty": "", "name": "Zoë"},
    ),
    "spare blank lines": (b"\r\n\r\n" + request(), "url", "http://test/"),
    "absolute target": (request("http://other:81/?a"), "url", "http://other:81/?a"),
    "absolute target with no path": (request("HTTP://other?a"), "url", "http://other/?a"),
    "unescaped query": (request("/?q=é"), "url", "http://test/?q=%C3%A9"),
    "IPv6 host": (b"GET / HTTP/1.1\r\nhost: [::1]:81\r\n\r\n", "port", 81),
    "HTTP/1.0 with no host": (b"GET / HTTP/1.0\r\nconnection: keep-alive\r\n\r\n", "body", ""),
    "a header meant for a proxy": (request("/", "proxy-connection: close"), "body", ""),
    "h2c offer with a body": (
        request("/", "connection: upgrade", "upgrade: h2c", method="POST", body=b"hi"),
        "body",
        "hi",
    ),
    "h2c offer with chunks": (
        request("/", "connection: upgrade", "upgrade: h2c", "transfer-encoding: chunked") + chunks(b"hi"),
        "body",
        "hi",
    ),
    "WebSocket offer to a plain route": (
        request("/", "connection: upgrade", "upgrade: websocket"),
        "body",
        "",
    ),
}

REFUSED = {
    "garbage": (b"\xff\xfe garbage\r\n\r\n", 400),
    "non-ASCII method": (request(method="GÉT"), 400),
    "NUL": (b"\x00", 400),
    "leading space": (b" " + request(), 400),
    "leading LF": (b"\n\r\n\r\n", 400),
    "leading CR": (b"\r" + request(), 400),
    "only blank lines": (b"\r\n" * 6, 400),
    "bare LF in the request line": (b"GET / HTTP/1.1\nhost: a\r\n\r\n", 400),
    "bare LF everywhere": (b"GET / HTTP/1.1\nhost: a\n\n", 400),
    "folded header": (request("/", "a: b", " c"), 400),
    "space before a colon": (request("/", "a : b"), 400),
    "header with no name": (request("/", ": b"), 400),
    "CR in a value": (request("/", "a: b\rc"), 400),
    "NUL in a value": (request("/", "a: b\0c"), 400),
    "ESC in a value": (request("/", "a: b\x1bc"), 400),
    "no host": (b"GET / HTTP/1.1\r\n\r\n", 400),
    "two hosts": (request("/", "host: other"), 400),
    "path in the host": (b"GET / HTTP/1.1\r\nhost: a/b\r\n\r\n", 400),
    "port out of range": (b"GET / HTTP/1.1\r\nhost: a:99999\r\n\r\n", 400),
    "user in the target": (request("http://me@other/"), 400),
    "relative target": (request("index.html"), 400),
    "asterisk with GET": (request("*"), 400),
    "CONNECT": (request("other:443", method="CONNECT"), 501),
    "HTTP/2.0": (request(version="2.0"), 505),
    "length and chunked": (request("/", "content-length: 5", "transfer-encoding: chunked") + chunks(), 400),
    "chunked and length": (request("/", "transfer-encoding: chunked", "content-length: 5") + chunks(), 400),
    "chunked on HTTP/1.0": (request("/", "transfer-encoding: chunked", version="1.0") + chunks(), 400),
    "two lengths": (request("/", "content-length: 1", "content-length: 2") + b"hi", 400),
    "signed length": (request("/", "content-length: +2") + b"hi", 400),
    "underscore in a length": (request("/", "content-length: 0_2") + b"hi", 400),
    "endless length": (request("/", "content-length: " + "9" * 30), 400),
    "gzip coding": (request("/", "transfer-encoding: gzip, chunked") + chunks(), 501),
    "unknown expectation": (request("/", "expect: miracles"), 417),
    "chunk size that is no number": (CHUNKED + b"0x2\r\nhi\r\n0\r\n\r\n", 400),
    "chunk longer than its size": (CHUNKED + b"1\r\nhi\r\n0\r\n\r\n", 400),
    "bare LF after a chunk size": (CHUNKED + b"2\nhi\r\n0\r\n\r\n", 400),
    "bare CR in a chunk extension": (CHUNKED + b"2;a\rb\r\nhi\r\n0\r\n\r\n", 400),
    "bare LF in a quoted extension": (CHUNKED + b'2;a="\n"\r\nhi\r\n0\r\n\r\n', 400),
    "bare LF after a chunk": (CHUNKED + b"2\r\nhi\n0\r\n\r\n", 400),
    "signed chunk size": (CHUNKED + b"+2\r\nhi\r\n0\r\n\r\n", 400),
    "empty chunk size": (CHUNKED + b"\r\n\r\n", 400),
    "chunk size past 64 bits": (CHUNKED + b"1" + b"0" * 16 + b"\r\n\r\n", 400),
    "folded trailer": (CHUNKED + b"0\r\na: b\r\n c\r\n\r\n", 400),
    "request in place of a trailer": (CHUNKED + b"0\r\n" + request("http://a/"), 400),
    "bare LF after the last chunk": (CHUNKED + b"0\r\n\n", 400),
    "bare LF after a trailer": (CHUNKED + b"0\r\na: b\n\r\n", 400),
}


@pytest.mark.parametrize("case", READABLE)
def test_a_request_is_read_and_so_is_the_one_behind_it(connect, delivery, case):
    data, key, expected = READABLE[case]
    peer = connect()
    peer.send(data + request("/?next"), "whole" if case == "long body" else delivery)
    first, second = (json.loads(reply.body) for reply in peer.replies())
    assert first[key] == expected
    assert second["url"] == "http://test/?next"


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_request_is_refused_once_and_ends_the_connection(connect, delivery, case):
    data, status = REFUSED[case]
    peer = connect()
    peer.send(request() + data + request(), delivery)
    good, refusal = peer.replies()
    assert (good.status, refusal.status, refusal.headers["connection"]) == (200, status, "close")
    assert refusal.detail
    peer.advance(1)
    assert peer.leftovers() == {}


def test_tls_to_a_plain_port_is_named(connect):
    assert "http://" in connect().ask(b"\x16\x03\x01\x02\x00").detail


def test_a_refusal_does_not_echo_the_input(connect):
    assert len(connect().ask(request("/", "bad header " + "x" * 9000)).body) < 200


@pytest.mark.parametrize("start", [request()[:-2] + b"a:", CHUNKED + b"1;", CHUNKED + b"0\r\na:"])
def test_a_fault_after_a_run_of_spaces_is_found_in_linear_time(connect, start):
    """h11's patterns would take many minutes over this, far past the suite's timeout."""
    peer = connect(max_head_size=2**20)
    assert peer.ask(start + b" " * 500_000 + b"\rx\r\n\r\n").status == 400


def padded_head(size):
    return request("/", "a: " + "b" * (size - len(request("/", "a: "))))


@pytest.mark.parametrize(("size", "status"), [(300, 200), (301, 431)])
def test_the_head_limit_is_exact(connect, delivery, size, status):
    assert connect(max_head_size=300).ask(padded_head(size), delivery).status == status


@pytest.mark.parametrize(("size", "status"), [(65536, 200), (65537, 431)])
def test_the_default_head_limit_is_64_kib(connect, size, status):
    assert connect().ask(padded_head(size)).status == status


def test_a_long_target_gets_414(connect, delivery):
    assert connect(max_head_size=300).ask(request("/" + "a" * 300), delivery).status == 414


@pytest.mark.parametrize(("count", "status"), [(128, 200), (129, 431)])
def test_the_number_of_headers_is_limited(connect, count, status):
    assert connect().ask(request("/", *["a: b"] * (count - 1))).status == status


@pytest.mark.parametrize(("size", "status"), [(10, 200), (11, 413)])
def test_the_body_limit_is_exact_for_both_framings(connect, delivery, size, status):
    sized, chunked = request(method="POST", body=b"a" * size), CHUNKED + chunks(*[b"a"] * size)
    assert connect(max_body_size=10).ask(sized, delivery).status == status
    assert connect(max_body_size=10).ask(chunked, delivery).status == status


def test_a_body_declared_too_large_is_refused_before_it_is_sent(connect):
    reply = connect().ask(request("/", f"content-length: {2**40}", method="POST"))
    assert (reply.status, reply.headers["connection"]) == (413, "close")


def test_a_small_head_limit_does_not_limit_chunks(connect):
    head = request("/size", "transfer-encoding: chunked", method="POST")
    assert connect(max_head_size=200).ask(head + chunks(b"a" * 100_000)).body == b"100000"


@pytest.mark.parametrize(
    "padding",
    [(b"1;" + b"e" * 1000 + b"\r\na\r\n") * 100, b"1;" + b"e" * 100_000, b"0\r\n" + b"a: b\r\n" * 20_000],
    ids=["many extensions", "one extension", "trailers"],
)
def test_chunk_padding_is_bounded(connect, padding):
    peer = connect()
    assert peer.ask(CHUNKED + padding).status == 400
    assert peer.closing


def test_tiny_chunks_leave_turns_for_other_connections(connect):
    peer = connect()
    head = request("/size", "transfer-encoding: chunked", method="POST")
    assert peer.turns_taken(head + chunks(*[b"\r\n"] * 4000)) > 50
    assert peer.reply().body == b"8000"


def test_a_trickled_head_times_out_in_all(connect):
    peer = connect()
    peer.ask(request())
    for byte in DELIVERIES["bytewise"](request())[:10]:
        assert peer.reply() is None
        peer.send(byte)
        peer.advance(1)
    assert peer.reply().status == 408


def test_a_connection_that_never_speaks_gets_the_header_timeout(connect):
    peer = connect()
    peer.advance(11)
    assert peer.reply().status == 408
    assert peer.leftovers() == {}


def test_a_spare_blank_line_does_not_shorten_keep_alive(connect, delivery):
    peer = connect()
    peer.ask(request(method="POST", body=b"hi") + b"\r\n", delivery)
    peer.advance(74)
    assert peer.ask(request()).status == 200


def test_blank_lines_cannot_hold_a_connection_open(connect):
    peer = connect()
    peer.ask(request())
    for _ in range(5):
        peer.send(b"\r\n")
        peer.advance(70)
    assert peer.leftovers() == {}


def test_each_request_may_have_its_spare_blank_line(connect):
    peer = connect()
    peer.send((request() + b"\r\n") * 10)
    assert [reply.status for reply in peer.replies()] == [200] * 10
