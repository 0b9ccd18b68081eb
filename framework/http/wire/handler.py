"""The `handler` stage, which makes an `Exchange` of each request on an HTTP/1 connection or HTTP/2 stream.

    FRESH --a head--> SERVING --the response is over--> IDLE --a head--> SERVING ...
                         |                               ^
                         +--> SKIPPING --the body ends---+   if the response is over before the body is

The codec lets one request through at a time. After a 101 this stage is replaced.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, ClassVar

from framework.channel import ChannelEvent, ChannelHandler, ChannelHandlerContext, IdleHandler
from framework.channel.stream import FileRegion
from framework.http.config import ConnectionConfig, GoAway
from framework.http.errors import ClientDisconnect, HTTPException
from framework.http.exchange import OVER, PENDING, STREAMING, Exchange
from framework.http.responses import Response, StreamingResponse, SwitchingProtocols, error_response
from framework.http.wire.body import RequestBody
from framework.http.wire.messages import END_OF_BODY, BodyChunk, RequestHead
from framework.runner import Work

# How long a connection must be quiet before a worker that is leaving closes it. A request may be on its
# way, and would be lost; one that arrives in time is answered with `Connection: close`.
_QUIET_BEFORE_RESTART = 1.0
_QUIET_BEFORE_SHUTDOWN = 0.1
# A FIN looks the same from a client that has left and one that has only finished sending. Writing tells
# them apart, so a response that has nothing to write for this long after a FIN is taken to be unwanted.
_QUIET_AFTER_FIN = 0.5


class _State(Enum):
    FRESH = auto()
    SERVING = auto()
    SKIPPING = auto()
    IDLE = auto()


_FRESH, _SERVING, _SKIPPING, _IDLE = _State


class HttpHandler(ChannelHandler):
    __slots__ = ("config", "ctx", "input_ended", "go_away", "_serve", "_exchange", "_work", "_body")

    exchange_class: ClassVar[type[PipelineExchange]]  # each version of HTTP has its own

    def __init__(self, config: ConnectionConfig, serve: Callable[[Exchange], Work | None]) -> None:
        self.config = config
        self.input_ended = False
        self.go_away: GoAway | None = None
        self._serve = serve
        self._exchange: PipelineExchange | None = None  # the latest request
        self._work: Work | None = None  # the work that answers it
        self._body: RequestBody | None = None  # its body, until that has all arrived

    def handler_added(self, ctx: ChannelHandlerContext) -> None:
        self.ctx = ctx

    def handler_removed(self, ctx: ChannelHandlerContext) -> None:
        self._exchange = self._work = None

    def channel_read(self, ctx: ChannelHandlerContext, message: Any) -> None:
        if type(message) is RequestHead:
            if message.length:
                self._body = RequestBody(ctx, message, self.config.limits.body_timeout)
            self._exchange = exchange = self.exchange_class(message, self._body, ctx.channel, self.config)
            exchange.connection = self
            if self._body is not None:
                exchange.when_over(self._body.drop)
            self._work = None
            ctx.loop.defer((self._start, exchange))
        elif self._body and type(message) is BodyChunk and not isinstance(message.data, FileRegion):
            self._body.feed(message.data)
        elif self._body and message is END_OF_BODY:
            self._body.end()
            self._body = None
        else:
            ctx.fire_channel_read(message)

    def exception_caught(self, ctx: ChannelHandlerContext, error: Exception) -> None:
        if not isinstance(error, HTTPException):
            ctx.fire_exception_caught(error)
        elif self._state in (_FRESH, _IDLE):
            response = error_response(error)
            response.headers["connection"] = "close"
            ctx.write(response)
        elif self._state is _SERVING and self._body:
            self._body.fail(error)
        else:
            ctx.close()  # the request has its response, and must not get a second

    def user_event(self, ctx: ChannelHandlerContext, event: object) -> None:
        exchange = self._exchange if self._state is _SERVING else None
        if event is ChannelEvent.IDLE:
            if not exchange:
                ctx.channel.linger = False
                ctx.close()
            elif exchange.stage is STREAMING and self.input_ended and not ctx.channel.pending_bytes:
                ctx.close()
        elif event is ChannelEvent.INPUT_SHUTDOWN:
            self._end_input()
            if not exchange:
                ctx.close()
            elif exchange.stage is STREAMING:
                self._set_idle_timeout(_QUIET_AFTER_FIN)
            else:
                exchange.check_client()
        elif isinstance(event, GoAway):
            self.go_away = event
            if not event.restart:
                self._set_idle_timeout(_QUIET_BEFORE_SHUTDOWN)
            elif self._state is not _FRESH:  # clients retry only on a reused connection
                self._set_idle_timeout(_QUIET_BEFORE_RESTART)
            if exchange:
                exchange.check_client()
        else:
            ctx.fire_user_event(event)

    def channel_inactive(self, ctx: ChannelHandlerContext) -> None:
        self._end_input()
        if self._exchange:
            self._exchange.check_client()
        ctx.fire_channel_inactive()

    def switch(self, response: Response) -> None:
        if isinstance(response, SwitchingProtocols):
            response.switch(pipeline := self.ctx.pipeline)
            if self.go_away:
                pipeline.head.fire_user_event(self.go_away)

    @property
    def _state(self) -> _State:
        if self._exchange is None:
            return _FRESH
        if self._exchange.stage is not OVER:
            return _SERVING
        return _SKIPPING if self._body else _IDLE

    def _start(self, exchange: Exchange) -> None:
        try:
            self._work = self._serve(exchange)
        except Exception as error:
            self.ctx.fire_exception_caught(error)
        if self.input_ended:  # it ended while this call was deferred, when there was no work to tell
            self._end_input()

    def _end_input(self) -> None:
        if self._work and self._exchange and self._exchange.stage is PENDING:
            self._work.runner.abandon(self._work)
        self.input_ended = True
        if self._body:
            self._body.fail(ClientDisconnect())

    def _set_idle_timeout(self, seconds: float) -> None:
        if "idle" in self.ctx.pipeline:
            self.ctx.pipeline.replace("idle", IdleHandler(seconds))


class PipelineExchange(Exchange):
    """Writes its response to the `codec` stage. A subclass says how a WebSocket is accepted."""

    __slots__ = ("connection", "_cut_on_drain")

    body: RequestBody | None
    connection: HttpHandler
    _cut_on_drain: bool  # whether this is an event stream that a drain may cut; set when it starts to stream

    @property
    def input_ended(self) -> bool:
        return self.stage is not OVER and self.connection.input_ended  # a WebSocket has no `connection`

    def flush(self) -> None:
        self.channel.flush()

    async def wait_writable(self) -> None:
        if self.stage is STREAMING:
            await self.channel.wait_writable()
            self.check_client()

    def check_client(self) -> None:
        """Cut the response if the client has left, or if it is an event stream and the worker is leaving."""
        if self.stage is STREAMING:
            if self.channel.closing or (self._cut_on_drain and self.connection.go_away):
                self.abort()
        elif self.stage is PENDING and self.watched:
            if self.channel.closing:
                self.refuse(ClientDisconnect())
            elif self.connection.input_ended:
                self.channel.loop.call_later(_QUIET_AFTER_FIN, self._close_if_unanswered)

    def _close_if_unanswered(self) -> None:
        if self.stage is PENDING:
            self.channel.close()

    def _send(self, response: Response) -> None:
        if response.streamed:
            cut = isinstance(response, StreamingResponse) and response.cut_on_drain
            self._cut_on_drain = cut and self.head.method == "GET"  # a browser repeats only a GET
            if self.head.version == "1.0":  # it has no chunks, so only a reset shows that a body was cut
                self.channel.reset_on_close(True)
            if self.body is not None:  # the stream may yet read it, so send any 100 Continue now
                self.body.invite()
        if not self.channel.closing:
            self.connection.ctx.write_on_loop(response)
            if response.status_code == 101:
                self.connection.switch(response)
                del self.connection  # a WebSocket keeps its exchange for hours

    def _send_piece(self, piece: bytes | FileRegion) -> None:
        self.connection.ctx.write(BodyChunk(piece))

    def _send_end(self) -> None:
        if not self.channel.closing:
            if self.head.version == "1.0":
                self.channel.reset_on_close(False)
            self.connection.ctx.write(END_OF_BODY)

    def _cut_short(self) -> None:
        if self.stage is PENDING:
            self.channel.abort()
        else:
            self.connection.ctx.close()  # the client sees that the body has no end
