"""The client's end of a server pipeline that runs on a fake socket and a fake clock.

What the server writes is read by h11 and wsproto as clients, which share no code with our encoders.
"""

import asyncio
import json
import zlib
from typing import NamedTuple

import h11
import wsproto
from wsproto import events
from wsproto.extensions import PerMessageDeflate

from framework.channel import EmbeddedChannel
from framework.http.config import GoAway
from framework.runner import Runner
from framework.server.hooks import Hooks
from framework.server.settings import Settings
from framework.server.worker.pipelines import PipelineFactory
from framework.websocket import Close, Ping, Pong
from framework.websocket.messages import BINARY, CLOSE, TEXT

CHROME = "permessage-deflate; client_max_window_bits"
FIREFOX = "permessage-deflate"

# Ways for input to arrive, which must make no difference.
DELIVERIES = {
    "whole": lambda data: [data],
    "bytewise": lambda data: [data[i : i + 1] for i in range(len(data))],
}


def request(target="/", *lines, method="GET", version="1.1", body=b""):
    length = [f"content-length: {len(body)}"] if body else []
    head = [f"{method} {target} HTTP/{version}", "host: test", *length, *lines, "", ""]
    return "\r\n".join(head).encode() + body


def chunks(*pieces):
    return b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in (*pieces, b""))


def handshake(target="/echo", *lines, **changes):
    """A keyword changes the header of that name; `None` leaves it out."""
    start = {name: changes.pop(name) for name in ("method", "version", "body") if name in changes}
    fields = {
        "upgrade": "websocket",
        "connection": "Upgrade",
        "sec_websocket_key": "dGhlIHNhbXBsZSBub25jZQ==",
        "sec_websocket_version": "13",
    } | changes
    given = [f"{name.replace('_', '-')}: {value}" for name, value in fields.items() if value is not None]
    return request(target, *given, *lines, **start)


def frame(opcode, payload=b"", *, fin=True, rsv=0, length=None, mask=b"\x12\x34\x56\x78"):
    """A client's frame. `rsv=4` marks it as compressed; `length` declares another than the payload's."""
    size = len(payload) if length is None else length
    short, width = (size, 0) if size < 126 else (126, 2) if size < 65536 else (127, 8)
    header = bytes([fin << 7 | rsv << 4 | opcode, 0x80 | short]) + (size.to_bytes(width) if width else b"")
    key = (mask * (len(payload) // 4 + 1))[: len(payload)]
    return header + mask + (int.from_bytes(payload) ^ int.from_bytes(key)).to_bytes(len(payload))


def message(data):
    return frame(TEXT, data.encode()) if isinstance(data, str) else frame(BINARY, data)


def close_frame(code, reason=b""):
    return frame(CLOSE, code.to_bytes(2) + reason)


def deflated(data, compressor=None):
    compressor = compressor or zlib.compressobj(wbits=-9)
    return (compressor.compress(data) + compressor.flush(zlib.Z_SYNC_FLUSH))[:-4]


class Reply(NamedTuple):
    status: int
    headers: dict
    body: bytes
    complete: bool

    @property
    def detail(self):
        return json.loads(self.body)["detail"]


class Peer(EmbeddedChannel):
    def __init__(self, app, hooks=None, **settings):
        def build(pipeline):
            chosen = Settings(access_log=False, **settings)
            self.runner = Runner(pipeline.channel.loop, chosen.queue_timeout, chosen.max_connections)
            self.pipelines = PipelineFactory(app, chosen, self.runner, hooks or Hooks())
            self.pipelines.build(pipeline)

        self._unread = b""
        self._pieces = []
        super().__init__(build)

    def send(self, data, delivery="whole"):
        self.write_inbound(*DELIVERIES[delivery](data))

    @property
    def hung_up(self):
        return self.closing

    def reply(self, method="GET"):
        """The next response, or `None` if nothing has been sent."""
        data = self._unread + self.read_outbound()
        if not data:
            return None
        client = h11.Connection(h11.CLIENT)
        client.send(h11.Request(method=method, target="/", headers=[("host", "a"), ("upgrade", "websocket")]))
        client.send(h11.EndOfMessage())
        client.receive_data(data)
        head, body = client.next_event(), b""
        headers = {name.decode(): value.decode() for name, value in head.headers}
        if self.closing and "transfer-encoding" not in headers and "content-length" not in headers:
            client.receive_data(b"")
        event = h11.EndOfMessage()
        while head.status_code >= 200 and isinstance(event := client.next_event(), h11.Data):
            body += event.data
        self._unread = client.trailing_data[0]
        return Reply(head.status_code, headers, body, isinstance(event, h11.EndOfMessage))

    def replies(self):
        return list(iter(self.reply, None))

    def ask(self, data, delivery="whole"):
        self.send(data, delivery)
        return self.reply(data.partition(b" ")[0] if data.startswith(b"HEAD ") else "GET")

    def upgrade(self, data, delivery="whole"):
        """Send a handshake that is to be accepted."""
        self.send(data, delivery)
        return self.switch()

    def switch(self):
        self.accepted = reply = self.reply()
        assert reply.status == 101, reply
        return self.speak_websocket(reply.headers)

    def speak_websocket(self, headers):
        extensions = []
        if terms := headers.get("sec-websocket-extensions"):
            extensions.append(PerMessageDeflate())
            extensions[0].finalize(terms)
        self._websocket = wsproto.Connection(wsproto.ConnectionType.CLIENT, extensions, self._unread)
        return self

    def received(self):
        """The WebSocket messages and control frames since the last call."""
        if data := self.read_outbound():
            self._websocket.receive_data(data)
        found = []
        for event in self._websocket.events():
            if isinstance(event, events.Message):
                self._pieces.append(event.data)
                if event.message_finished:
                    found.append(("" if isinstance(event.data, str) else b"").join(self._pieces))
                    self._pieces.clear()
            elif isinstance(event, events.CloseConnection):
                assert self._websocket.state.name == "REMOTE_CLOSING", f"Unreadable frames: {event.reason}"
                found.append(Close(int(event.code), event.reason))
            else:
                found.append((Ping if isinstance(event, events.Ping) else Pong)(bytes(event.payload)))
        return found

    def go_away(self, restart=False):
        """What a worker does as it leaves."""
        self.pipelines.end_keep_alive()
        self.runner.draining = True
        self.loop.call_soon(self.pipeline.head.fire_user_event, GoAway(restart))
        self.run_pending()

    def turns_taken(self, data):
        """Send `data` in one go, and count the turns that other connections get until it has been used."""
        turns = 0

        def count():
            nonlocal turns
            turns += 1
            if turns < 3 or not (self.reading or self.closing):
                self.loop.call_soon(count)

        self.loop.call_soon(count)
        self.send(data)
        return turns

    def leftovers(self):
        """What is still held, by name. Empty once the connection has been cleared away."""
        held = {
            "descriptor": self.socket.fileno() >= 0,
            "timers": self.pending_timers,
            "tasks": asyncio.all_tasks(self.loop) | self.runner.tasks,
        }
        return {name: value for name, value in held.items() if value}
