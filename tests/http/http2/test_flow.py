"""Flow control as back-pressure, in both directions."""

from h2.errors import ErrorCodes
from hyperframe import frame as frames

from framework.http.http2.protocol import CONNECTION_WINDOW, SPARE_WINDOW, STREAM_WINDOW
from tests.support.http2 import INITIAL_WINDOW, Http2Peer, data, fields, grant, greeting, head, settings


def upload(peer, stream_id, sent=0):
    """Send for as long as the stream's window allows, and return how much that has been in all."""
    while sent < 10**6 and (room := STREAM_WINDOW + peer[stream_id].granted - sent):
        peer.send(data(stream_id, bytes(room)))
        sent += room
    return sent


def test_a_shut_window_holds_back_its_generator_and_no_other_stream(connect, seen):
    peer = connect(window=1000)
    assert (len(peer.get("/pieces").body), seen.pieces) == (1000, 7)
    assert peer.get().body == b"hello"
    peer.send(grant(1, 10**6))
    assert (len(peer[1].body), peer[1].ended) == (10**6, True)


def test_settings_open_and_shut_windows(connect):
    peer = connect(window=0)
    assert (peer.get("/bytes/100").status, peer[1].body) == (200, b"")
    peer.send(settings({INITIAL_WINDOW: 30}))
    peer.send(settings({INITIAL_WINDOW: 10}) + grant(1, 20))
    assert len(peer[1].body) == 30
    peer.send(grant(1, 70))
    assert (len(peer[1].body), peer[1].ended) == (100, True)


def test_streams_share_the_connections_window_evenly(stack, app):
    peer = stack.enter_context(Http2Peer(app))
    peer.send(greeting() + b"".join(head(n, fields("/bytes/1000000")) for n in (1, 3, 5)))
    for _ in range(26):
        peer.send(grant(0, 16384))
    sizes = [len(peer[n].body) for n in (1, 3, 5)]
    assert (sum(sizes), max(sizes) - min(sizes) <= 16384) == (65535 + 26 * 16384, True)
    peer.send(head(7, fields(method="HEAD")))
    assert peer[7].ended  # heads need no window


def test_a_short_response_does_not_queue_behind_a_long_one(connect):
    peer = connect()
    peer.limit_writes(0)
    peer.get("/bytes/5000000"), peer.get()
    assert peer.pending_bytes < 150_000
    peer.limit_writes(200_000)
    assert (peer[3].body, peer[1].ended) == (b"hello", False)
    peer.limit_writes(None)
    assert len(peer[1].body) == 5_000_000


def test_a_stream_that_is_never_read_is_reset_alone(connect, seen):
    peer = connect(window=1000, write_timeout=5)
    peer.get("/pieces"), peer.get("/pieces")
    for _ in range(3):
        peer.advance(4)
        peer.send(grant(3, 1))
    assert (peer[1].reset, peer[3].reset, seen.events) == (ErrorCodes.CANCEL, None, ["cleaned up"])


def test_waiting_a_turn_on_a_slow_connection_is_no_stall(stack, app):
    peer = stack.enter_context(Http2Peer(app, write_timeout=5))
    peer.send(greeting() + b"".join(head(n, fields("/bytes/1000000")) for n in (1, 3, 5)))
    for _ in range(6):
        peer.advance(4)
        peer.send(grant(0, 100))
    assert peer.sent(frames.RstStreamFrame) == []
    peer.advance(5)
    assert len(peer.sent(frames.RstStreamFrame)) == 3


def test_a_handler_that_is_not_reading_stops_its_upload_and_no_other(connect):
    peer = connect()
    waiting = [peer.open(fields("/size?after=5", method="POST"), end=False) for _ in range(20)]
    sent = [upload(peer, each) for each in waiting]
    assert set(sent) == {STREAM_WINDOW}
    assert 65535 + peer[0].granted - sum(sent) >= CONNECTION_WINDOW // 2
    assert peer.post("/size", b"abc").body == b"3"
    peer.advance(5)
    total = upload(peer, 1, sent[0])
    peer.send(data(1, b"", end=True))
    assert int(peer[1].body) == total >= 10**6


def test_the_windows_of_uploads_grow_within_one_bound(connect):
    peer = connect(max_body_size=10**8)

    def windows(stream_id):
        """The room that each of three round trips gives."""
        sent = 0
        for _ in range(3):
            room = STREAM_WINDOW + peer[stream_id].granted - sent
            yield room
            peer.send(data(stream_id, bytes(room)))
            sent += room

    first, second, third = (peer.open(fields("/size", method="POST"), end=False) for _ in range(3))
    grown = list(windows(first))
    assert grown[2] > 10 * STREAM_WINDOW
    assert max(windows(second)) + grown[2] <= SPARE_WINDOW + 2 * STREAM_WINDOW
    peer.send(data(first, b"", end=True) + data(second, b"", end=True))
    assert list(windows(third)) == grown


def test_padding_is_given_back_to_the_window(connect):
    peer = connect()
    peer.open(fields("/size", method="POST"), end=False)
    peer.send(frames.DataFrame(1, b"x", pad_length=255, flags=["PADDED"]).serialize() * 2000)
    peer.send(data(1, b"", end=True))
    assert peer[1].body == b"2000"


def test_sending_past_the_window_ends_the_connection(connect):
    peer = connect()
    peer.open(fields("/size?after=5", method="POST"), end=False)
    peer.send(data(1, bytes(STREAM_WINDOW + 1)))
    assert peer.go_aways == [(1, ErrorCodes.FLOW_CONTROL_ERROR)]
