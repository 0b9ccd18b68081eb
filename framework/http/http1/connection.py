"""The `handler` stage of an HTTP/1 connection, with its WebSocket handshake (RFC 6455 section 4.2)."""

import base64
import hashlib
import re
from collections.abc import Callable, Mapping

from framework.channel import ChannelPipeline
from framework.http.errors import HTTPException
from framework.http.responses import Response, SwitchingProtocols
from framework.http.wire.handler import HttpHandler, PipelineExchange

_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_KEY = re.compile(r"[A-Za-z0-9+/]{22}==")  # 16 bytes


class Http1Exchange(PipelineExchange):
    __slots__ = ()

    @property
    def zero_copy(self) -> bool:
        return self.channel.pipeline.writes_unaltered("codec")

    def check_upgrade(self) -> None:
        head = self.head
        if head.method != "GET" or head.version != "1.1" or head.length:
            raise HTTPException(400, "A WebSocket handshake is an HTTP/1.1 GET request with no body.")
        if not head.headers.has_token("connection", "upgrade"):
            raise HTTPException(400, "A WebSocket needs 'Connection: Upgrade'. Does a proxy drop it?")
        if not _KEY.fullmatch(",".join(head.headers.getlist("sec-websocket-key"))):
            raise HTTPException(400, "Sec-WebSocket-Key must be sent once, as 16 bytes in base64.")

    def acceptance(self, headers: Mapping[str, str], switch: Callable[[ChannelPipeline], None]) -> Response:
        digest = hashlib.sha1(self.head.headers["sec-websocket-key"].encode() + _GUID, usedforsecurity=False)
        accept = base64.b64encode(digest.digest()).decode()
        return SwitchingProtocols({"upgrade": "websocket", "sec-websocket-accept": accept, **headers}, switch)


class HttpConnection(HttpHandler):
    __slots__ = ()

    exchange_class = Http1Exchange
