"""Converting between HTTP/2's lists of fields and our heads and responses (RFC 9113 section 8, RFC 8441)."""

import re
import time
from email.utils import formatdate
from functools import lru_cache
from math import floor
from urllib.parse import quote_from_bytes

from framework.http.errors import HTTPException
from framework.http.limits import MAX_HEADERS
from framework.http.mappings import Fields, encode_field
from framework.http.responses import BODILESS, Response, content_type
from framework.http.wire.messages import CHUNKED, RequestHead
from framework.http.wire.writer import declared_length

_PSEUDO = frozenset({b":method", b":scheme", b":authority", b":path", b":protocol"})
_HOP_BY_HOP = frozenset({b"connection", b"keep-alive", b"proxy-connection", b"transfer-encoding", b"upgrade"})
_NEVER_COPIED = _HOP_BY_HOP | {b"te", b"content-length"}
_METHOD = re.compile(rb"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_NAME = re.compile(rb"[-!#$%&'*+.^_`|~0-9a-z]+")
_CONTROL = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")
_TARGET = re.compile(rb"/[^\x00-\x20\x7f]*|\*")
_ASCII = bytes(range(128))
_LINE_OVERHEAD = len(b": \r\n")  # so that a head has the size that it would have in HTTP/1


def request_head(received: Fields, has_body: bool, max_size: int) -> RequestHead:
    """The head as HTTP/1.1 would have given it, with `host` and one `cookie`. Raises `HTTPException`.

    A WebSocket's extended CONNECT becomes the GET that routes and middleware know.
    """
    pseudo, fields = _split(received, max_size)
    method, target, protocol = (
        pseudo.get(b":method", b""),
        pseudo.get(b":path", b""),
        pseudo.get(b":protocol"),
    )
    if method == b"CONNECT" and (protocol or b"").lower() != b"websocket":
        raise HTTPException(501, "This server is not a proxy, and supports CONNECT only for WebSockets.")
    if protocol is not None and method != b"CONNECT":
        raise HTTPException(400, "Only a CONNECT request may have a :protocol.")
    if not (_METHOD.fullmatch(method) and pseudo.get(b":scheme") and _TARGET.fullmatch(target)):
        raise HTTPException(
            400, "A request needs a :method, a :scheme, and a :path that starts with a slash."
        )
    _add_host(fields, pseudo.get(b":authority"))
    text = target.decode() if target.isascii() else quote_from_bytes(target, _ASCII)
    head = RequestHead("GET" if protocol else method.decode(), text, "1.1", fields)
    head.version = "2"
    if protocol:
        head.offers_websocket, head.length, head.expects_continue = True, 0, False
    elif has_body and "content-length" not in head.headers:
        head.length = CHUNKED
    elif head.length and not has_body:
        raise wrong_length()
    return head


def wrong_length() -> HTTPException:
    return HTTPException(400, "The request body is not as long as its Content-Length says.")


def _split(received: Fields, max_size: int) -> tuple[dict[bytes, bytes], Fields]:
    """Check each field, and separate the pseudo-fields from the rest."""
    pseudo: dict[bytes, bytes] = {}
    fields: Fields = []
    cookies: list[bytes] = []
    size = 0
    for name, value in received:
        size += len(name) + len(value) + _LINE_OVERHEAD
        if name in _PSEUDO:
            if fields or cookies or name in pseudo:
                raise HTTPException(400, f"{name.decode()} must come once, and before the ordinary headers.")
            pseudo[name] = value
        elif not _NAME.fullmatch(name):
            raise HTTPException(400, f"{name[:40].decode('latin-1')!r} is not a header name in lower case.")
        elif _CONTROL.search(value):
            raise HTTPException(400, "The request head holds a control character.")
        elif name == b"cookie":
            cookies.append(value)
        elif name in _HOP_BY_HOP or (name == b"te" and value.lower() != b"trailers"):
            raise HTTPException(400, f"HTTP/2 does not allow this {name.decode()} header.")
        else:
            fields.append((name, value.strip(b" \t")))
    if cookies:
        fields.append((b"cookie", b"; ".join(cookies)))
    if size > max_size:
        if len(pseudo.get(b":path", b"")) > max_size:
            raise HTTPException(414, f"The request's path is longer than {max_size} bytes.")
        raise HTTPException(431, f"The request head is larger than {max_size} bytes.")
    if len(fields) > MAX_HEADERS:
        raise HTTPException(431, f"The request has more than {MAX_HEADERS} headers.")
    return pseudo, fields


def _add_host(fields: Fields, authority: bytes | None) -> None:
    host = dict(fields).get(b"host")
    if host is None:
        if authority is None:
            raise HTTPException(400, "A request needs an :authority or a Host header.")
        fields.insert(0, (b"host", authority))
    elif authority is not None and host.lower() != authority.lower():
        raise HTTPException(400, "The Host header and :authority differ.")


def response_fields(request: RequestHead, response: Response) -> Fields:
    status = code = response.status_code
    if request.offers_websocket and status < 300:
        # A client takes any 2xx answer to a CONNECT as acceptance, so only our 101 may become one.
        code = 200 if status == 101 else 400
    second = floor(time.time())
    if response.own_headers is None:
        fields = [*_opening(code, None if status in BODILESS else response.media_type, second)]
    else:
        headers = response.headers
        fields = [*_opening(code, None, None if "date" in headers else second)]
        fields += [field for field in headers.raw if field[0] not in _NEVER_COPIED]
    if status not in BODILESS and (length := _length(request, response)) is not None:
        fields.append((b"content-length", b"%d" % length))
    return fields


def _length(request: RequestHead, response: Response) -> int | None:
    if response.streamed:
        return declared_length(response)
    return len(response.body) or (request.method == "HEAD" and declared_length(response)) or 0


@lru_cache(maxsize=256)
def _opening(status: int, media_type: str | None, second: int | None) -> Fields:
    """The first fields of a response. Similar responses within one second share them."""
    if not 100 <= status <= 599:
        raise ValueError(f"{status} is not an HTTP status code.")
    fields = [(b":status", b"%d" % status)]
    if second is not None:
        fields.append((b"date", formatdate(second, usegmt=True).encode()))
    if media_type:
        fields.append(encode_field("content-type", content_type(media_type)))
    return fields
