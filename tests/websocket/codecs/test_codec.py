"""Frames in and out, on both codecs, however the bytes arrive."""

import pytest

from framework import App, WebSocket
from framework.channel import ChannelHandler, EmbeddedChannel
from framework.websocket import Broadcast, Close, Pong
from framework.websocket.codecs.codec import MAX_EMPTY_FRAGMENTS
from framework.websocket.handshake import frame_codec
from framework.websocket.messages import BINARY, CLOSE, CONTINUATION, PING, PONG, TEXT
from tests.support.wire import DELIVERIES, Peer, close_frame, frame, handshake, message

app = App()


@app.websocket("/echo")
async def echo(ws: WebSocket):
    async for each in ws:
        await ws.send(each)


@pytest.fixture
def connect(stack, codecs):
    return lambda **settings: stack.enter_context(Peer(app, codecs=codecs, **settings)).upgrade(handshake())


@pytest.fixture(params=DELIVERIES)
def delivery(request):
    return request.param


def fragments(opcode, *pieces, between=b""):
    last = len(pieces) - 1
    return between.join(frame(CONTINUATION if i else opcode, p, fin=i == last) for i, p in enumerate(pieces))


READABLE = {
    "text": (message("héllo 🙂"), ["héllo 🙂"]),
    "binary": (message(b"\xff\x00"), [b"\xff\x00"]),
    "empty": (message("") + message(b""), ["", b""]),
    "two-byte length": (message(b"a" * 125) + message(b"a" * 126), [b"a" * 125, b"a" * 126]),
    "zero mask": (frame(TEXT, b"hi", mask=bytes(4)), ["hi"]),
    "fragments": (fragments(BINARY, b"", b"a", b"", b"b", b""), [b"ab"]),
    "only empty fragments": (fragments(TEXT, b"", b""), [""]),
    "character across fragments": (fragments(TEXT, b"\xf0", b"\x9f\x99", b"\x82"), ["🙂"]),
    "ping between fragments": (fragments(TEXT, b"a", b"b", between=frame(PING, b"p")), [Pong(b"p"), "ab"]),
    "longest ping": (frame(PING, b"\xff" * 125), [Pong(b"\xff" * 125)]),
    "pong that nobody asked for": (frame(PONG, b"p"), []),
}

REFUSED = {
    "unmasked": (b"\x81\x02hi", 1002),
    **{f"opcode {opcode}": (frame(opcode), 1002) for opcode in (3, 7, 11, 15)},
    **{f"reserved bit {bit}": (frame(TEXT, b"a", rsv=bit), 1002) for bit in (1, 2, 4)},
    "long ping": (frame(PING, bytes(126)), 1002),
    "fragmented ping": (frame(PING, fin=False), 1002),
    "continuation of nothing": (frame(CONTINUATION, b"a"), 1002),
    "message inside a message": (frame(TEXT, b"a", fin=False) + message("b"), 1002),
    "padded two-byte length": (b"\x81\xfe\x00\x01\0\0\0\0a", 1002),
    "padded eight-byte length": (b"\x81\xff" + (1).to_bytes(8) + b"\0\0\0\0a", 1002),
    "negative length": (frame(BINARY, length=2**63), 1002),
    "huge length": (frame(BINARY, length=2**62), 1009),
    "invalid UTF-8": (frame(TEXT, b"\xff"), 1007),
    "truncated UTF-8": (fragments(TEXT, b"a", b"\xc3"), 1007),
    "surrogate": (frame(TEXT, b"\xed\xa0\x80"), 1007),
    "half a close code": (frame(CLOSE, b"\x03"), 1002),
    "invalid close reason": (close_frame(1000, b"\xff"), 1007),
    **{
        f"close code {code}": (close_frame(code), 1002)
        for code in (0, 999, 1004, 1005, 1006, 1015, 2999, 5000)
    },
}


@pytest.mark.parametrize("case", READABLE)
def test_frames_are_read_and_so_is_the_message_behind_them(connect, delivery, case):
    data, expected = READABLE[case]
    peer = connect()
    peer.send(data + message("next"), delivery)
    assert peer.received() == [*expected, "next"]


@pytest.mark.parametrize("case", REFUSED)
def test_a_broken_rule_closes_with_its_code_and_a_reason(connect, delivery, case):
    data, code = REFUSED[case]
    peer = connect()
    peer.send(data + message("next") + frame(PING), delivery)
    (close,) = peer.received()
    assert (close.code, bool(close.reason)) == (code, True)
    peer.advance(1)
    assert peer.leftovers() == {}


@pytest.mark.parametrize("size", [65535, 65536, 2**20])
def test_large_messages_come_back_whole(connect, size):
    peer, data = connect(), (bytes(range(256)) * 4096)[:size]
    peer.send(message(data))
    assert peer.received() == [data]


@pytest.mark.parametrize("data", [message("é" * 5), fragments(TEXT, *["é".encode()] * 5)])
def test_the_size_limit_counts_bytes_and_is_exact(connect, delivery, data):
    fits, over = connect(ws_max_size=10), connect(ws_max_size=9)
    fits.send(data * 2, delivery)
    over.send(data, delivery)
    assert (fits.received(), over.received()[0].code) == (["é" * 5] * 2, 1009)


def test_an_oversized_message_is_refused_from_a_header_alone(connect):
    peer = connect()
    peer.send(frame(BINARY, b"a", fin=False) + frame(CONTINUATION, length=2**20))
    assert peer.received()[0].code == 1009


def test_empty_fragments_are_limited_for_each_message(connect):
    peer = connect()
    peer.send(fragments(TEXT, *[b""] * (MAX_EMPTY_FRAGMENTS + 1)) * 2)
    assert peer.received() == ["", ""]
    peer.send(fragments(TEXT, *[b""] * (MAX_EMPTY_FRAGMENTS + 2)))
    assert peer.received()[0].code == 1009


@pytest.mark.parametrize(
    "flood",
    [fragments(TEXT, *[b"a"] * 5000), frame(PING) * 5000, frame(PONG) * 5000, message("") * 5000],
    ids=["fragments", "pings", "pongs", "messages"],
)
def test_a_flood_of_tiny_frames_leaves_turns_for_other_connections(connect, flood):
    assert connect().turns_taken(flood) > 50


def test_a_close_reason_is_cut_between_characters(connect):
    peer = connect()
    peer.write_outbound(Close(4000, "é" * 100))
    assert peer.received() == [Close(4000, "é" * 61)]


@pytest.mark.parametrize("data", ["é", b"\xff" * 70_000], ids=["text", "binary"])
def test_a_broadcast_reaches_each_socket_as_a_plain_message(connect, data):
    shared = Broadcast(data)
    for peer in (connect(), connect()):
        peer.write_outbound(shared)
        assert peer.received() == [data]


@pytest.mark.parametrize("rest", [message("two") + message("three"), message("x" * 300)[:-5], b"\x81"])
def test_a_codec_that_is_removed_hands_on_what_it_has_not_made_a_message_of(codecs, rest):
    class Remover(ChannelHandler):
        def channel_read(self, ctx, message):
            ctx.fire_channel_read(message)
            if message == "one" and len(rest) < 100:
                ctx.pipeline.remove("0")

    with EmbeddedChannel(frame_codec(codecs)(1000, None), Remover()) as channel:
        channel.write_inbound(message("one") + rest)
        if "0" in channel.pipeline:
            channel.pipeline.remove("0")
        assert channel.inbound == ["one", rest]
