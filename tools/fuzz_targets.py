"""For each parser: what must hold whatever its input, and a few valid inputs to start from."""

import ipaddress
import random
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import parse_qsl

import h11

from framework.channel.proxy_protocol import parse_header
from framework.http.conditions import is_unchanged, wanted_range
from framework.http.cookies import parse_cookies
from framework.http.errors import HTTPException
from framework.http.forwarded import RequestSource, TrustedProxies
from framework.http.mappings import Headers, encode_field
from framework.http.url import URL, Address, parse_query
from framework.rooms.backplane import Cursor
from framework.websocket.codecs.deflate import negotiate
from framework.websocket.messages import CONTINUATION, PING, TEXT
from tests.support.differential import PADDING, PAIRS, REFUSED, cut, read_messages, read_requests
from tests.support.wire import CHROME, chunks, close_frame, deflated, frame, handshake, request

Target = Callable[[bytes], None]
TARGETS: dict[str, tuple[Target, tuple[bytes, ...]]] = {}

DATE = "Wed, 21 Oct 2015 07:28:00 GMT"
NO_MASK = bytes(4)  # so that a change to a byte is a change to the payload


def target(*seeds: bytes) -> Callable[[Target], Target]:
    def register(function: Target) -> Target:
        TARGETS[function.__name__] = function, seeds
        return function

    return register


def headers_of(data: bytes, *names: bytes) -> Headers:
    """Each line of `data` is the value of the next name."""
    return Headers([(name, value) for name, value in zip(names, data.split(b"\n"), strict=False) if value])


@target(
    request("/a?b=é", "connection: keep-alive", "expect: 100-continue", method="POST", body=b"hi")
    + request(),
    request("http://[::1]:80/", "transfer-encoding: chunked") + chunks(b"a", b"bc") + b"\r\n" + handshake(),
    request("/", "transfer-encoding: chunked")
    + b'1;a="b"\r\nc\r\n0\r\nd: e\r\n\r\n'
    + request(version="1.0"),
)
def requests(data: bytes) -> None:
    rng = random.Random(data)
    one, other = (read_requests(pair, cut(rng, data)) for pair in PAIRS)
    assert one == other, (one, other)


@target(chunks(b"a", b"\r\n" * 9), b'1 ;a="b"\r\nc\r\n0\r\nd: e\r\n\r\n')
def chunked(data: bytes) -> None:
    """The cuts make no difference, and a body that h11 reads too is the same body."""
    head = request("/", "transfer-encoding: chunked")
    seen = read_requests(PAIRS[1], [head, data])[:1]
    assert seen == read_requests(PAIRS[1], [head, *cut(random.Random(data), data)])[:1]
    reference, body = h11.Connection(h11.SERVER), b""
    reference.receive_data(head + data)
    reference.next_event()
    with suppress(h11.RemoteProtocolError):
        while isinstance(event := reference.next_event(), h11.Data):
            body += event.data
        if seen and seen != [REFUSED]:
            assert isinstance(event, h11.EndOfMessage) and seen[0][-1] == body


@target(
    frame(TEXT, b"\xc3", fin=False, mask=NO_MASK) + frame(PING) + frame(CONTINUATION, b"\xa9", mask=NO_MASK),
    frame(TEXT, deflated(b"hello" * 9), rsv=4, mask=NO_MASK)
    + frame(TEXT, b"a" * 126)
    + close_frame(1000, b"a"),
)
def frames(data: bytes) -> None:
    rng = random.Random(data)
    for compression in (False, True):
        one, other = (read_messages(pair, [*cut(rng, data), PADDING], compression) for pair in PAIRS)
        assert one == other, (one, other)


@target(
    CHROME.encode(),
    b'a, permessage-deflate; server_max_window_bits="9"; server_no_context_takeover',
)
def deflate_offers(data: bytes) -> None:
    if agreed := negotiate(headers_of(data, b"offers").split("offers")):
        encode_field("terms", agreed.terms)
        assert agreed.inflate(agreed.compress(data[:200]), True, 200) == data[:200]


@target(
    b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n",
    b"PROXY TCP6 2001:db8::1 ::1 1 2\r\n",
    b"\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0c" + bytes(range(12)),
)
def proxy_header(data: bytes) -> None:
    try:
        header = parse_header(data)
    except ValueError:
        return
    if header:
        size, client = header
        assert size <= len(data) and parse_header(data[:size]) == header
        assert parse_header(data[: size - 1]) is None
        assert client is None or (ipaddress.ip_address(client[0]).version and 0 <= client[1] <= 65535)


@target(b'a=1; b="x\\073\\"y"; c; =d; a=2')
def cookies(data: bytes) -> None:
    assert parse_cookies(["first=1", data.decode(errors="replace")])["first"] == "1"


@target(b"a=1&b=%C3%A9+x&c&=d&a=%zz")
def query(data: bytes) -> None:
    text = data.decode("ascii", "ignore")
    assert parse_query(text) == parse_qsl(text, keep_blank_values=True)


@target(b"192.0.2.1:1, [2001:db8::1%a]:2, 10.0.0.1\nhttps\n[::1]:8443")
def forwarded(data: bytes) -> None:
    headers = headers_of(data, b"x-forwarded-for", b"x-forwarded-proto", b"x-forwarded-host")
    source = TrustedProxies("10.0.0.0/8", "x-forwarded-host").resolve(
        RequestSource(Address("10.0.0.2", 1), False, "a"), headers
    )
    host = source.client.host
    assert host == "unknown" or str(ipaddress.ip_address(host)) == host
    assert 0 <= (URL("http", source.host, "/", "", "/").port or 0) <= 65535


@target(b'bytes=1-5\n"a"', b"bytes=-5\n\n" + DATE.encode() + b"\n" + DATE.encode() + b'\n*\nW/"b", "a"')
def ranges(data: bytes) -> None:
    names = b"range", b"if-range", b"if-modified-since", b"if-unmodified-since", b"if-match", b"if-none-match"
    headers = headers_of(data, *names)
    with suppress(HTTPException):
        is_unchanged(headers, '"a"', DATE)
    with suppress(HTTPException):
        part = wanted_range(headers, '"a"', DATE, 100)
        assert part is None or 0 <= part.start < part.stop <= 100


@target(b"1.5f3a9c1e.42")
def cursors(data: bytes) -> None:
    cursor = Cursor.parse(data.decode(errors="replace"))
    assert 0 <= cursor.number < 2**63 and Cursor.parse(str(cursor)) == cursor
