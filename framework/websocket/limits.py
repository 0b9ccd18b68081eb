"""What a WebSocket peer may send, and how it is kept alive. Each field is also a setting of the server."""

from dataclasses import dataclass
from typing import Annotated

from framework.http.limits import HttpLimits


@dataclass(frozen=True, kw_only=True)
class WebSocketLimits(HttpLimits):
    ws_max_size: Annotated[int, "Most bytes in a WebSocket message, after inflation."] = 1024**2
    ws_max_backlog: Annotated[int, "Most bytes of room messages queued for one socket."] = 4 * 1024**2
    ws_compression: Annotated[bool, "Compress WebSocket messages for clients that offer it."] = True
    ping_interval: Annotated[float, "Seconds of silence before a WebSocket is pinged; 0 for never."] = 20.0
    ping_timeout: Annotated[float, "Seconds that a pinged WebSocket has to send anything; 0 for ever."] = 20.0
