"""A worker that leaves sends two GOAWAY frames, and answers every request that came before the second."""

import pytest
from h2.errors import ErrorCodes

from tests.support.http2 import Http2Peer, data, fields, greeting, head

FINE = ErrorCodes.NO_ERROR
WARNING = (2**31 - 1, FINE)


@pytest.mark.parametrize("restart", [False, True])
def test_a_request_that_crosses_the_warning_is_answered(connect, restart):
    peer = connect()
    peer.get("/slow")
    peer.go_away(restart)
    assert peer.go_aways == [WARNING]
    peer.open(fields("/size", method="POST"), end=False)
    peer.answer_ping()
    assert peer.go_aways == [WARNING, (3, FINE)]
    assert peer.get().reset == ErrorCodes.REFUSED_STREAM
    peer.send(data(3, b"abc", end=True))
    peer.advance(11)
    assert (peer[1].body, peer[3].body, len(peer.go_aways), peer.leftovers()) == (b"done", b"3", 2, {})


def test_a_client_that_answers_no_ping_is_given_a_second(connect):
    peer = connect()
    peer.go_away(restart=True)
    peer.advance(0.9)
    assert (peer.get().body, peer.closing) == (b"hello", False)
    peer.advance(0.1)
    assert (peer.go_aways, peer.closing) == ([WARNING, (1, FINE)], True)


def test_a_connection_that_has_yet_to_speak_is_warned_when_it_does(stack, app):
    peer = stack.enter_context(Http2Peer(app))
    peer.go_away(restart=True)
    peer.send(greeting() + head(1, fields("/events")))
    assert (peer[1].status, peer[1].reset, peer.go_aways) == (200, ErrorCodes.INTERNAL_ERROR, [WARNING])


def test_a_request_in_a_drain_brings_the_warning_forward_and_ends_no_stream(connect):
    peer = connect()
    peer.get("/events")
    peer.pipelines.end_keep_alive()
    assert (peer.get().body, peer.go_aways, peer[1].ended) == (b"hello", [WARNING], False)


def test_an_event_stream_is_cut_and_a_download_is_finished(connect):
    peer = connect()
    peer.get("/events")
    peer.limit_writes(0)
    peer.get("/pieces")
    peer.go_away()
    peer.advance(5)
    peer.limit_writes(None)
    assert (peer[1].ended, len(peer[3].body), peer[3].ended, peer.closing) == (False, 10**6, True, True)


def test_an_event_stream_that_answers_a_post_is_given_the_whole_drain(connect):
    peer = connect()
    peer.get("/events", method="POST")
    peer.go_away()
    peer.advance(20)
    assert (peer[1].body.count(b"tick"), peer[1].ended, peer.closing) == (21, False, False)
