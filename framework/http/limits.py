"""What a client may send, and how slowly. Each field is also a setting of the server."""

from dataclasses import dataclass
from typing import Annotated

MAX_HEADERS = 128


@dataclass(frozen=True, kw_only=True)
class Limits:
    max_head_size: Annotated[int, "Most bytes in a request line and its headers."] = 64 * 1024
    max_body_size: Annotated[int, "Most bytes in a request body, unless its route differs."] = 16 * 1024**2
    header_timeout: Annotated[float, "Seconds to send a whole request head, TLS handshake included."] = 10.0
    body_timeout: Annotated[float, "Seconds that a request body may make no progress."] = 30.0
    write_timeout: Annotated[float, "Seconds that a client may take none of what is sent to it."] = 30.0
    keep_alive_timeout: Annotated[float, "Seconds that a connection stays open between requests."] = 75.0
    http2_max_streams: Annotated[int, "Most requests and WebSockets at once on an HTTP/2 connection."] = 100
    ws_max_size: Annotated[int, "Most bytes in a WebSocket message, after inflation."] = 1024**2
    ws_max_backlog: Annotated[int, "Most bytes of room messages queued for one socket."] = 4 * 1024**2
    ws_compression: Annotated[bool, "Compress WebSocket messages for clients that offer it."] = True
    ping_interval: Annotated[float, "Seconds of silence before a WebSocket is pinged; 0 for never."] = 20.0
    ping_timeout: Annotated[float, "Seconds that a pinged WebSocket has to send anything; 0 for ever."] = 20.0
    drain_timeout: Annotated[float, "Seconds that a worker has to finish when it stops or reloads."] = 30.0
