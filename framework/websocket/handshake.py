"""Checking a WebSocket handshake, and the reply that accepts it (RFC 6455 section 4.2)."""

import base64
import hashlib
import logging
import re
from collections.abc import Iterable
from typing import cast

from framework.http.errors import HTTPException
from framework.http.request import Request
from framework.websocket.service import WebSocketService

logger = logging.getLogger("framework.websocket")

_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_KEY = re.compile(r"[A-Za-z0-9+/]{22}==")  # 16 bytes
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_ORIGIN = re.compile(r"[a-z][-+.a-z0-9]*://[^/\s*]+|null|\*")
_LOOPBACK = re.compile(r"https?://(?:(?:[-\w]+\.)*localhost|127(?:\.\d+){3}|\[::1\])(?::\d+)?")


def check_handshake(request: Request) -> None:
    head, headers = request.head, request.headers
    if head.method != "GET" or head.version != "1.1" or head.length:
        raise HTTPException(400, "A WebSocket handshake is an HTTP/1.1 GET request with no body.")
    if not headers.has_token("connection", "upgrade"):
        raise HTTPException(400, "A WebSocket handshake needs 'Connection: Upgrade'. Does a proxy drop it?")
    if headers.getlist("sec-websocket-version") != ["13"]:
        raise HTTPException(426, "This server speaks WebSocket version 13.", {"sec-websocket-version": "13"})
    if not _KEY.fullmatch(",".join(headers.getlist("sec-websocket-key"))):
        raise HTTPException(400, "Sec-WebSocket-Key must be sent once, as 16 bytes in base64.")
    request.app.origins.check(request, cast(WebSocketService, request.service).allow_loopback_origins)


def accepting_headers(request: Request) -> dict[str, str]:
    digest = hashlib.sha1(request.headers["sec-websocket-key"].encode() + _GUID, usedforsecurity=False)
    return {"upgrade": "websocket", "sec-websocket-accept": base64.b64encode(digest.digest()).decode()}


def _normalise(origin: str) -> str:
    origin = origin.lower().removesuffix("/")
    return origin.removesuffix(_DEFAULT_PORTS.get(origin.partition(":")[0], ""))


class OriginPolicy:
    """Browsers let any page open a WebSocket with the user's cookies, so the server has to say no."""

    def __init__(self, allowed: Iterable[str] = ()) -> None:
        self._allowed = {
            _normalise(origin) for origin in ([allowed] if isinstance(allowed, str) else allowed)
        }
        for origin in self._allowed:
            if not _ORIGIN.fullmatch(origin):
                raise ValueError(f"{origin!r} is not an origin. Write it like 'https://example.com', or '*'.")
            if not origin.isascii():
                raise ValueError(f"Browsers send {origin!r} in Punycode. Write it that way, with 'xn--'.")

    def allows(self, origin: str) -> bool:
        return "*" in self._allowed or _normalise(origin) in self._allowed

    def check(self, request: Request, allow_loopback: bool) -> None:
        for origin in request.headers.getlist("origin"):
            # A proxy may have ended TLS, so our own scheme is taken to be the origin's.
            own = _normalise(origin) == _normalise(f"{origin.partition(':')[0]}://{request.url.netloc}")
            if not (own or self.allows(origin) or (allow_loopback and _LOOPBACK.fullmatch(origin))):
                logger.warning(
                    "Refused a WebSocket from origin %.100r. To allow it, use App(allow_origins=[...]).",
                    origin,
                )
                raise HTTPException(403, "WebSockets from this origin are not allowed.")
