"""One message to many sockets, which bypasses the pipeline where no stage would notice."""

import json
import random

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.extensions.permessage_deflate import ClientPerMessageDeflateFactory
from websockets.sync.client import connect

from framework import App, WebSocket
from framework.channel import ChannelHandler
from framework.websocket import Broadcast

COMPRESSIONS = [
    [],
    [ClientPerMessageDeflateFactory()],
    [ClientPerMessageDeflateFactory(server_max_window_bits=9)],
]


@pytest.fixture
def app():
    app = App()

    @app.websocket("/")
    async def member(ws: WebSocket, envelope: bool = False):
        room = app.room("r")
        await room.join(ws, envelope=envelope)
        async for message in ws:
            await (ws.send(message) if message.startswith("echo") else room.publish(message))

    return app


def join(stack, server, query="", **options):
    return stack.enter_context(connect(f"{server.url.replace('http', 'ws')}/?{query}", **options))


def test_sockets_of_every_format_get_shared_and_private_messages_intact(app, serve, stack):
    server, rng = serve(app), random.Random(0)
    members = [
        (join(stack, server, f"envelope={envelope}", compression=None, extensions=extensions), envelope)
        for envelope in (False, True)
        for extensions in COMPRESSIONS * 2
    ]
    for _ in range(20):
        text = " ".join(rng.choices(["alpha", "beta", "γάμμα"], k=rng.choice([1, 100, 30_000])))
        speaker, _ = rng.choice(members)
        speaker.send("echo " + text)
        assert speaker.recv(20) == "echo " + text
        speaker.send(text)
        for ws, envelope in members:
            assert (json.loads(ws.recv(20))["data"] if envelope else ws.recv(20)) == text


def test_a_stage_sees_every_message_and_one_that_fails_costs_the_others_nothing(app, serve, stack, caplog):
    seen = []

    class Fussy(ChannelHandler):
        def write(self, ctx, message):
            if isinstance(message, Broadcast):
                seen.append(message.data)
                if message.data == "second":
                    raise ValueError("not that")
            ctx.write(message)

    stages = [Fussy()]
    app.pipeline(lambda pipeline: stages and pipeline.add_after("codec", "fussy", stages.pop()))
    server = serve(app)
    watched, plain = join(stack, server), join(stack, server)
    for text in ("first", "second"):
        plain.send(text)
        assert plain.recv(20) == text
    assert watched.recv(20) == "first"
    with pytest.raises(ConnectionClosed, match="1011"):
        watched.recv(20)
    assert seen == ["first", "second"]
    assert "not that" in caplog.text


class OwnCodec(ChannelHandler):
    """It only writes, and shares no code with ours."""

    def write(self, ctx, message):
        if isinstance(message, Broadcast):
            payload = f"own {message.data}".encode()
            ctx.write(bytes([0x81, len(payload)]) + payload)

    def channel_read(self, ctx, message):
        ctx.close()


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_room_speaks_through_a_codec_of_the_users(app, serve, stack, when):
    @app.websocket("/own")
    async def own(ws: WebSocket):
        await (app.room("r").join(ws) if when == "after" else ws.accept())
        ws.request.channel.pipeline.replace("codec", OwnCodec())
        await app.room("r").join(ws)
        await app.room("r").publish("hello")
        await ws.wait_closed()

    server = serve(app)
    usual = join(stack, server)
    special = stack.enter_context(connect(f"{server.url.replace('http', 'ws')}/own"))
    assert (usual.recv(20), special.recv(20)) == ("hello", "own hello")
