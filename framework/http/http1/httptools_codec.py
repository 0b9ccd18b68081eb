"""The fast HTTP codec: ordinary request heads are checked by llhttp, through httptools.

Any head that is not plainly valid goes to h11, so both codecs serve the same requests and give the same
refusals.

A callback for each header would cost more than all the rest, and most headers are never read. So once
llhttp has passed a head, we pick out the few fields that the connection's rules depend on, and the others
stay text until a handler asks for them.
"""

import re

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from framework.http.config import ConnectionConfig
from framework.http.errors import HTTPException
from framework.http.http1.h11_codec import H11Codec
from framework.http.wire.messages import CONNECTION_HEADERS, RequestHead

_MAX_DUMMY_BODY = 16 * 1024
_VERSIONS = {"HTTP/1.1": "1.1", "HTTP/1.0": "1.0"}
_find_connection_headers = re.compile(
    rb"\n(%b):[ \t]*+([^\r]*(?<![ \t])|)" % b"|".join(sorted(CONNECTION_HEADERS))
).findall


def _head_parser() -> HttpRequestParser:
    parser = HttpRequestParser(None)
    # `RequestHead` decides whether the connection stays open. llhttp would also obey `Proxy-Connection`.
    parser.set_dangerous_leniencies(lenient_keep_alive=True)
    return parser


class HttptoolsCodec(H11Codec):
    __slots__ = ("_parser",)

    def __init__(self, config: ConnectionConfig) -> None:
        super().__init__(config)
        self._parser: HttpRequestParser | None = None

    def parse_head(self, head: bytes) -> RequestHead:
        parser = _head_parser() if self._parser is None else self._parser
        upgrades = False
        try:
            try:
                parser.feed_data(head)
            except HttpParserUpgrade:
                upgrades = True  # the route decides whether to upgrade
            line, _, fields = head.partition(b"\r")
            method, target, protocol = line.decode().split(" ")
            found = _find_connection_headers(fields.lower())
            request = RequestHead(method, target, _VERSIONS[protocol], found, fields)
        except (HttpParserError, HTTPException, KeyError, ValueError):
            self._parser = None
            return super().parse_head(head)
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
