"""Seeded conversations: however they are cut they are answered alike, and damage ends only the connection."""

import random

import pytest
from hyperframe import frame as frames

from tests.support.http2 import (
    INITIAL_WINDOW,
    SETTINGS_ACK,
    WIDE,
    Http2Peer,
    data,
    encode,
    fields,
    grant,
    greeting,
    head,
    reset,
    settings,
    socket_fields,
)
from tests.support.wire import close_frame, message


def script(rng, stream_id):
    """The frames of one stream, and the body that it should get, if that is certain."""
    body, size = rng.randbytes(rng.choice([0, 1, 300, 20_000])), rng.choice([0, 10, 70_000])
    post = head(stream_id, fields("/mirror", method="POST"), end=False)
    socket = [head(stream_id, socket_fields(), end=False), data(stream_id, message("hi"))]
    sent, expected = rng.choice(
        [
            ([head(stream_id, fields(f"/bytes/{size}"))], bytes(size)),
            ([head(stream_id, fields("/pieces?count=9"))], bytes(90_000)),
            ([head(stream_id, fields("/slow?seconds=1", ("a", "x" * len(body))))], b"done"),
            ([post, data(stream_id, body[:7]), data(stream_id, body[7:], end=True)], body),
            ([post, data(stream_id, body), head(stream_id, [("trailer", "1")])], body),
            ([post, data(stream_id, body), reset(stream_id)], None),
            ([head(stream_id, fields("/events")), reset(stream_id)], None),
            ([*socket, data(stream_id, close_frame(1000)), data(stream_id, b"", end=True)], None),
        ]
    )
    return [*sent, grant(stream_id, rng.randrange(1, 5000))], expected


def conversation(rng):
    scripts = {stream_id: script(rng, stream_id) for stream_id in range(1, 13, 2)}
    sent, queues = [greeting(rng.choice([0, 7, 65535])), SETTINGS_ACK], []
    unopened = [each for each, _ in scripts.values()]
    while unopened or queues:
        if unopened and (not queues or rng.random() < 0.4):
            queues.append(queue := unopened.pop(0))
        else:
            queue = rng.choice(queues)
        sent.append(queue.pop(0))
        queues = [each for each in queues if each]
        if rng.random() < 0.2:
            sent.append(encode(rng.choice([frames.PingFrame(0, bytes(8)), frames.PriorityFrame(99)])))
    sent += [grant(0, WIDE), settings({INITIAL_WINDOW: WIDE})]
    return sent, {stream_id: body for stream_id, (_, body) in scripts.items() if body is not None}


def deliver(rng, peer, sent):
    whole = b"".join(sent)
    cuts = sorted(rng.randrange(len(whole)) for _ in range(rng.choice([0, 5, 40])))
    for start, end in zip([0, *cuts], [*cuts, len(whole)], strict=True):
        peer.send(whole[start:end])
        if rng.random() < 0.2:
            peer.limit_writes(rng.choice([0, 100, 50_000]))
    peer.limit_writes(None)


def damage(rng, sent):
    at = rng.randrange(1, len(sent))
    piece = bytearray(sent[at])
    match rng.randrange(5):
        case 0:
            del sent[at]
        case 1:
            sent.insert(rng.randrange(1, len(sent)), sent[at])
        case 2:
            sent[at] = sent[at][: rng.randrange(1, len(piece) + 1)]
        case kind:  # a frame's header, or the start of its payload
            piece[rng.randrange(min(len(piece), 9 if kind == 3 else 60))] = rng.choice(
                [0, 1, 3, 4, 5, 8, 9, 255]
            )
            sent[at] = bytes(piece)


def converse_with_damage(app, seed):
    rng = random.Random(seed)
    sent, _ = conversation(rng)
    for _ in range(rng.randrange(1, 4)):
        damage(rng, sent)
    with Http2Peer(app, codecs=rng.choice(["standard", "fast"])) as peer:
        deliver(rng, peer, sent)
        peer.advance(rng.choice([0, 2, 40]))
        rng.choice([peer.reset, peer.shutdown_input, peer.go_away])()
        peer.advance(200)
        peer.read()  # which checks the server's frames
        assert peer.leftovers() == {}, seed


@pytest.mark.parametrize("seed", range(10))
def test_however_input_is_cut_every_stream_gets_its_answer(app, seed, caplog):
    sent, expected = conversation(rng := random.Random(seed))
    with Http2Peer(app) as peer:
        deliver(rng, peer, sent)
        peer.advance(1)
        assert {each: peer[each].body for each in expected if peer[each].ended} == expected
        assert (peer.go_aways, peer.runner.tasks, caplog.records) == ([], set(), [])


def test_damage_leaves_no_crash_hang_or_task(app, caplog):
    for seed in range(50):
        converse_with_damage(app, seed)
        assert caplog.records == [], seed
