"""Sessions kept in a signed cookie: `1.`, then the JSON, the time and the signature, each in base64."""

import base64
import hashlib
import time
from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from framework.http.request import Request
from framework.http.responses import Response
from framework.typed import encode_json
from framework.web.middleware.layers import vary
from framework.web.route import Endpoint

_VERSION = "1."
_EMPTY = b"{}"
_SHORTEST_SECRET = 16


class SessionMiddleware:
    """Fills `request.session`, a dict that the user can read but not change, and stores it if it changes.

    Of several secrets the first signs, and any is accepted. `secure` by default follows the request's scheme.
    """

    def __init__(
        self,
        secret_key: str | bytes | Sequence[str | bytes],
        *,
        cookie: str = "session",
        max_age: int = 14 * 24 * 3600,
        domain: str | None = None,
        secure: bool | None = None,
        samesite: Literal["lax", "strict", "none"] = "lax",
    ) -> None:
        try:
            import itsdangerous
        except ModuleNotFoundError as error:
            error.add_note("SessionMiddleware needs the 'sessions' extra: pip install itsdangerous")
            raise
        keys = [secret_key] if isinstance(secret_key, str | bytes) else list(secret_key or ())
        if not keys or min(map(len, keys)) < _SHORTEST_SECRET:
            raise ValueError(
                f"A secret_key has at least {_SHORTEST_SECRET} characters. Make one with secrets.token_hex()."
            )
        if max_age <= 0:
            raise ValueError(f"max_age is a positive number of seconds, not {max_age}.")
        self._signer = itsdangerous.TimestampSigner(
            keys[::-1],  # type: ignore[arg-type]
            salt=f"framework.session.{cookie}",
            key_derivation="hmac",
            digest_method=hashlib.sha256,
        )
        self._forged = itsdangerous.BadData
        self._cookie, self._max_age, self._secure = cookie, max_age, secure
        self._attributes: dict[str, Any] = {"domain": domain, "httponly": True, "samesite": samesite}
        Response().set_cookie(cookie, **self._attributes)  # to find mistakes at start-up

    async def __call__(self, request: Request, call_next: Endpoint) -> Response:
        before, age = self._read(request.cookies.get(self._cookie, ""))
        request.session = msgspec.json.decode(before)
        response = await call_next(request)
        vary(response, "cookie")
        after = encode_json(request.session)
        # An unchanged session is seldom written, as that could undo a change made by a parallel request.
        if after != before or age > self._max_age / 2:
            secure = _is_https(request) if self._secure is None else self._secure
            value, max_age = ("", 0) if after == _EMPTY else (self._write(after), self._max_age)
            response.set_cookie(self._cookie, value, max_age=max_age, secure=secure, **self._attributes)
        return response

    def _read(self, cookie: str) -> tuple[bytes, float]:
        """The JSON and its age. A cookie that is forged, expired or of another version is no session."""
        if not cookie.startswith(_VERSION):
            return _EMPTY, 0
        try:
            value, signed = self._signer.unsign(cookie, return_timestamp=True)
        except self._forged:
            return _EMPTY, 0
        # The signer's own `max_age` would also refuse a cookie from a host whose clock is ahead of ours.
        if (age := time.time() - signed.timestamp()) > self._max_age:
            return _EMPTY, 0
        return base64.urlsafe_b64decode(value[len(_VERSION) :] + b"=="), age

    def _write(self, content: bytes) -> str:
        return self._signer.sign(_VERSION.encode() + base64.urlsafe_b64encode(content).rstrip(b"=")).decode()


def _is_https(request: Request) -> bool:
    """Any peer's `X-Forwarded-Proto` counts here, since a false claim only restricts its sender's cookie."""
    return request.url.scheme in ("https", "wss") or request.headers.has_token("x-forwarded-proto", "https")
