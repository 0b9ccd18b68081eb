"""The stages of one stream. Its `codec` produces and accepts the same messages as HTTP/1's does.

A stream can therefore use the same `handler` stage, as a channel that only ever has one request, and the
rules for bodies, disconnects and drains are written once. A user's stage works on both versions too.
"""

from collections.abc import Callable, Mapping
from typing import Any

from framework.channel import ChannelEvent, ChannelHandler, ChannelHandlerContext, ChannelPipeline
from framework.http.errors import HTTPException
from framework.http.http2.fields import request_head, response_fields, wrong_length
from framework.http.http2.stream import Http2Stream
from framework.http.mappings import Fields
from framework.http.responses import BODILESS, Response, SwitchingProtocols
from framework.http.wire.handler import HttpHandler, PipelineExchange
from framework.http.wire.messages import END_OF_BODY, BodyChunk, RequestHead
from framework.http.wire.writer import BodyWriter

_UNPARSED = RequestHead("GET", "/", "1.0", [])  # stands in for a malformed head, while it is refused


class StreamCodec(ChannelHandler):
    """Reads and writes only the bodies as bytes. Heads are passed to and from the stream as fields."""

    __slots__ = ("_stream", "_fields", "_max_head_size", "_request", "_received", "_writer")

    def __init__(self, stream: Http2Stream, fields: Fields, max_head_size: int) -> None:
        self._stream = stream
        self._fields: Fields | None = fields  # until they have been passed on
        self._max_head_size = max_head_size
        self._request = _UNPARSED
        self._received = 0
        self._writer: BodyWriter | None = None

    def channel_active(self, ctx: ChannelHandlerContext) -> None:
        ctx.fire_channel_active()
        self._begin(ctx)

    def channel_read(self, ctx: ChannelHandlerContext, message: bytes) -> None:
        if self._request.length:
            self._received += len(message)
            ctx.fire_channel_read(BodyChunk(message))

    def user_event(self, ctx: ChannelHandlerContext, event: object) -> None:
        if event is not ChannelEvent.INPUT_SHUTDOWN:
            ctx.fire_user_event(event)
            if event is ChannelEvent.READING_RESUMED:
                self._begin(ctx)
        elif self._received < self._request.length:  # h2 misses this when trailers end the stream
            self._stream.malformed = True
            raise wrong_length()
        elif self._request.length:
            ctx.fire_channel_read(END_OF_BODY)

    def write(self, ctx: ChannelHandlerContext, message: Any) -> None:
        request, stream = self._request, self._stream
        if isinstance(message, Response):
            stream.send_head(response_fields(request, message))
            if message.status_code < 200:
                stream.whole = message.status_code == 101  # a WebSocket's own Close frame says how it ended
                return
            if message.streamed:
                self._writer = BodyWriter(ctx, request, message)
                return
            if request.method != "HEAD" and message.status_code not in BODILESS:
                ctx.write(message.body)
        elif self._writer and isinstance(message, BodyChunk):
            self._writer.write(message.data)
            return
        elif self._writer and message is END_OF_BODY:
            self._writer.end()
        else:
            ctx.write(message)
            return
        stream.whole = not stream.malformed  # a reset follows that response (RFC 9113 section 8.1.1)
        ctx.close()

    def _begin(self, ctx: ChannelHandlerContext) -> None:
        if self._fields is not None and ctx.channel.reading:
            fields, self._fields = self._fields, None
            try:
                self._request = request_head(fields, self._stream.has_body, self._max_head_size)
            except HTTPException as error:
                self._stream.malformed = error.status_code == 400
                raise
            if self._request.offers_websocket:
                ctx.pause_reading()  # early frames wait in the stream for this stage's successor
            ctx.fire_channel_read(self._request)


class Http2Exchange(PipelineExchange):
    __slots__ = ()

    channel: Http2Stream

    def check_upgrade(self) -> None:
        if not self.channel.has_body:
            raise HTTPException(400, "A WebSocket's CONNECT must leave its stream open.")

    def acceptance(self, headers: Mapping[str, str], switch: Callable[[ChannelPipeline], None]) -> Response:
        return SwitchingProtocols(headers, switch)


class StreamHandler(HttpHandler):
    __slots__ = ()

    exchange_class = Http2Exchange
