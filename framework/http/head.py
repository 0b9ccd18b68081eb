"""A request's head: its method, target and headers, in any version of HTTP."""

import re
import sys
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from framework.http.errors import HTTPException
from framework.http.mappings import Fields, Headers
from framework.redaction import redact_target

_NO_FIELDS: Fields = []
_HOST = re.compile(rb"(?:\[[0-9A-Fa-f:.]{2,45}\]|[-\w.~%!$&'()*+,;=]{0,255})(?::\d{0,5})?")


class Head:
    """`target` is the path and query as they were sent, and `fields` holds the header fields as bytes.

    `length` is the size of the body. It is negative if there is a body whose size is not known in advance.
    """

    __slots__ = (
        "method",
        "target",
        "version",
        "host",
        "length",
        "offers_websocket",
        "_fields",
        "_header_text",
    )

    def __init__(
        self, method: str, target: str, version: str, host: str, fields: Fields, length: int = 0
    ) -> None:
        self.method, self.target, self.version, self.host = method, target, version, host
        self.length = length
        self.offers_websocket = False
        self._fields = fields
        self._header_text = b""  # header lines that are not split into `_fields` until those are needed

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.summary}>"

    @property
    def summary(self) -> str:
        """The method and target for a log, such as `GET /users?token=REDACTED`. It is always one line."""
        return f"{self.method} {redact_target(self.target)}"

    @property
    def fields(self) -> Fields:
        if self._header_text:
            fields = []
            for line in self._header_text[1:-4].splitlines():
                name, _, value = line.partition(b":")
                fields.append((name.lower(), value.strip()))
            self._fields, self._header_text = fields, b""
        return self._fields

    @property
    def headers(self) -> Headers:
        return Headers(self.fields)

    def has_plain_field(self, name: bytes, value: bytes) -> bool:
        """A fast check that does not split the header lines. It may miss a field with unusual spacing."""
        if self._header_text:
            return b"\n%b: %b\r" % (name, value) in self._header_text.lower()
        return (name, value) in self._fields

    def compact(self) -> None:
        """Store the fields as text, in a quarter of the memory. A WebSocket keeps its head for hours."""
        self._header_text = b"\n%b\r\n\r\n" % b"\r\n".join(map(b":".join, self.fields))
        self._fields, self.method = _NO_FIELDS, sys.intern(self.method)


@lru_cache(maxsize=256)
def check_host(host: bytes) -> str:
    """The host and port in lower case. Raises a 400 for anything else, since URLs are built from this."""
    if _HOST.fullmatch(host):
        with suppress(ValueError):
            _ = urlsplit(b"//" + host).port  # checks the port's range, and an IPv6 address
            return host.decode().lower()
    raise HTTPException(400, "The Host header is not a host name or address with an optional port.")
