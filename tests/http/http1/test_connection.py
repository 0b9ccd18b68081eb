"""The life of an HTTP connection: reuse, bodies, back-pressure, deadlines, failures and leaving."""

import asyncio
from contextvars import ContextVar

import pytest

from framework import App, ClientDisconnect, HTTPException, Request, Response, StreamingResponse
from tests.support.wire import Peer, chunks, request

app = App()
seen = []
user = ContextVar("user", default="nobody")


@app.route("/", ["GET", "POST"])
async def ignore_body(wait: float = 0, say: str = "hello", times: int = 1):
    await asyncio.sleep(wait)
    seen.append(say)
    return say * times


@app.post("/upload")
async def upload(request: Request, wait: float = 0):
    await asyncio.sleep(wait)
    try:
        return await request.body()
    except ClientDisconnect:
        seen.append("disconnect")
        raise


@app.post("/mirror")
async def mirror(request: Request):
    return StreamingResponse(request.stream())


@app.get("/stream")
async def stream(count: int = 3, size: int = 1, wait: float = 0, crash: bool = False, endless: bool = False):
    async def generate():
        try:
            for _ in range(count):
                seen.append("piece")
                yield b"x" * size
                await asyncio.sleep(wait)
            if crash:
                raise RuntimeError("secret")
        finally:
            seen.append("finally")

    response = StreamingResponse(generate())
    response.cut_on_drain = endless
    return response


@app.get("/fail/{how}")
async def fail(how: str):
    unwritable = HTTPException(400, object())
    raise {"crash": KeyError("secret"), "exit": SystemExit(), "cancel": asyncio.CancelledError()}.get(
        how, unwritable
    )


@app.get("/bye")
async def bye():
    return Response("bye", headers={"Connection": "Close"})


@app.get("/login")
async def login():
    before = user.get()
    user.set("ada")
    return before


@pytest.fixture
def connect(stack, codecs):
    seen.clear()
    return lambda **settings: stack.enter_context(Peer(app, codecs=codecs, **settings))


@pytest.fixture
def peer(connect):
    return connect()


def post(target, length, *lines):
    return request(target, f"content-length: {length}", *lines, method="POST")


# Reuse


@pytest.mark.parametrize(
    ("version", "lines", "answer", "closes"),
    [
        ("1.1", [], None, False),
        ("1.1", ["connection: keep-alive"], None, False),
        ("1.1", ["Connection: TE, Close"], "close", True),
        ("1.1", ["connection: close", "connection: keep-alive"], "close", True),
        ("1.1", ["connection: closed"], None, False),
        ("1.0", [], "close", True),
        ("1.0", ["Connection: Keep-Alive"], "keep-alive", False),
        ("1.0", ["connection: keep-alive, close"], "close", True),
    ],
)
def test_the_request_decides_whether_the_connection_is_kept(peer, version, lines, answer, closes):
    peer.send(request("/", *lines, version=version) + request())
    replies = peer.replies()
    assert replies[0].headers.get("connection") == answer
    assert (len(replies), peer.closing) == (1 if closes else 2, closes)


def test_a_handler_can_end_the_connection(peer):
    peer.send(request("/bye") + request())
    assert [reply.headers["connection"] for reply in peer.replies()] == ["close"]
    assert seen == []


def test_garbage_after_the_last_request_does_not_spoil_its_response(peer):
    peer.send(request("/", "connection: close") + b"\x00garbage")
    assert [reply.status for reply in peer.replies()] == [200]
    assert peer.closing and not peer.closed  # closing outright, with input on its way, would reset


def test_pipelined_requests_are_answered_in_order(peer):
    peer.send(request("/?wait=2&say=a") + request("/?wait=1&say=b") + request("/?say=c"))
    peer.advance(3)
    assert [reply.body for reply in peer.replies()] == [b"a", b"b", b"c"]


def test_a_deep_pipeline_does_not_recurse(peer):
    peer.send(request() * 1100)
    assert len(seen) == 1100


def test_input_waits_in_the_socket_while_a_response_is_pending(peer):
    peer.send(request("/?wait=1") + request() * 10_000)
    assert peer.unread_bytes > 200_000


def test_a_client_that_does_not_read_gets_no_more_work_done(peer):
    peer.limit_writes(0)
    peer.send(request("/?times=10000") * 20)
    assert len(seen) == 2
    peer.limit_writes(None)
    assert len(peer.replies()) == 20


def test_an_idle_connection_is_closed_in_silence(peer):
    peer.ask(request())
    peer.advance(74)
    assert not peer.closing
    peer.advance(2)
    assert (peer.reply(), peer.leftovers()) == (None, {})


def test_a_slow_handler_is_not_taken_for_an_idle_connection(peer):
    peer.send(request("/?wait=200"))
    peer.advance(200)
    assert peer.reply().status == 200


def test_each_request_has_a_fresh_context(peer):
    peer.send(request("/login") * 2)
    assert [reply.body for reply in peer.replies()] == [b"nobody", b"nobody"]


def test_a_half_closed_client_gets_every_answer(peer):
    peer.send(request("/?wait=1") + post("/upload?wait=1", 2) + b"hi")
    peer.shutdown_input()
    peer.advance(2)
    assert [reply.body for reply in peer.replies()] == [b"hello", b"hi"]
    assert peer.leftovers() == {}


# Request bodies


def test_an_upload_waits_in_the_socket_for_its_reader(peer):
    body = bytes(range(256)) * 4096
    peer.send(post("/upload?wait=100", len(body)) + body)
    assert peer.unread_bytes > len(body) - 200_000
    peer.advance(100)  # longer than any deadline, since it is not the client that is slow
    assert peer.reply().body == body


def test_a_body_can_be_streamed_back_as_it_arrives(peer):
    peer.send(request("/mirror", "transfer-encoding: chunked", method="POST") + b"1\r\na\r\n")
    assert peer.read_outbound().endswith(b"1\r\na\r\n")
    peer.send(chunks(b"b"))
    assert (peer.read_outbound(), peer.closing) == (chunks(b"b"), False)


def test_a_stalled_body_gets_408(peer):
    peer.send(post("/upload", 3))
    for _ in range(2):
        peer.advance(29)
        peer.send(b"a")
    assert peer.reply() is None
    peer.advance(30)
    assert (peer.reply().status, peer.closing) == (408, True)


def test_chunk_extensions_are_not_progress(peer):
    peer.send(request("/upload", "transfer-encoding: chunked", method="POST") + b"1;")
    for _ in range(3):
        peer.send(b"e")
        peer.advance(10)
    assert peer.reply().status == 408


def test_a_small_unread_body_is_skipped(peer):
    assert peer.ask(post("/", len(request("/bye")))).status == 200
    peer.send(request("/bye"))
    peer.advance(60)
    assert peer.ask(request()).body == b"hello"


def test_a_skipped_body_cannot_be_trickled_for_ever(peer):
    peer.ask(post("/", 1000))
    for _ in range(12):
        peer.send(b"a")
        peer.advance(1)
    assert (peer.reply(), peer.leftovers()) == (None, {})


@pytest.mark.parametrize(
    "head",
    [post("/", 10**6), post("/", 2, "expect: 100-continue"), request("/", "transfer-encoding: chunked")],
    ids=["large", "uninvited", "chunked"],
)
def test_other_unread_bodies_end_the_connection(peer, head):
    reply = peer.ask(head)
    assert (reply.status, reply.headers["connection"], peer.closing) == (200, "close", True)


def test_an_early_response_lingers_but_not_for_ever(peer):
    peer.ask(post("/", 10**6))
    for tick in range(60):
        assert tick > 40 or not peer.closed
        peer.send(b"a")
        peer.advance(0.1)
    assert peer.leftovers() == {}


def test_continue_is_sent_when_the_body_is_first_wanted(peer):
    assert peer.ask(post("/upload?wait=1", 2, "Expect: 100-Continue")) is None
    peer.advance(1)
    assert peer.reply().status == 100
    assert peer.ask(b"hi").body == b"hi"
    assert not peer.closing


def test_continue_comes_before_a_stream_that_may_read_the_body(peer):
    peer.send(post("/mirror", 2, "expect: 100-continue"))
    peer.send(b"hi")
    assert [(reply.status, reply.body) for reply in peer.replies()] == [(100, b""), (200, b"hi")]


def test_http_1_0_is_never_told_to_continue(peer):
    assert (
        peer.ask(
            request("/upload", "content-length: 2", "expect: 100-continue", method="POST", version="1.0")
        )
        is None
    )


@pytest.mark.parametrize("leave", [Peer.shutdown_input, Peer.reset])
def test_a_body_cut_short_raises_in_the_handler(peer, leave):
    peer.send(post("/upload", 5) + b"hi")
    leave(peer)
    assert (seen, peer.leftovers()) == (["disconnect"], {})


# Responses and failures


def test_a_stream_keeps_the_pace_of_its_reader(peer):
    peer.limit_writes(0)
    peer.send(request("/stream?count=100&size=10000"))
    assert len(seen) < 10
    peer.limit_writes(None)
    assert len(peer.reply().body) == 1_000_000


def test_a_client_that_takes_nothing_is_dropped(peer):
    peer.limit_writes(0)
    peer.send(request("/stream?count=100&size=10000"))
    peer.advance(31)
    assert (seen[-1], peer.leftovers()) == ("finally", {})


def test_a_slow_reader_is_not_dropped(peer):
    peer.limit_writes(0)
    peer.send(request("/?times=20000"))
    for _ in range(11):
        peer.advance(29)
        peer.limit_writes(10_000)
    assert peer.reply().body == b"hello" * 20_000


@pytest.mark.parametrize("how", ["crash", "exit", "cancel", "unwritable"])
def test_a_failing_handler_gives_a_logged_500_and_the_connection_goes_on(peer, caplog, how):
    peer.send(request(f"/fail/{how}") + request())
    failure, success = peer.replies()
    assert (failure.status, failure.detail, success.status) == (500, "Internal Server Error", 200)
    assert "Traceback" in caplog.text


def test_a_stream_that_fails_is_visibly_incomplete(peer, caplog):
    reply = peer.ask(request("/stream?crash=true"))
    assert (reply.body, reply.complete, peer.closing) == (b"xxx", False, True)
    assert "secret" in caplog.text


def test_a_disconnect_does_not_cancel_a_handler(peer):
    peer.send(request("/?wait=5&say=committed"))
    peer.reset()
    peer.advance(5)
    assert (seen, peer.leftovers()) == (["committed"], {})


@pytest.mark.parametrize("leave", [Peer.shutdown_input, Peer.reset])
def test_a_disconnect_cancels_a_waiting_stream(peer, leave):
    peer.send(request("/stream?wait=1000"))
    leave(peer)
    peer.advance(1)
    assert (seen, peer.leftovers()) == (["piece", "finally"], {})


CONVERSATION = (
    post("/upload", 2, "expect: 100-continue")
    + b"hi"
    + request("/mirror", "transfer-encoding: chunked", method="POST")
    + chunks(b"a", b"b")
    + post("/", 3)
    + b"abc"
    + request("/stream?wait=1&size=70000")
)


@pytest.mark.parametrize(
    "leave", [Peer.shutdown_input, Peer.reset, lambda peer: None], ids=["fin", "reset", "mute"]
)
@pytest.mark.parametrize("room", [None, 0])
def test_a_client_that_vanishes_at_any_point_leaves_nothing(codecs, caplog, leave, room):
    # Inside a line, one place is as good as another.
    breaks = [at for at, byte in enumerate(CONVERSATION) if byte == ord("\n")]
    for cut in sorted({0, *(min(at + step, len(CONVERSATION)) for at in breaks for step in (0, 1, 2))}):
        with Peer(app, codecs=codecs) as peer:
            peer.limit_writes(room)
            peer.send(CONVERSATION[:cut])
            leave(peer)
            peer.advance(120)
            assert peer.leftovers() == {}, cut
    assert caplog.text == ""


# Leaving


@pytest.mark.parametrize(("restart", "seconds"), [(False, 0.1), (True, 1)])
def test_a_leaving_worker_closes_an_idle_connection(peer, restart, seconds):
    peer.ask(request())
    peer.go_away(restart)
    peer.advance(seconds)
    assert (peer.reply(), peer.leftovers()) == (None, {})


def test_a_request_that_crosses_a_restart_is_answered_as_the_last(peer):
    peer.ask(request())
    peer.go_away(restart=True)
    peer.advance(0.9)
    assert peer.ask(request()).headers["connection"] == "close"


def test_a_first_request_that_is_slow_to_come_outlasts_a_restart(peer):
    peer.go_away(restart=True)
    peer.advance(9)
    assert peer.ask(request()).headers["connection"] == "close"


def test_a_leaving_worker_finishes_a_request_in_flight(peer):
    peer.send(post("/upload", 2) + b"h")
    peer.go_away()
    peer.advance(10)
    reply = peer.ask(b"i")
    assert (reply.body, reply.headers["connection"], peer.closing) == (b"hi", "close", True)


def test_a_leaving_worker_finishes_a_download(peer):
    peer.send(request("/stream?wait=1"))
    peer.go_away()
    peer.advance(3)
    assert (peer.reply()[2:], peer.closing) == ((b"xxx", True), True)


def test_a_leaving_worker_cuts_an_endless_stream(peer):
    peer.send(request("/stream?wait=1000&endless=true"))
    peer.go_away()
    assert (peer.reply()[2:], seen[-1], peer.closing) == ((b"x", False), "finally", True)


def test_an_endless_stream_does_not_start_on_a_leaving_worker(peer):
    peer.go_away(restart=True)
    assert peer.ask(request("/stream?wait=1000&endless=true"))[2:] == (b"", False)
