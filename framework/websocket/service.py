"""What the WebSockets of one worker loop share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from framework.http.service import HttpService
from framework.websocket.codec import WebSocketCodec
from framework.websocket.deflate import Deflate
from framework.websocket.limits import WebSocketLimits
from framework.websocket.wsproto_codec import WsprotoCodec


@dataclass(kw_only=True, slots=True)
class WebSocketService(HttpService):
    limits: WebSocketLimits = field(default_factory=WebSocketLimits)
    frame_codec: Callable[[int, Deflate | None], WebSocketCodec] = WsprotoCodec
    allow_loopback_origins: bool = False
