"""What a client can make a connection hold or do is bounded, and past a bound it is told why."""

import asyncio

import pytest
from h2.errors import ErrorCodes
from hyperframe import frame as frames

from framework.http.http2.connection import MAX_RESETS, MAX_UNREAD_ANSWERS, RESETS_PER_SECOND
from framework.http.http2.frames import PREFACE
from framework.runner.abandoned import GRACE
from tests.support.http2 import (
    Http2Peer,
    data,
    encode,
    fields,
    grant,
    greeting,
    head,
    reset,
    settings,
)

CALM, PROTOCOL = ErrorCodes.ENHANCE_YOUR_CALM, ErrorCodes.PROTOCOL_ERROR
UNFINISHED = encode(frames.HeadersFrame(1, b"\x82"))
PING = encode(frames.PingFrame(0, bytes(8)))


def ending(peer):
    """The code and the reason of the GOAWAY, once the connection has been cleared away."""
    peer.advance(60)
    assert peer.leftovers() == {}
    (frame,) = peer.sent(frames.GoAwayFrame)
    return ErrorCodes(frame.error_code), frame.additional_data.decode()


def whole_head(block):
    return encode(frames.HeadersFrame(1, block, flags=["END_HEADERS", "END_STREAM"]))


VIOLATIONS = {
    "a frame that only says it is large": (b"\xff\xff\xff\0\0\0\0\0\1", ErrorCodes.FRAME_SIZE_ERROR, "16384"),
    "empty continuations": (UNFINISHED + encode(frames.ContinuationFrame(1)) * 33, CALM, "32 CONTINUATION"),
    "a huge head": (head(1, fields("/", ("a", "x" * 140_000))), CALM, "far larger"),
    "a head that inflates": (
        whole_head(b"\x40\1a\x7f\x81\x1e" + bytes(3968) + b"\xbe" * 40),
        CALM,
        "Oversized",
    ),
    "a head that never ends": (UNFINISHED, CALM, "10 seconds"),
    "a head that is cut off": (head(1, fields())[:-1], CALM, "10 seconds"),
    "many settings": (settings(dict.fromkeys(range(100, 133), 1)), CALM, "32 entries"),
    "an interrupted head": (UNFINISHED + PING, PROTOCOL, "CONTINUATION"),
    "a stray continuation": (encode(frames.ContinuationFrame(1)), PROTOCOL, "CONTINUATION"),
    "an undecodable head": (whole_head(b"\xff\x7f"), ErrorCodes.COMPRESSION_ERROR, "decoding"),
    "an even stream": (head(2, fields()), PROTOCOL, "stream ID"),
    "a reset of nothing": (reset(7), PROTOCOL, "before it was opened"),
    "a push": (encode(frames.PushPromiseFrame(1, 2, flags=["END_HEADERS"])), PROTOCOL, "push"),
    "a window that overflows": (grant(0, 2**31 - 1), ErrorCodes.FLOW_CONTROL_ERROR, "window"),
    "a long body": (
        head(1, fields("/", ("content-length", "1")), False) + data(1, b"12"),
        PROTOCOL,
        "Length",
    ),
}


@pytest.mark.parametrize("name", VIOLATIONS)
def test_a_violation_ends_the_connection_with_its_code_and_reason(connect, name, caplog):
    (sent, code, reason), peer = VIOLATIONS[name], connect()
    peer.send(sent)
    found = ending(peer)
    assert (found[0], reason in found[1], caplog.records) == (code, True, []), found


@pytest.mark.parametrize(
    ("sent", "code"), [(PREFACE[:-1] + b"?", PROTOCOL), (PREFACE + PING, PROTOCOL), (PREFACE, CALM)]
)
def test_the_preface_must_be_whole_and_prompt(stack, app, sent, code):
    peer = stack.enter_context(Http2Peer(app))
    peer.send(sent)
    assert ending(peer)[0] == code


def test_more_streams_than_the_client_agreed_to_end_the_connection(connect, seen):
    peer = connect(http2_max_streams=3)
    for _ in range(4):
        peer.get("/slow")
    assert (ending(peer), peer.go_aways[0][0], seen.started) == (
        (PROTOCOL, "More than 3 streams are open."),
        5,
        3,
    )


def test_a_client_that_has_yet_to_hear_the_limit_loses_only_the_extra_stream(stack, app):
    peer = stack.enter_context(Http2Peer(app, http2_max_streams=1))
    peer.send(greeting() + head(1, fields("/slow")) + head(3, fields("/slow"), False) + data(3, b"x"))
    peer.advance(10)
    assert (peer[1].body, peer[3].reset, peer.go_aways) == (b"done", ErrorCodes.REFUSED_STREAM, [])


def test_requests_that_were_aborted_do_not_use_up_the_connections_streams(connect, seen):
    peer = connect()
    for _ in range(4):
        peer.send(b"".join(map(reset, [peer.open(fields("/slow")) for _ in range(30)])))
    wanted = [peer.open(fields("/slow")) for _ in range(30)]
    peer.advance(10)
    assert (seen.started, {peer[each].body for each in wanted}) == (150, {b"done"})


@pytest.mark.parametrize("path", ["/slow", "/asgi"])
def test_a_reset_stream_counts_as_abandoned_until_its_handler_has_ended(connect, app, path):
    async def asgi(scope, receive, send):
        if scope["type"] == "lifespan":
            return
        while (await receive())["type"] != "http.disconnect":
            pass
        await asyncio.sleep(10)

    app.mount("/asgi", asgi)
    peer = connect(max_connections=2).run_lifespan(app)
    for _ in range(2):
        peer.send(reset(peer.open(fields(path), end=False)))
    assert peer.get().status == 503
    peer.advance(10)
    assert peer.get().body == b"hello"


@pytest.mark.parametrize("bound", ["max_in_flight", "max_connections"])
def test_handlers_that_hang_after_their_clients_left_make_room(connect, bound):
    peer = connect(**{bound: 2})
    for _ in range(2):
        peer.send(reset(peer.open(fields("/slow?seconds=50"))))
    assert peer.get().status == 503
    peer.advance(GRACE)
    assert [peer.get().status for _ in range(5)] == [200] * 5
    peer.advance(50)


@pytest.mark.parametrize(
    "cut", [reset, lambda stream_id: grant(stream_id, 2**31 - 1)], ids=["sent", "provoked"]
)
def test_resets_are_bounded(connect, seen, cut):
    peer = connect()

    def open_and_cut(count):
        ids = [peer.new_id() for _ in range(count)]
        peer.send(b"".join(head(each, fields("/slow?seconds=50")) + cut(each) for each in ids))

    open_and_cut(MAX_RESETS)
    peer.advance(1)
    open_and_cut(RESETS_PER_SECOND)
    assert peer.go_aways == []
    assert seen.started < 20  # only if a turn of the loop ended between a head and its reset
    open_and_cut(1)
    assert ending(peer) == (CALM, "Too many streams were reset or refused.")


@pytest.mark.parametrize("frame", [PING, settings({}), data(1, b"x")], ids=["ping", "settings", "stale data"])
def test_answers_that_go_unread_are_bounded(connect, frame):
    peer = connect()
    peer.send(reset(peer.open(fields(), end=False)) + frame * (MAX_UNREAD_ANSWERS + 1))  # these are read
    peer.limit_writes(0)
    peer.get("/bytes/200000")
    peer.send(frame * MAX_UNREAD_ANSWERS)
    assert not peer.closing
    peer.send(frame)
    peer.limit_writes(None)
    assert ending(peer)[0] == CALM


def test_responses_that_go_unread_are_bounded(connect):
    peer = connect()
    peer.limit_writes(0)
    while not peer.closing:
        peer.send(b"".join(head(peer.new_id(), fields(method="HEAD")) for _ in range(50)))
        assert peer.pending_bytes < 80_000
    peer.limit_writes(None)
    assert ending(peer)[0] == PROTOCOL


def test_a_flood_of_frames_leaves_other_connections_their_turns(connect):
    assert connect().turns_taken(encode(frames.PriorityFrame(1)) * 2000) >= 30


def test_a_client_cannot_make_h2_remember_much(connect):
    peer = connect()
    for start in range(100, 250, 30):
        peer.send(settings(dict.fromkeys(range(start, start + 30), 1) | {1: start}))
    for _ in range(20):
        peer.send(b"".join(head(peer.new_id(), fields()) for _ in range(40)))
    h2 = peer.pipeline["streams"]._h2
    assert (peer[1599].body, len(h2.encoder.table_size_changes)) == (b"hello", 0)
    assert len(h2.remote_settings) < 10 and len(h2.streams) < 100 and len(h2._closed_streams) <= 512


@pytest.mark.parametrize(("bound", "deserted"), [("max_in_flight", False), ("max_connections", True)])
def test_streams_count_as_work_in_flight(connect, bound, deserted):
    peer = connect(**{bound: 2})
    for _ in range(2):
        peer.send(reset(peer.open(fields("/slow"))) * deserted)
    assert peer.get().status == 503
    peer.advance(10)
    assert peer.get().status == 200
