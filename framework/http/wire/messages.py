"""What travels between the `codec` and `handler` stages, in either version of HTTP.

Inbound: a `RequestHead`, then, if it has a body, any number of `BodyChunk`s and `END_OF_BODY`.
Outbound: a `Response`, then, if it is streamed, any number of `BodyChunk`s and `END_OF_BODY`.
"""

import re
from dataclasses import dataclass
from typing import Final

from framework.channel.stream import FileRegion
from framework.http.errors import HTTPException
from framework.http.head import Head, check_host
from framework.http.mappings import Fields

CHUNKED: Final = -1

_ABSOLUTE_TARGET = re.compile(r"https?://([^/?]+)(.*)", re.IGNORECASE)
# The headers that decide where a request ends, and what becomes of its connection.
CONNECTION_HEADERS = frozenset(
    {b"host", b"connection", b"content-length", b"transfer-encoding", b"expect", b"upgrade"}
)


@dataclass(slots=True)
class BodyChunk:
    data: bytes | FileRegion  # a `FileRegion` only in a response, if no stage such as TLS alters the bytes


class EndOfBody:
    __slots__ = ()


END_OF_BODY: Final = EndOfBody()


class RequestHead(Head):
    """A parsed head, checked against the rules that go beyond syntax (RFC 9112 sections 3, 6 and 9).

    A codec may pass the validated header lines as `header_text`, to be split only if a handler reads them.
    `fields` then needs to hold only the `CONNECTION_HEADERS`.

    HTTP/2's codec has its heads checked as version 1.1, and sets `version` afterwards.
    """

    __slots__ = ("keep_alive", "expects_continue")

    def __init__(
        self, method: str, target: str, version: str, fields: Fields, header_text: bytes = b""
    ) -> None:
        self.method = method
        self.target = target
        self.version = version
        self._fields, self._header_text = fields, header_text
        self.length = 0  # of the body, or CHUNKED
        self.keep_alive = modern = version == "1.1"
        self.expects_continue = self.offers_websocket = False
        if not modern and version != "1.0":
            raise HTTPException(505, "This server speaks HTTP/1.1 and HTTP/1.0.")
        host = options = None
        for name, value in fields:
            if name == b"host":
                if host is not None:
                    raise HTTPException(400, "The request has two Host headers.")
                host = value
            elif name == b"connection":
                options = value if options is None else options + b"," + value
            elif name in CONNECTION_HEADERS:
                self._read_framing(name, value)
        if options is not None and not (modern and options == b"keep-alive"):
            tokens = _tokens(options)
            self.keep_alive = (modern or b"keep-alive" in tokens) and b"close" not in tokens
        if host is None and modern:
            raise HTTPException(400, "An HTTP/1.1 request needs a Host header.")
        self.host = check_host(host or b"")
        if target[0] != "/" or method == "CONNECT":
            self._read_unusual_target()

    def _read_framing(self, name: bytes, value: bytes) -> None:
        value = value.lower()
        if name == b"upgrade":
            self.offers_websocket |= b"websocket" in _tokens(value)
        elif name == b"expect":
            if value not in (b"100-continue", b""):
                raise HTTPException(417, "The only expectation this server meets is 100-continue.")
            self.expects_continue = bool(value) and self.version == "1.1"
        elif name == b"content-length":
            if len(value) > 20:  # this is h11's limit, but llhttp takes any number of leading zeros
                raise HTTPException(400, "The Content-Length has too many digits.")
            self.length = int(value)  # the parser has checked that it is one plain number
        elif value != b"chunked" or self.length == CHUNKED:
            raise HTTPException(501, "The only Transfer-Encoding this server reads is chunked.")
        elif "content-length" in self.headers or self.version == "1.0":
            raise HTTPException(400, "Transfer-Encoding cannot be used with Content-Length or HTTP/1.0.")
        else:
            self.length = CHUNKED

    def _read_unusual_target(self) -> None:
        if self.method == "CONNECT":
            raise HTTPException(501, "This server is not a proxy and does not support CONNECT.")
        if absolute := _ABSOLUTE_TARGET.fullmatch(self.target):
            self.host = check_host(absolute[1].encode())
            self.target = "/" + absolute[2].removeprefix("/")
        elif (self.method, self.target) != ("OPTIONS", "*"):
            raise HTTPException(400, "The request target must start with a slash.")


def _tokens(value: bytes) -> list[bytes]:
    return [token.strip() for token in value.lower().split(b",")]
