"""The standard HTTP codec: request heads are parsed by h11."""

from typing import Any

import h11

from framework.http.errors import HTTPException
from framework.http.http1.codec import HttpCodec, check_line_endings
from framework.http.wire.messages import RequestHead

_CONTROLS = bytes({*range(0x20), 0x7F} - {ord("\t")})


class H11Codec(HttpCodec):
    __slots__ = ()

    def parse_head(self, head: bytes) -> RequestHead:
        _check_characters(head)
        # h11 reads a second request only after it has written the first response, so each gets a new parser.
        parser = h11.Connection(h11.SERVER)
        parser.receive_data(head)
        try:
            request: Any = parser.next_event()  # a whole head gives a `Request`, or raises
        except h11.RemoteProtocolError as error:
            cause = str(error).partition(": bytearray")[0][:80]  # h11 quotes the input in full
            raise HTTPException(error.error_status_hint, f"Malformed request: {cause}.") from None
        fields = [(name.lower(), value) for name, value in request.headers.raw_items()]
        return RequestHead(
            request.method.decode(), request.target.decode(), request.http_version.decode(), fields
        )


def _check_characters(head: bytes) -> None:
    """Refuse control characters and folded headers.

    h11 lets most of them through, and takes quadratic time to refuse a CR after a run of spaces.
    """
    text = head.replace(b"\r\n", b"")
    if len(text.translate(None, _CONTROLS)) < len(text):
        check_line_endings(head)
        raise HTTPException(400, "The request head holds a control character.")
    if b"\n " in head or b"\n\t" in head:
        raise HTTPException(400, "A header may not be folded over several lines.")
