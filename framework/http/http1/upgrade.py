"""The parts of a WebSocket handshake that are particular to HTTP/1.1 (RFC 6455 section 4.2)."""

import base64
import hashlib
import re

from framework.http.errors import HTTPException
from framework.http.head import Head

_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_KEY = re.compile(r"[A-Za-z0-9+/]{22}==")  # 16 bytes


def check_upgrade(head: Head) -> None:
    if head.method != "GET" or head.version != "1.1" or head.length:
        raise HTTPException(400, "A WebSocket handshake is an HTTP/1.1 GET request with no body.")
    if not head.headers.has_token("connection", "upgrade"):
        raise HTTPException(400, "A WebSocket handshake needs 'Connection: Upgrade'. Does a proxy drop it?")
    if not _KEY.fullmatch(",".join(head.headers.getlist("sec-websocket-key"))):
        raise HTTPException(400, "Sec-WebSocket-Key must be sent once, as 16 bytes in base64.")


def accepting_headers(head: Head) -> dict[str, str]:
    digest = hashlib.sha1(head.headers["sec-websocket-key"].encode() + _GUID, usedforsecurity=False)
    return {"upgrade": "websocket", "sec-websocket-accept": base64.b64encode(digest.digest()).decode()}
