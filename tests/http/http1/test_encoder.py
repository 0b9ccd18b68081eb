"""What we write, as h11 reads it."""

import random
from email.utils import parsedate_to_datetime

import pytest

from framework import App, Response, StreamingResponse
from tests.support.wire import Peer, request


@pytest.fixture
def serving(stack, codecs):
    """A peer whose every request is answered with what `make` returns."""

    def connect(make):
        app = App()

        @app.get("/")
        async def route():
            return make()

        return stack.enter_context(Peer(app, codecs=codecs))

    return connect


def stream(*pieces, **options):
    async def generate():
        for piece in pieces:
            yield piece

    return StreamingResponse(generate(), **options)


def test_a_response_has_a_phrase_a_date_a_type_and_a_length(serving):
    peer = serving(lambda: Response("é", 404))
    peer.send(request())
    assert peer.read_outbound().startswith(b"HTTP/1.1 404 Not Found\r\n")
    headers = peer.ask(request()).headers
    assert parsedate_to_datetime(headers.pop("date")).year >= 2025
    assert headers == {"content-type": "text/plain; charset=utf-8", "content-length": "2"}


def test_a_status_without_a_phrase_is_readable(serving):
    assert serving(lambda: Response("a", 599)).ask(request()).status == 599


def test_a_handlers_own_date_replaces_ours(serving):
    peer = serving(lambda: Response("a", headers={"Date": "then"}))
    peer.send(request())
    assert peer.read_outbound().count(b"date: ") == 1


def test_a_handlers_framing_headers_cannot_contradict_the_body(serving):
    peer = serving(lambda: Response("abc", headers={"content-length": "1", "transfer-encoding": "chunked"}))
    peer.send(request() * 2)
    assert [reply.body for reply in peer.replies()] == [b"abc", b"abc"]


@pytest.mark.parametrize("make", [lambda: Response("abc"), lambda: stream("abc")], ids=["whole", "stream"])
def test_head_has_the_headers_of_get_and_no_body(serving, make):
    peer = serving(make)
    peer.send(request(method="HEAD") + request())
    head, get = peer.reply("HEAD"), peer.reply()
    assert head.headers | {"date": ""} == get.headers | {"date": ""}
    assert (head.body, get.body) == (b"", b"abc")


@pytest.mark.parametrize("status", [204, 205, 304])
@pytest.mark.parametrize("streamed", [False, True])
def test_some_statuses_never_have_a_body(serving, status, streamed):
    peer = serving(lambda: stream("abc", status_code=status) if streamed else Response("abc", status))
    peer.send(request() * 2)
    first, second = peer.replies()
    assert (first.status, first.body, second.status) == (status, b"", status)
    assert first.headers.get("content-length") == ("0" if status == 205 else None)
    assert "transfer-encoding" not in first.headers


def test_an_empty_piece_does_not_end_a_chunked_stream(serving):
    reply = serving(lambda: stream("a", "", b"b")).ask(request())
    assert (reply.headers["transfer-encoding"], reply.body, reply.complete) == ("chunked", b"ab", True)


def test_a_stream_to_http_1_0_ends_by_closing(serving):
    reply = serving(lambda: stream("a", "b")).ask(request("/", "connection: keep-alive", version="1.0"))
    assert (reply.headers["connection"], reply.body, reply.complete) == ("close", b"ab", True)


@pytest.mark.parametrize("declared", ["2", "9"])
def test_a_stream_that_breaks_its_declared_length_is_cut_off(serving, caplog, declared):
    peer = serving(lambda: stream("a", "bc", headers={"content-length": declared}))
    assert not peer.ask(request()).complete
    assert peer.closing
    assert "Content-Length" in caplog.text


@pytest.mark.parametrize(
    "make",
    [
        lambda: Response("a", headers={"a": "b\r\nset-cookie: c"}),
        lambda: Response("a", media_type="text/plain\r\nset-cookie: c"),
        lambda: stream("a", headers={"content-length": "many"}),
    ],
    ids=["header", "media type", "length"],
)
def test_a_head_that_cannot_be_written_gives_a_500_on_a_usable_connection(serving, make):
    peer = serving(make)
    peer.send(request() * 2)
    assert [(reply.status, "set-cookie" in reply.headers) for reply in peer.replies()] == [(500, False)] * 2


@pytest.mark.parametrize("seed", range(10))
def test_any_run_of_responses_reads_back_exactly(serving, seed):
    rng = random.Random(seed)
    bodies = [
        [rng.randbytes(rng.choice([0, 1, 300, 16384, 16385, 70_000])) for _ in range(3)] for _ in range(8)
    ]
    waiting = iter(bodies)

    def make():
        pieces = next(waiting)
        whole = b"".join(pieces)
        sized = {"content-length": str(len(whole))}
        return rng.choice([Response(whole), stream(*pieces), stream(*pieces, headers=sized)])

    peer = serving(make)
    peer.limit_writes(0)
    peer.send(request() * len(bodies))
    while peer.pending_bytes:
        peer.limit_writes(rng.randrange(1, 50_000))
    assert [reply.body for reply in peer.replies()] == [b"".join(pieces) for pieces in bodies]
