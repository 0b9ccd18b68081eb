"""An open WebSocket: the handler's methods, closing, keep-alive, back-pressure and leaving."""

import asyncio
from dataclasses import dataclass

import pytest

from framework import App, HTTPException, InvalidMessage, WebSocket, WebSocketClosed
from framework.websocket import Close, Ping, Pong
from framework.websocket.messages import CLOSE, CONTINUATION, PING, PONG, TEXT
from tests.support.app_fixtures import http1_only
from tests.support.http2 import SocketPeer
from tests.support.wire import CHROME, Peer, close_frame, deflated, frame, handshake, message


@pytest.fixture
def connect(stack, codecs, protocol):
    """`connect(handler)` gives an open peer, whose `ws` is the handler's end."""

    def start(handler, **settings):
        app = App()

        @app.websocket("/echo")
        async def route(ws: WebSocket):
            peer.ws = ws
            await ws.accept()
            peer.result = await handler(ws)

        peer = stack.enter_context(
            (Peer if protocol == "http1" else SocketPeer)(app, codecs=codecs, **settings)
        )
        return peer.upgrade(handshake()) if protocol == "http1" else peer.connect()

    return start


async def echo(ws):
    async for each in ws:
        await ws.send(each)


async def busy(ws):
    await asyncio.sleep(1000)


async def late_reader(ws):
    await asyncio.sleep(100)
    return [each async for each in ws]


async def firehose(ws):
    ws.sent = 0
    while ws.sent < 100:
        await ws.send(bytes(10_000))
        ws.sent += 1
    await ws.wait_closed()


def raising(error):
    async def handler(ws):
        raise error

    return handler


# Closing


@pytest.mark.parametrize(
    ("data", "outcome"),
    [(close_frame(4000, "é".encode()), Close(4000, "é")), (frame(CLOSE), Close(1005))],
)
def test_a_close_is_answered_whatever_the_handler_is_doing(connect, data, outcome):
    peer = connect(busy)
    assert peer.ws.close_code is None
    peer.send(data + frame(PING) + b"garbage")
    assert (peer.received(), peer.hung_up) == ([outcome], True)
    assert Close(peer.ws.close_code, peer.ws.close_reason) == outcome


@pytest.mark.parametrize(
    ("leave", "code"),
    [
        (lambda peer: peer.send(close_frame(1001)), 1001),
        (lambda peer: peer.send(b"garbage"), 1002),
        (Peer.shutdown_input, 1006),
        (Peer.reset, 1006),
    ],
)
def test_messages_before_the_end_are_delivered_first(connect, leave, code):
    peer = connect(late_reader)
    peer.send(message("a") + message("b"))
    leave(peer)
    peer.advance(100)
    assert (peer.result, peer.ws.close_code, peer.leftovers()) == (["a", "b"], code, {})


@pytest.mark.parametrize("call", [WebSocket.receive, lambda ws: ws.send("a")])
def test_a_closed_socket_raises_with_its_code_and_reason(connect, call):
    async def handler(ws):
        await ws.wait_closed()
        with pytest.raises(WebSocketClosed) as raised:
            await call(ws)
        return raised.value.code, raised.value.reason

    peer = connect(handler)
    peer.send(close_frame(4000, b"bye"))
    assert peer.result == (4000, "bye")


def test_a_close_needs_no_catching_even_in_a_task_group(connect, caplog):
    async def handler(ws):
        async with asyncio.TaskGroup() as group:
            group.create_task(ws.receive())
            group.create_task(busy(ws))

    peer = connect(handler)
    peer.send(close_frame(1000))
    assert (peer.leftovers(), caplog.text) == ({}, "")


def test_returning_closes_with_1000_and_waits_for_the_answer(connect):
    peer = connect(lambda ws: ws.send("last"))
    assert (peer.received(), peer.hung_up) == (["last", Close(1000)], False)
    peer.send(frame(PING) + message("late") + close_frame(1000))
    assert (peer.read_outbound(), peer.leftovers()) == (b"", {})


@pytest.mark.parametrize("error", [KeyError("secret"), SystemExit(), WebSocketClosed(1000)], ids=repr)
def test_a_crash_closes_with_1011_and_is_logged(connect, caplog, error):
    assert connect(raising(error)).received() == [Close(1011)]
    assert "Traceback" in caplog.text


@pytest.mark.parametrize(("status", "code"), [(403, 1008), (503, 1013)])
def test_an_http_exception_after_the_handshake_becomes_a_close(connect, status, code):
    assert connect(raising(HTTPException(status, "No."))).received() == [Close(code, "No.")]


def test_only_the_first_close_counts(connect):
    async def handler(ws):
        await ws.close(4000, "first")
        await ws.close(4001)

    peer = connect(handler)
    peer.send(close_frame(1000))
    assert (peer.received(), peer.ws.close_code) == ([Close(4000, "first")], 4000)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda ws: ws.close(1006), "3000-4999"),
        (lambda ws: ws.close(70000), "3000-4999"),
        (lambda ws: ws.send({"a": 1}), "send_json"),
        (lambda ws: ws.accept(subprotocol="late"), "before any other call"),
    ],
)
def test_a_handlers_mistake_is_explained(connect, caplog, mistake, advice):
    assert connect(mistake).received() == [Close(1011)]
    assert advice in caplog.text


def test_chatter_cannot_put_off_the_end_of_a_close(connect):
    peer = connect(WebSocket.close)
    for _ in range(110):
        peer.send(frame(PING) + message("a"))
        peer.advance(0.1)
    assert peer.leftovers() == {}


# Messages


def test_buffers_are_sent_as_binary(connect):
    async def handler(ws):
        await ws.send(bytearray(b"a"))
        await ws.send(memoryview(b"b"))

    assert connect(handler).received()[:2] == [b"a", b"b"]


def test_a_receive_that_times_out_loses_nothing(connect):
    async def handler(ws):
        while True:
            try:
                async with asyncio.timeout(1):
                    return await ws.receive()
            except TimeoutError:
                pass

    peer = connect(handler)
    peer.advance(5.5)
    peer.send(message("a"))
    assert peer.result == "a"


def test_two_readers_share_the_messages(connect):
    peer = connect(lambda ws: asyncio.gather(ws.receive(), ws.receive()))
    peer.send(message("a"))
    peer.send(message("b"))
    assert peer.result == ["a", "b"]


@dataclass
class Move:
    x: int


@pytest.fixture(params=["dataclass", "pydantic"])
def move(request):
    if request.param == "dataclass":
        return Move
    return pytest.importorskip("pydantic").create_model("Move", x=int)


@pytest.mark.parametrize("data", ['{"x": 1, "y": 2}', b'{"x": 1}'])
def test_json_is_read_as_its_type_and_sent_as_text(connect, move, data):
    async def handler(ws):
        await ws.send_json(value := await ws.receive_json(move))
        return value

    peer = connect(handler)
    peer.send(message(data))
    assert (peer.result, peer.received()[0]) == (move(x=1), '{"x":1}')


def test_json_of_the_wrong_shape_closes_with_1007_and_names_the_field(connect, move):
    peer = connect(lambda ws: ws.receive_json(move))
    peer.send(message('{"x": "left"}'))
    (close,) = peer.received()
    assert (close.code, "$.x" in close.reason) == (1007, True)


@pytest.mark.parametrize(
    "data", ["", "{", b'"\xff"', "[" * 100_000], ids=["empty", "cut", "not UTF-8", "deep"]
)
def test_a_handler_can_carry_on_after_bad_json(connect, data):
    async def handler(ws):
        with pytest.raises(InvalidMessage):
            await ws.receive_json()
        return await ws.receive_json()

    peer = connect(handler)
    peer.send(message(data) + message('[1, "é"]'))
    assert peer.result == [1, "é"]


# Back-pressure


@http1_only
def test_input_waits_in_the_socket_for_a_slow_reader(connect):
    peer, sent = connect(late_reader), [bytes([i]) * 10_000 for i in range(100)]
    peer.send(b"".join(map(message, sent)) + close_frame(1000))
    assert peer.unread_bytes > 800_000
    peer.advance(100)  # past the ping timeout, which must allow for our not reading
    assert (peer.result, peer.ws.close_code) == (sent, 1000)


@http1_only
def test_empty_messages_fill_the_inbox_too(connect):
    peer = connect(busy)
    peer.send(message("") * 30_000)
    assert peer.unread_bytes > 0


def test_wait_closed_discards_input_so_that_a_close_is_seen(connect):
    peer = connect(WebSocket.wait_closed)
    peer.send(message(bytes(10_000)) * 100 + close_frame(4000))
    assert (peer.received(), peer.leftovers()) == ([Close(4000)], {})


def test_send_waits_for_a_slow_client(connect, protocol):
    async def handler(ws):
        await ws.receive()
        await firehose(ws)

    peer = connect(handler)
    peer.limit_writes(0)
    peer.send(message("go"))
    assert peer.ws.sent < {"http1": 10, "http2": 20}[protocol]  # a stream has a queue of its own
    peer.limit_writes(None)
    assert len(peer.received()) == 100


@http1_only
def test_pongs_do_not_pile_up_for_a_client_that_does_not_read(connect):
    peer = connect(busy)
    peer.limit_writes(0)
    peer.send(frame(PING, bytes(125)) * 2000 + frame(PING, b"last"))
    assert peer.pending_bytes < 70_000
    peer.limit_writes(None)
    assert peer.received()[-1] == Pong(b"last")


def test_pings_cannot_keep_a_client_that_does_not_read(connect):
    peer = connect(echo)
    peer.limit_writes(0)
    for _ in range(32):
        peer.send(frame(PING))
        peer.advance(1)
    assert peer.leftovers() == {}


# Keep-alive


def test_a_silent_client_is_pinged_and_then_dropped(connect):
    peer = connect(echo)
    peer.advance(39)
    assert peer.received() == [Ping()]
    peer.advance(2)
    assert (peer.received(), peer.leftovers()) == ([Close(1011, "ping timeout")], {})
    assert (peer.ws.close_code, peer.ws.close_reason) == (1006, "ping timeout")


@pytest.mark.parametrize(("interval", "timeout"), [(20, 20), (2, 20), (20, 2)])
def test_a_client_that_answers_is_pinged_at_the_interval(connect, interval, timeout):
    peer = connect(echo, ping_interval=interval, ping_timeout=timeout)
    for _ in range(10):
        peer.advance(interval + 1)
        assert peer.received() == [Ping()]
        peer.send(frame(PONG))


def test_any_byte_counts_as_life(connect):
    peer = connect(echo)
    for byte in message("slow"):
        peer.advance(39)
        peer.send(bytes([byte]))
    assert peer.received()[-1] == "slow"


def test_our_own_messages_do_not_count_as_life(connect):
    async def ticker(ws):
        while True:
            await ws.send("tick")
            await asyncio.sleep(1)

    peer = connect(ticker)
    peer.advance(42)
    assert (peer.ws.close_code, peer.leftovers()) == (1006, {})


@pytest.mark.parametrize(("setting", "pings"), [("ping_interval", 0), ("ping_timeout", 10)])
def test_zero_turns_a_keep_alive_setting_off(connect, setting, pings):
    peer = connect(echo, **{setting: 0})
    peer.advance(201)
    assert (peer.received(), peer.hung_up) == ([Ping()] * pings, False)


# Leaving


@pytest.mark.parametrize(("restart", "code"), [(False, 1001), (True, 1012)])
def test_a_leaving_worker_says_why(connect, restart, code):
    peer = connect(echo)
    peer.go_away(restart)
    assert peer.received()[0].code == code
    peer.send(close_frame(code))
    peer.advance(0.5)
    assert peer.leftovers() == {}


def test_a_message_that_crosses_our_close_is_still_delivered(connect):
    peer = connect(WebSocket.receive)
    peer.go_away(restart=True)
    peer.send(message("in flight") + close_frame(1012))
    assert peer.result == "in flight"


def test_a_leaving_worker_cancels_a_handler_that_would_never_notice(connect):
    peer = connect(busy)
    peer.go_away()
    peer.send(close_frame(1001))
    peer.advance(0.5)
    assert peer.leftovers() == {}


def test_a_leaving_worker_lets_a_handler_finish_its_message(connect):
    async def handler(ws):
        async for _ in ws:
            await asyncio.sleep(10)
        return "finished"

    peer = connect(handler)
    peer.send(message("work"))
    peer.go_away()
    peer.advance(10)
    assert peer.result == "finished"


plain = App()


@plain.websocket("/echo")
async def deliberate(ws: WebSocket):
    await asyncio.sleep(1)
    await echo(ws)


def test_a_socket_accepted_by_a_leaving_worker_is_sent_away_too(codecs):
    with Peer(plain, codecs=codecs) as peer:
        peer.send(handshake())
        peer.go_away(restart=True)
        peer.advance(1)
        assert peer.switch().received()[0].code == 1012


OPENING = handshake(sec_websocket_extensions=CHROME)
FRAMES = frame(TEXT, b"a", fin=False) + frame(PING) + frame(CONTINUATION, b"b")
FRAMES += frame(TEXT, deflated(b"hello"), rsv=4) + close_frame(1000)


@pytest.mark.parametrize(
    "leave", [Peer.shutdown_input, Peer.reset, lambda peer: None], ids=["fin", "reset", "mute"]
)
@pytest.mark.parametrize("room", [None, 0])
@pytest.mark.parametrize("accepted", [False, True])
def test_a_client_that_vanishes_at_any_point_leaves_nothing(codecs, caplog, leave, room, accepted):
    for cut in range(len(FRAMES) + 1):
        with Peer(plain, codecs=codecs) as peer:
            peer.limit_writes(room)
            peer.send(OPENING + FRAMES[:cut])
            peer.advance(accepted)
            leave(peer)
            peer.advance(45)
            assert peer.leftovers() == {}, cut
    assert caplog.text == ""
