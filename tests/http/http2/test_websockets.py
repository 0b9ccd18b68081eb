"""WebSockets on streams (RFC 8441)."""

import pytest
from h2.errors import ErrorCodes
from hyperframe import frame as frames

from framework import WebSocket
from framework.http.http2.protocol import STREAM_WINDOW
from framework.websocket import Close, Ping
from framework.websocket.group import SocketGroup
from framework.websocket.messages import TEXT, Broadcast
from framework.websocket.websocket import open_connection
from tests.support.http2 import SocketPeer, data, fields, head, reset, settings, socket_fields
from tests.support.wire import CHROME, close_frame, deflated, frame, message


@pytest.fixture
def open_socket(stack, app, codecs):
    def start(path="/echo", *extra, **options):
        return stack.enter_context(SocketPeer(app, codecs=codecs, **options)).connect(path, *extra)

    return start


def test_the_server_offers_them(connect):
    assert connect().sent(frames.SettingsFrame)[0].settings[frames.SettingsFrame.ENABLE_CONNECT_PROTOCOL] == 1


def test_a_socket_shares_its_connection_and_closes_alone(open_socket, seen):
    peer = open_socket("/echo", ("sec-websocket-extensions", CHROME))
    assert set(peer[1].headers) == {":status", "date", "sec-websocket-extensions"}
    peer.send(frame(TEXT, deflated(b"a" * 5000), rsv=4), "bytewise")
    peer.send(close_frame(4000))
    assert (peer.received(), peer[1].ended, seen.events) == (["a" * 5000, Close(4000)], True, [4000])
    peer.send_frames(data(1, b"", end=True) + head(3, fields()))
    peer.advance(10)
    assert (peer[1].reset, peer[3].body, peer.closing) == (None, b"hello", False)


def test_frames_that_come_with_the_handshake_are_kept(connect):
    peer = connect()
    peer.send(head(1, socket_fields(), end=False) + data(1, message("early")))
    assert peer[1].body == b"\x81\5early"


@pytest.mark.parametrize("leave", [reset(1), data(1, b"", end=True)])
def test_the_end_of_the_stream_is_a_lost_connection(open_socket, seen, leave):
    open_socket().send_frames(leave)
    assert seen.events == [1006]


@pytest.mark.parametrize(
    ("headers", "end", "status"),
    [
        (socket_fields("/nowhere"), False, 404),
        (socket_fields("/echo", ("origin", "http://elsewhere")), False, 403),
        (socket_fields()[:-1], False, 426),
        (socket_fields(), True, 400),
        (socket_fields("/"), False, 400),  # a page's 200 would have opened the socket
        (fields("/echo"), True, 426),
    ],
)
def test_a_refused_handshake_is_an_ordinary_response(connect, headers, end, status):
    peer = connect()
    answer = peer[peer.open(headers, end)]
    assert (answer.status, answer.ended, "upgrade" in answer.headers) == (status, True, False)


def test_a_silent_socket_is_pinged_and_dropped_on_a_busy_connection(open_socket):
    peer = open_socket(ping_interval=2, ping_timeout=2)
    for stream_id in range(3, 13, 2):
        peer.send_frames(head(stream_id, fields()))
        peer.advance(1)
    assert (peer.received(), peer.closing) == ([Ping(), Close(1011, "ping timeout")], False)


def test_a_client_that_does_not_read_is_stopped_from_sending(open_socket):
    peer, sent = open_socket(), 0
    peer.send_frames(settings({frames.SettingsFrame.INITIAL_WINDOW_SIZE: 0}))
    while STREAM_WINDOW + peer[1].granted - sent > 11_000:
        peer.send(piece := message(bytes(10_000)))
        sent += len(piece)
        assert sent < 500_000
    peer.send_frames(settings({frames.SettingsFrame.INITIAL_WINDOW_SIZE: 10**6}))
    assert len(peer.received()) == sent // len(piece)


def test_the_warning_comes_before_the_close_that_sends_a_socket_away(open_socket):
    peer = open_socket()
    peer.go_away(restart=True)
    assert peer.received() == [Close(1012, "restarting")]
    assert [type(each) for each in peer.frames[-3:]] == [
        frames.GoAwayFrame,
        frames.PingFrame,
        frames.DataFrame,
    ]
    peer.send(close_frame(1012))
    peer.advance(3)
    assert (peer.go_aways[-1], peer.leftovers()) == ((1, ErrorCodes.NO_ERROR), {})


def test_a_broadcast_reaches_streams_and_drops_the_one_that_falls_behind(connect, app):
    group = SocketGroup()

    @app.websocket("/room")
    async def member(ws: WebSocket):
        group.add(await open_connection(ws))
        async for text in ws:
            group.broadcast([Broadcast(text)])

    peer = connect(window=0, ws_max_backlog=100_000)
    for _ in range(2):
        peer.open(socket_fields("/room"), end=False)
    peer.send(frames.WindowUpdateFrame(1, 10**6).serialize())
    for _ in range(20):
        peer.send(data(1, message("x" * 10_000)))
    peer.send(frames.WindowUpdateFrame(3, 10**6).serialize())
    assert (peer[1].body.count(b"x"), peer[3].body.count(b"x")) == (200_000, 90_000)
    assert peer[3].body.endswith(b"too far behind")
