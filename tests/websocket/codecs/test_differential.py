"""Both WebSocket codecs read a stream as the same messages, wherever it is cut."""

import random

import pytest

from framework.websocket import Close, Ping
from framework.websocket.messages import BINARY, CONTINUATION, PING, TEXT
from tests.support.differential import PADDING, PAIRS, REFUSED, cut, read_messages
from tests.support.wire import close_frame, deflated, frame


def valid_frames(rng, compression):
    """A conversation's frames, and what they mean."""
    frames, meant = [], []
    for _ in range(4):
        size = rng.choice([0, 1, 5, 125, 126, 300] * 5 + [65536])
        text = rng.random() < 0.5
        data = "".join(rng.choices("aé€🙂", k=size // 4)) if text else rng.randbytes(size)
        payload, rsv = data.encode() if text else data, 0
        if compression and rng.random() < 0.5:
            payload, rsv = deflated(payload), 4
        opcode, pieces = TEXT if text else BINARY, cut(rng, payload)
        for left, piece in zip(reversed(range(len(pieces))), pieces, strict=True):
            if rng.random() < 0.1:
                meant.append(Ping(rng.randbytes(3)))
                frames.append(frame(PING, meant[-1].payload))
            frames.append(frame(opcode, piece, fin=not left, rsv=rsv, mask=rng.randbytes(4)))
            opcode, rsv = CONTINUATION, 0
        meant.append(data)
    return [*frames, close_frame(4000, b"bye")], [*meant, Close(4000, "bye")]


def damaged_stream(rng, compression):
    frames = valid_frames(rng, compression)[0]
    at = rng.randrange(len(frames))
    victim = bytearray(frames[at])
    victim[rng.choice([0, 0, 1, rng.randrange(len(victim))])] ^= 1 << rng.randrange(8)
    frames[at] = rng.choice([victim, victim, victim, b"", frames[at] * 2, frames[at][:-1]])
    return b"".join(frames)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("compression", [False, True])
def test_valid_streams_give_the_messages_that_were_written(seed, compression):
    rng = random.Random(seed)
    for _ in range(25):
        frames, expected = valid_frames(rng, compression)
        for pair in PAIRS:
            assert read_messages(pair, cut(rng, b"".join(frames)), compression) == expected


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("compression", [False, True])
def test_damaged_streams_give_the_same_messages_and_refusals(seed, compression):
    rng = random.Random(seed)
    for _ in range(80):
        data = damaged_stream(rng, compression)
        one, other = (read_messages(pair, [*cut(rng, data), PADDING], compression) for pair in PAIRS)
        assert one == other, data


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair.name)
def test_sockets_that_take_turns_with_a_parser_do_not_affect_each_other(pair):
    rng = random.Random(0)

    def read_another_between(pieces):
        for piece in pieces:
            yield piece
            frames, expected = valid_frames(rng, True)
            assert read_messages(pair, frames[:-1], True) == expected[:-1]
            read_messages(pair, [damaged_stream(rng, True)[:100]], True)

    for _ in range(10):
        frames, expected = valid_frames(rng, True)
        assert read_messages(pair, read_another_between(cut(rng, b"".join(frames))), True) == expected


@pytest.mark.parametrize("data", [close_frame(1014), frame(TEXT, b"\xff", fin=False)])
def test_what_wsproto_refuses_is_refused_by_both(data):
    assert [read_messages(pair, [data], False) for pair in PAIRS] == [[REFUSED], [REFUSED]]
