"""The fast HTTP codec: request heads are parsed by llhttp, through httptools."""

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser

from framework.http.codec import HttpCodec, check_line_endings
from framework.http.errors import HTTPException
from framework.http.limits import HttpLimits
from framework.http.mappings import Fields
from framework.http.messages import RequestHead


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


class HttptoolsCodec(HttpCodec):
    __slots__ = ("_reader", "_parser")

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
            raise HTTPException(400, f"Malformed request: {error}.") from None
        method, version = parser.get_method().decode(), parser.get_http_version()
        request = RequestHead(method, reader.target.decode(), version, reader.fields)
        # After a head with a body, the parser would wait for that body.
        self._parser = None if request.length else parser
        return request
