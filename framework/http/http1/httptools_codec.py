"""The fast HTTP codec: request heads are checked by llhttp, through httptools.

A callback for each header would cost more than all the rest, and most headers are never read. So once
llhttp has passed a head, we pick out the few fields that the connection's rules depend on, and the others
stay text until a handler asks for them.
"""

import re

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from framework.http.errors import HTTPException
from framework.http.http1.codec import HttpCodec, check_line_endings
from framework.http.service import Service
from framework.http.wire.messages import CONNECTION_HEADERS, RequestHead

_MAX_DUMMY_BODY = 16 * 1024
_find_connection_headers = re.compile(
    rb"\n(%b):[ \t]*+([^\r]*(?<![ \t])|)" % b"|".join(sorted(CONNECTION_HEADERS))
).findall


def _head_parser() -> HttpRequestParser:
    parser = HttpRequestParser(None)
    # `RequestHead` decides whether the connection stays open. llhttp would also obey `Proxy-Connection`.
    parser.set_dangerous_leniencies(lenient_keep_alive=True)
    return parser


class HttptoolsCodec(HttpCodec):
    __slots__ = ("_parser",)

    def __init__(self, service: Service) -> None:
        super().__init__(service)
        self._parser: HttpRequestParser | None = None

    def parse_head(self, head: bytes) -> RequestHead:
        parser = _head_parser() if self._parser is None else self._parser
        upgrades = False
        try:
            parser.feed_data(head)
        except HttpParserUpgrade:
            upgrades = True  # the route decides whether to upgrade
        except HttpParserError as error:
            check_line_endings(head)
            raise HTTPException(400, f"Malformed request: {error}.") from None
        line, _, fields = head.partition(b"\r")
        try:
            method, target, protocol = line.decode().split(" ")
        except ValueError:
            raise HTTPException(400, "Malformed request: illegal request line.") from None
        version = "1.1" if protocol == "HTTP/1.1" else protocol.removeprefix("HTTP/")
        request = RequestHead(method, target, version, _find_connection_headers(fields.lower()), fields)
        # After a head that announces a body, llhttp waits for that body, which we read ourselves. Feeding it
        # a small dummy body is cheaper than making a new parser for the next request.
        if not request.length:
            self._parser = parser
        elif 0 < request.length <= _MAX_DUMMY_BODY and not upgrades:
            parser.feed_data(bytes(request.length))
            self._parser = parser
        else:
            self._parser = None
        return request
