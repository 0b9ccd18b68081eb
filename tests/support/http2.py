"""The client's end of an HTTP/2 connection on a fake socket and a fake clock.

It writes and reads raw frames, since h2 as a client neither breaks a rule nor goes on after a GOAWAY.
"""

import json
from collections import defaultdict
from dataclasses import dataclass, field

import hpack
from h2.errors import ErrorCodes
from hyperframe import frame as frames

from framework.http.http2.frames import PREFACE
from tests.support.wire import Peer

INITIAL_WINDOW = frames.SettingsFrame.INITIAL_WINDOW_SIZE
WIDE = 2**30


@dataclass
class Stream:
    """What the server has sent on one stream."""

    heads: list = field(default_factory=list)
    body: bytes = b""
    ended: bool = False
    reset: ErrorCodes | None = None
    granted: int = 0  # by WINDOW_UPDATE

    @property
    def headers(self):
        return dict(self.heads[-1])

    @property
    def status(self):
        return int(self.headers[":status"]) if self.heads else None

    @property
    def detail(self):
        return json.loads(self.body)["detail"]


def encode(*all_frames):
    return b"".join(each if isinstance(each, bytes) else each.serialize() for each in all_frames)


def fields(path="/", *extra, method="GET"):
    return [(":method", method), (":scheme", "http"), (":authority", "test"), (":path", path), *extra]


def socket_fields(path="/echo", *extra):
    return fields(path, (":protocol", "websocket"), ("sec-websocket-version", "13"), *extra, method="CONNECT")


def head(stream_id, headers, end=True):
    """HEADERS, and as many CONTINUATION frames as it takes."""
    block = hpack.Encoder().encode([(*each, True) for each in headers], huffman=False)
    first, *rest = [block[start : start + 16384] for start in range(0, len(block), 16384)]
    pieces = [frames.HeadersFrame(stream_id, first, flags=["END_STREAM"] * end)]
    pieces += [frames.ContinuationFrame(stream_id, each) for each in rest]
    pieces[-1].flags.add("END_HEADERS")
    return encode(*pieces)


def data(stream_id, body, end=False):
    pieces = [frames.DataFrame(stream_id, body[at : at + 16384]) for at in range(0, len(body) or 1, 16384)]
    if end:
        pieces[-1].flags.add("END_STREAM")
    return encode(*pieces)


def reset(stream_id):
    return encode(frames.RstStreamFrame(stream_id, ErrorCodes.CANCEL))


def grant(stream_id, size):
    return encode(frames.WindowUpdateFrame(stream_id, size))


def settings(values):
    return encode(frames.SettingsFrame(0, values))


def greeting(window=WIDE):
    return PREFACE + settings({INITIAL_WINDOW: window})


SETTINGS_ACK = encode(frames.SettingsFrame(0, flags=["ACK"]))


class Http2Peer(Peer):
    def __init__(self, app, hooks=None, **options):
        self.streams = defaultdict(Stream)
        self.frames = []
        self._next_id = 1
        self._decoder = hpack.Decoder(max_header_list_size=2**20)
        self._partial = self._block = b""
        super().__init__(app, hooks, http2=True, **options)

    def greet(self, window=WIDE):
        self.send(greeting(window) + grant(0, WIDE) + SETTINGS_ACK)
        return self

    def run_lifespan(self, app):
        async def run():
            async with app.running(self.runner):
                await self.loop.create_future()

        self.loop.submit(run)
        self.run_pending()
        return self

    def new_id(self):
        self._next_id += 2
        return self._next_id - 2

    def open(self, headers, end=True):
        """Send a head, and return its stream's id."""
        self.send(head(stream_id := self.new_id(), headers, end))
        return stream_id

    def get(self, path="/", *extra, method="GET"):
        return self[self.open(fields(path, *extra, method=method))]

    def post(self, path, body, *extra):
        stream_id = self.open(fields(path, *extra, method="POST"), end=False)
        self.send(data(stream_id, body, end=True))
        return self[stream_id]

    def __getitem__(self, stream_id):
        self.read()
        return self.streams[stream_id]

    def sent(self, kind):
        self.read()
        return [each for each in self.frames if isinstance(each, kind)]

    @property
    def go_aways(self):
        return [(each.last_stream_id, ErrorCodes(each.error_code)) for each in self.sent(frames.GoAwayFrame)]

    def answer_ping(self):
        self.send(encode(frames.PingFrame(0, self.sent(frames.PingFrame)[-1].opaque_data, flags=["ACK"])))

    def read(self):
        view = memoryview(self._partial + Peer.read_outbound(self))
        while len(view) >= 9 and len(view) >= 9 + int.from_bytes(view[:3]):
            frame, size = frames.Frame.parse_frame_header(view[:9])
            assert size <= 16384
            frame.parse_body(view[9 : 9 + size])
            view = view[9 + size :]
            self.frames.append(frame)
            self._note(frame, self.streams[frame.stream_id])
        self._partial = bytes(view)

    def _note(self, frame, stream):
        if isinstance(frame, frames.HeadersFrame | frames.ContinuationFrame):
            self._block += frame.data
            if "END_HEADERS" in frame.flags:
                stream.heads.append(self._decoder.decode(self._block))
                self._block = b""
        elif isinstance(frame, frames.DataFrame):
            assert stream.heads and not stream.ended and stream.reset is None
            stream.body += frame.data
        elif isinstance(frame, frames.RstStreamFrame) and stream.reset is None:
            stream.reset = ErrorCodes(frame.error_code)
        elif isinstance(frame, frames.WindowUpdateFrame):
            stream.granted += frame.window_increment
        stream.ended |= "END_STREAM" in frame.flags


class SocketPeer(Http2Peer):
    """Stands in for a `Peer` in tests of an open WebSocket: what is sent and received is on stream 1."""

    _accepted = False

    def connect(self, path="/echo", *extra):
        self.greet().open(socket_fields(path, *extra), end=False)
        assert self[1].status == 200, self[1]
        self._accepted = True
        self.speak_websocket(self[1].headers)
        return self

    def send(self, payload, delivery="whole"):
        super().send(data(1, payload) if self._accepted else payload, delivery)

    @property
    def hung_up(self):
        return self[1].ended or self[1].reset is not None

    def leftovers(self):
        """The connection outlives its socket, so this ends it once the server has ended the stream."""
        if self.hung_up and not self.closing:
            self.send_frames(data(1, b"", end=True))
            self.shutdown_input()
        return super().leftovers()

    def send_frames(self, payload):
        super().send(payload)

    def read_outbound(self):
        taken, self.streams[1].body = self[1].body, b""
        return taken
