"""The standard HTTP codec: requests are parsed by h11."""

from typing import cast

import h11

from framework.http.codec import FEED_SIZE, HttpCodec, check_line_endings
from framework.http.errors import HTTPException
from framework.http.messages import RequestHead

_CONTROLS = bytes({*range(0x20), 0x7F} - {*b"\t\r\n"})


class H11Codec(HttpCodec):
    __slots__ = ("_parser", "_fed")

    _fed: bytes  # the last piece of a chunked body that the parser was given, after the end of the one before

    def parse_head(self, head: bytes) -> RequestHead:
        check_line_endings(head)
        if b"\n " in head or b"\n\t" in head:
            raise HTTPException(400, "A header may not be folded over several lines.")
        if len(head.translate(None, _CONTROLS)) < len(head):
            raise HTTPException(400, "The request head holds a control character.")
        self._fed = b""
        # h11 goes on to a second request only after writing the first response, so each has its own parser.
        self._parser = h11.Connection(h11.SERVER, self._limits.max_head_size)
        self._parser.receive_data(head)
        request = cast(h11.Request, self._next_event())
        fields = [(name.lower(), value) for name, value in request.headers.raw_items()]
        return RequestHead(
            request.method.decode(), request.target.decode(), request.http_version.decode(), fields
        )

    def parse_chunked(self, buffer: bytearray) -> bytes | None:
        event = self._next_event()
        if isinstance(event, h11.Data):
            return bytes(event.data)
        if isinstance(event, h11.EndOfMessage):
            rest = self._parser.trailing_data[0]
            if not self._fed.removesuffix(rest).endswith(b"\r\n\r\n"):
                raise HTTPException(400, "A chunked body must end with CRLF, not a bare LF.")
            buffer[:0] = rest
            self.end_chunked()
        elif buffer:
            piece = bytes(buffer[:FEED_SIZE])
            del buffer[:FEED_SIZE]
            self._parser.receive_data(piece)
            self._fed = self._fed[-3:] + piece
        else:
            return None
        return b""

    def _next_event(self) -> object:
        try:
            return self._parser.next_event()
        except h11.RemoteProtocolError as error:
            cause = str(error).partition(": bytearray")[0][:80]  # h11 quotes the input in full
            raise HTTPException(error.error_status_hint, f"Malformed request: {cause}.") from None
