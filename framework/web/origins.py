"""Which sites' pages may open a WebSocket, or read a response across origins."""

import logging
import re
from collections.abc import Iterable

from framework.http.errors import HTTPException
from framework.http.request import Request
from framework.web.route import as_tuple

logger = logging.getLogger("framework.websocket")

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_ORIGIN = re.compile(r"[a-z][-+.a-z0-9]*://[^/\s*]+|null|\*")
_LOOPBACK = re.compile(r"https?://(?:(?:[-\w]+\.)*localhost|127(?:\.\d+){3}|\[::1\])(?::\d+)?")


def _normalise(origin: str) -> str:
    origin = origin.lower().removesuffix("/")
    return origin.removesuffix(_DEFAULT_PORTS.get(origin.partition(":")[0], ""))


class OriginPolicy:
    """The origins that are allowed besides the app's own.

    Browsers let any page open a WebSocket with the user's cookies, so the server must check its Origin.
    """

    def __init__(self, allowed: Iterable[str] = ()) -> None:
        self._allowed = set(map(_normalise, as_tuple(allowed)))
        for origin in self._allowed:
            if not _ORIGIN.fullmatch(origin):
                raise ValueError(f"{origin!r} is not an origin. Write it like 'https://example.com', or '*'.")
            if not origin.isascii():
                raise ValueError(f"Browsers send {origin!r} in Punycode. Write it that way, with 'xn--'.")

    def allows(self, origin: str) -> bool:
        return "*" in self._allowed or _normalise(origin) in self._allowed

    def check(self, request: Request) -> None:
        allow_loopback = request.exchange.config.allow_loopback_origins
        for origin in request.headers.getlist("origin"):
            # A proxy may have ended TLS, so our own scheme is taken to be the origin's.
            own = _normalise(origin) == _normalise(f"{origin.partition(':')[0]}://{request.url.netloc}")
            if not (own or self.allows(origin) or (allow_loopback and _LOOPBACK.fullmatch(origin))):
                logger.warning(
                    "Refused a WebSocket from origin %.100r. To allow it, use App(allow_origins=[...]).",
                    origin,
                )
                raise HTTPException(403, "WebSockets from this origin are not allowed.")
