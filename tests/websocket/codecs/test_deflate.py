"""permessage-deflate: negotiation, bounded inflation, and output that wsproto can inflate."""

import random
import tracemalloc
import zlib
from collections import deque

import pytest

from framework import App, WebSocket
from framework.websocket import Broadcast, Pong
from framework.websocket.codecs.deflate import MIN_SIZE, Deflate
from framework.websocket.messages import BINARY, CONTINUATION, PING, TEXT
from tests.support.wire import CHROME, DELIVERIES, FIREFOX, Peer, deflated, frame, handshake, message

app = App()
OURS = "permessage-deflate; server_max_window_bits=11"
FORGETFUL = f"{OURS}; client_no_context_takeover"


@app.websocket("/echo")
async def echo(ws: WebSocket):
    async for each in ws:
        await ws.send(each)


@app.websocket("/deaf")
async def deaf(ws: WebSocket):
    await ws.wait_closed()


@pytest.fixture
def connect(stack, codecs):
    def start(offer=CHROME, path="/echo", **settings):
        peer = stack.enter_context(Peer(app, codecs=codecs, **settings))
        return peer.upgrade(handshake(path, sec_websocket_extensions=offer))

    return start


def compressed(data, compressor=None):
    return frame(BINARY, deflated(data, compressor), rsv=4)


@pytest.mark.parametrize(
    ("offer", "terms"),
    [
        (CHROME, f"{OURS}; client_max_window_bits=11"),
        (FIREFOX, FORGETFUL),
        ("PerMessage-Deflate ; Client_Max_Window_Bits = 9", f"{OURS}; client_max_window_bits=9"),
        (f'{FIREFOX}; server_max_window_bits="10"', FORGETFUL.replace("11", "10")),
        (f"{FIREFOX}; server_max_window_bits=15", FORGETFUL),
        (
            f"{FIREFOX}; server_no_context_takeover",
            f"{OURS}; server_no_context_takeover; client_no_context_takeover",
        ),
        (
            f"{CHROME}; client_no_context_takeover",
            f"{OURS}; client_max_window_bits=11; client_no_context_takeover",
        ),
        (f"other, {CHROME}; server_max_window_bits=8, {FIREFOX}, {CHROME}", FORGETFUL),
        (f"{FIREFOX}; server_max_window_bits", None),
        (f"{FIREFOX}; server_max_window_bits=16", None),
        (f"{FIREFOX}; client_max_window_bits=09", None),
        (f"{FIREFOX}; client_max_window_bits=many", None),
        (f"{FIREFOX}; client_no_context_takeover=1", None),
        (f"{FIREFOX}; unknown", None),
        (f"{CHROME}; client_max_window_bits=10", None),
    ],
)
def test_the_first_offer_that_can_be_honoured_is_accepted(connect, offer, terms):
    assert connect(offer).accepted.headers.get("sec-websocket-extensions") == terms


def test_compression_can_be_turned_off(connect):
    peer = connect(ws_compression=False)
    peer.send(compressed(b"a"))
    assert "sec-websocket-extensions" not in peer.accepted.headers
    assert peer.received()[0].code == 1002


@pytest.mark.parametrize(("size", "first_byte"), [(MIN_SIZE - 1, 0x82), (MIN_SIZE, 0xC2)])
def test_tiny_messages_are_not_compressed(connect, size, first_byte):
    peer = connect()
    peer.send(message(b"a" * size))
    assert peer.read_outbound()[0] == first_byte


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_a_ping_between_fragments_does_not_corrupt_the_message(connect, delivery):
    peer, data = connect(), deflated("héllo ".encode() * 50)
    pieces = frame(TEXT, data[:5], fin=False, rsv=4), frame(PING, b"p"), frame(CONTINUATION, data[5:])
    peer.send(b"".join(pieces), delivery)
    assert peer.received() == [Pong(b"p"), "héllo " * 50]


@pytest.mark.parametrize("delivery", DELIVERIES)
@pytest.mark.parametrize("padding", [b"", b"\0"])
def test_a_message_may_end_in_a_final_block(connect, delivery, padding):
    peer = connect()
    peer.send(frame(BINARY, zlib.compress(b"one", wbits=-9) + padding, rsv=4) + compressed(b"two"), delivery)
    assert peer.received() == [b"one", b"two"]


@pytest.mark.parametrize("delivery", DELIVERIES)
@pytest.mark.parametrize(
    ("data", "code"),
    [
        (frame(BINARY, b"\xff\xff", rsv=4), 1007),
        (frame(TEXT, deflated(b"\xff"), rsv=4), 1007),
        (frame(BINARY, zlib.compress(b"one", wbits=-9) + deflated(b"lost"), rsv=4), 1007),
        (frame(PING, rsv=4), 1002),
        (frame(BINARY, b"", fin=False, rsv=4) + frame(CONTINUATION, deflated(b"a"), rsv=4), 1002),
    ],
    ids=["garbage", "not UTF-8", "data after a final block", "compressed ping", "bit on a continuation"],
)
def test_bad_compressed_input_is_refused(connect, delivery, data, code):
    peer = connect()
    peer.send(data, delivery)
    assert [close.code for close in peer.received()] == [code]


@pytest.mark.parametrize("data", [bytes(1000), random.Random(0).randbytes(1000)], ids=["zeros", "noise"])
def test_the_size_limit_applies_after_inflation(connect, data):
    fits, over = connect(ws_max_size=1000), connect(ws_max_size=999)
    fits.send(compressed(data))
    over.send(compressed(data))
    assert (fits.received(), over.received()[0].code) == ([data], 1009)


def test_inflation_stops_at_the_limit(connect):
    mebibyte = deflated(bytes(2**20)) + b"\0\0\xff\xff"
    peer, bomb = connect(), frame(BINARY, mebibyte * 32, rsv=4)
    tracemalloc.start()
    try:
        peer.send(bomb)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peer.received()[0].code == 1009
    assert peak < 8 * 2**20


def test_fragments_that_inflate_to_nothing_cannot_go_on_for_ever(connect):
    peer, empty_block = connect(ws_max_size=1000), b"\0\0\0\xff\xff"
    peer.send(
        frame(BINARY, empty_block, fin=False, rsv=4) + frame(CONTINUATION, empty_block, fin=False) * 300
    )
    assert peer.received()[0].code == 1009


def test_discarded_large_messages_leave_turns_for_other_connections(connect):
    assert connect(path="/deaf").turns_taken(compressed(bytes(2**20)) * 20) >= 20


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("offer", "bits", "remembers"),
    [
        (CHROME, 11, True),
        (FIREFOX, 15, False),
        (f"{CHROME}=9; server_max_window_bits=9", 9, True),
        (f"{CHROME}; server_no_context_takeover", 11, True),
    ],
)
def test_any_mix_of_messages_and_broadcasts_reads_back_exactly(connect, offer, bits, remembers, seed):
    rng, peer = random.Random(seed), connect(offer)
    phrases = [rng.randbytes(rng.randrange(300)) for _ in range(30)]
    compressor = zlib.compressobj(wbits=-bits)
    for _ in range(60):
        data = b"".join(rng.choices(phrases, k=rng.choice([0, 1, 3, 100])))
        match rng.randrange(3):
            case 0:
                peer.send(message(data))
            case 1:
                peer.send(compressed(data, compressor if remembers else zlib.compressobj(wbits=-bits)))
            case 2:
                peer.write_outbound(Broadcast(data))
        assert peer.received() == [data]


def test_a_socket_that_lost_its_compressor_still_refers_to_earlier_messages(monkeypatch):
    monkeypatch.setattr("framework.websocket.codecs.deflate.MAX_COMPRESSORS", 0)
    monkeypatch.setattr("framework.websocket.codecs.deflate._owners.queue", deque([lambda: None]))
    chance = random.Random(1)
    sockets = [(Deflate({}), zlib.decompressobj(-11), chance.randbytes(300)) for _ in range(3)]
    for turn in range(30):
        for deflate, peer, refrain in sockets:
            message = refrain + chance.randbytes(noise := chance.randrange(600))
            sent = deflate.compress(message)
            assert peer.decompress(sent + b"\x00\x00\xff\xff") == message
            assert turn == 0 or len(sent) < noise + 150
    assert sum(deflate._compressor is not None for deflate, _, _ in sockets) == 1
