"""Feeding one stream to both codecs of a slot, for the property tests and the fuzzer."""

from types import SimpleNamespace

from framework.channel import ChannelHandler, EmbeddedChannel
from framework.http.config import ConnectionConfig
from framework.http.errors import HTTPException
from framework.http.limits import Limits
from framework.http.responses import Response
from framework.http.wire.messages import END_OF_BODY, RequestHead
from framework.server.worker.pipelines import load_codecs
from framework.websocket.codecs.deflate import negotiate
from framework.websocket.handshake import frame_codec
from framework.websocket.messages import Close, ProtocolError, may_be_sent
from tests.support.wire import FIREFOX

PAIRS = [
    SimpleNamespace(name=name, http=load_codecs(name)[1], websocket=frame_codec(name))
    for name in ("standard", "fast")
]
REFUSED = "refused"
MAX_SIZE = 70_000  # of a WebSocket message
# wsproto checks a payload as it arrives, and the fast codec once it is whole. They must agree only then, so a
# damaged stream is followed by enough bytes to complete its last frame.
PADDING = bytes(MAX_SIZE + 14)


class _Recorder(ChannelHandler):
    """Collects whole messages, and then `REFUSED` if the codec gave up."""

    def __init__(self):
        self.seen = []

    def exception_caught(self, ctx, error):
        if isinstance(error, HTTPException):
            assert 400 <= error.status_code <= 505 and error.status_code != 500
        elif not (isinstance(error, ProtocolError) and may_be_sent(error.code)):
            ctx.fire_exception_caught(error)
        self.seen.append(REFUSED)

    def run(self, codec, pieces):
        with EmbeddedChannel(codec, self) as channel:
            for piece in pieces:
                channel.write_inbound(piece)
        return self.seen


class _Requests(_Recorder):
    def channel_read(self, ctx, message):
        if isinstance(message, RequestHead):
            self.head, self.body = message, b""
        elif message is not END_OF_BODY:
            self.body += message.data
        if message is END_OF_BODY or not self.head.length:
            head = self.head
            # h11 lowers the case of this one value.
            fields = [(k, v.lower() if k == b"transfer-encoding" else v) for k, v in head.fields]
            self.seen.append((head.method, head.target, head.version, fields, self.body))
            ctx.write(Response())


class _Messages(_Recorder):
    def channel_read(self, ctx, message):
        self.seen.append(message)
        if isinstance(message, Close):
            ctx.close()


def read_requests(pair, pieces):
    return _Requests().run(pair.http(ConnectionConfig(limits=Limits(max_head_size=2000))), pieces)


def read_messages(pair, pieces, compression):
    return _Messages().run(pair.websocket(MAX_SIZE, negotiate([FIREFOX] if compression else [])), pieces)


def cut(rng, data):
    points = sorted(rng.choices(range(len(data) + 1), k=rng.choice([0, 1, 3, 20])))
    return [data[start:end] for start, end in zip([0, *points], [*points, None], strict=True)]
