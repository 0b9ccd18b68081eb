"""The standard HTTP codec: requests are parsed by h11."""

from typing import cast

import h11

from framework.http.codec import HttpCodec, check_line_endings
from framework.http.errors import HTTPException
from framework.http.messages import RequestHead

_FEED_SIZE = 4096


class H11Codec(HttpCodec):
    __slots__ = ("_parser",)

    def parse_head(self, head: bytes) -> RequestHead:
        check_line_endings(head)
        if b"\n " in head or b"\n\t" in head:
            raise HTTPException(400, "A header may not be folded over several lines.")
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
            buffer[:0] = self._parser.trailing_data[0]
            self.end_chunked()
        elif buffer:
            self._parser.receive_data(bytes(buffer[:_FEED_SIZE]))
            del buffer[:_FEED_SIZE]
        else:
            return None
        return b""

    def _next_event(self) -> object:
        try:
            return self._parser.next_event()
        except h11.RemoteProtocolError as error:
            cause = str(error).partition(": bytearray")[0][:80]  # h11 quotes the input in full
            raise HTTPException(error.error_status_hint, f"Malformed request: {cause}.") from None
