"""What the WebSockets of one worker loop share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from framework.http.limits import Limits
from framework.http.service import HttpService
from framework.websocket.codecs.codec import WebSocketCodec
from framework.websocket.codecs.deflate import Deflate
from framework.websocket.codecs.wsproto_codec import WsprotoCodec


@dataclass(kw_only=True, slots=True)
class WebSocketService(HttpService):
    limits: Limits = field(default_factory=Limits)
    frame_codec: Callable[[int, Deflate | None], WebSocketCodec] = WsprotoCodec
    allow_loopback_origins: bool = False
