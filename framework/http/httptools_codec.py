"""The fast HTTP codec: requests are parsed by llhttp, through httptools."""

from typing import NoReturn

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from framework.http.codec import FEED_SIZE, HttpCodec, check_line_endings
from framework.http.errors import HTTPException
from framework.http.limits import HttpLimits
from framework.http.mappings import Fields
from framework.http.messages import CHUNKED, RequestHead

_BLANK_LINE = b"\r\n\r\n"
_CHUNKED_HEAD = b"POST / HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n"


def _refuse(error: HttpParserError) -> NoReturn:
    raise HTTPException(400, f"Malformed request: {error}.") from None


class _HeadReader:
    """llhttp's callbacks. It is given whole heads, so no value arrives in pieces."""

    __slots__ = ("target", "fields")

    target: bytes
    fields: Fields

    def on_url(self, target: bytes) -> None:
        self.target, self.fields = target, []

    def on_header(self, name: bytes, value: bytes) -> None:
        self.fields.append((name.lower(), value.rstrip(b" \t")))


def _head_parser(reader: _HeadReader) -> HttpRequestParser:
    parser = HttpRequestParser(reader)
    # Which request is the last is for `RequestHead` to say: llhttp would also obey `Proxy-Connection`.
    parser.set_dangerous_leniencies(lenient_keep_alive=True)
    return parser


class _ChunkReader:
    """A parser for one chunked body alone, since httptools skips any body that follows an upgrade offer."""

    def __init__(self) -> None:
        self.pieces: list[bytes] = []
        self.on_body = self.pieces.append
        self.done = False
        self.tail = b""  # the last three bytes fed
        self.parser = HttpRequestParser(self)
        self.parser.feed_data(_CHUNKED_HEAD)

    def on_message_complete(self) -> None:
        self.done = True


class HttptoolsCodec(HttpCodec):
    __slots__ = ("_reader", "_parser", "_chunks")

    def __init__(self, limits: HttpLimits) -> None:
        super().__init__(limits)
        self._reader = _HeadReader()
        self._parser: HttpRequestParser | None = None

    def parse_head(self, head: bytes) -> RequestHead:
        reader = self._reader
        parser = self._parser or _head_parser(reader)
        try:
            parser.feed_data(head)
        except HttpParserUpgrade:
            pass  # whether to upgrade is for the route to say
        except HttpParserError as error:
            check_line_endings(head)
            _refuse(error)
        method, version = parser.get_method().decode(), parser.get_http_version()
        request = RequestHead(method, reader.target.decode(), version, reader.fields)
        # After a head with a body, the parser would wait for that body.
        self._parser = None if request.length else parser
        if request.length == CHUNKED:
            self._chunks = _ChunkReader()
        return request

    def parse_chunked(self, buffer: bytearray) -> bytes | None:
        if not buffer:
            return None
        # httptools does not tell where a body ended. Any body ends in a blank line, so stop at each of those.
        chunks = self._chunks
        window = chunks.tail + buffer[:FEED_SIZE]
        if (end := window.find(_BLANK_LINE)) >= 0:
            window = window[: end + len(_BLANK_LINE)]
        try:
            chunks.parser.feed_data(window[len(chunks.tail) :])
        except HttpParserError as error:
            _refuse(error)
        del buffer[: len(window) - len(chunks.tail)]
        chunks.tail = window[-3:]
        data = b"".join(chunks.pieces)
        chunks.pieces.clear()
        if chunks.done:
            self.end_chunked()
        return data
