"""The `streams` stage of an HTTP/2 connection: it gives frames to h2, and each stream a child channel.

A graceful shutdown takes the connection from OPEN through three more states:

1. WARNED. We send a GOAWAY with the highest possible stream id, which tells the client to open no more
   streams but refuses none. We also send a PING.
2. DRAINING, once the PING is answered or 1 s has passed. A second GOAWAY names the last stream that we
   accepted, and later streams are refused.
3. CLOSED, once every accepted stream has ended.

The answer to the PING comes after every request that the client sent before it heard the warning, so none
is refused (RFC 9113 section 6.8). A `Violation` or a lost connection leads from any state to CLOSED.
GOAWAY frames bypass h2 in both directions, since after one it would send nothing more.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial
from typing import Any

from h2 import events
from h2.errors import ErrorCodes
from hyperframe.frame import GoAwayFrame

from framework.channel import ChannelEvent, ChannelHandler, ChannelHandlerContext, ChannelPipeline
from framework.channel.channel import Initializer
from framework.http.config import ConnectionConfig, GoAway
from framework.http.exchange import Exchange
from framework.http.http2.codec import StreamCodec, StreamHandler
from framework.http.http2.frames import DATA, GOAWAY, Violation, limit_exceeded
from framework.http.http2.protocol import Protocol
from framework.http.http2.stream import Http2Stream, Sender
from framework.http.mappings import Fields
from framework.runner import Work

logger = logging.getLogger("framework.http")

Serve = Callable[[Exchange], Work | None]

# A client may reset `MAX_RESETS` unanswered streams in a burst, and that allowance refills at
# `RESETS_PER_SECOND`. A stream that we refuse counts as a reset too.
MAX_RESETS = 1000
RESETS_PER_SECOND = 100
MAX_UNREAD_ANSWERS = 1000  # to PING, SETTINGS and the like, while the client takes nothing

_ANY_STREAM = 2**31 - 1
_LEAVING = b"leaving."
_WARNING_TIME = 1.0  # some clients read nothing, and so answer no PING, until their next request
# This is the `idle` stage of a stream's pipeline, and it does nothing. If the stream becomes a WebSocket, the
# timer for its pings takes that stage's place.
_NO_TIMER = ChannelHandler()


class _State(Enum):
    OPEN = auto()
    WARNED = auto()
    DRAINING = auto()
    CLOSED = auto()


class Http2Connection(ChannelHandler):
    __slots__ = (
        "_config", "_serve", "_hooks", "_ctx", "_h2", "_sender", "_state", "_streams",
        "_last_stream", "_go_away", "_timer", "_knows_limit", "_resets_left", "_last_reset",
        "_unread_answers",
    )  # fmt: skip

    def __init__(self, config: ConnectionConfig, serve: Serve, hooks: Sequence[Initializer]) -> None:
        self._config, self._serve, self._hooks = config, serve, hooks
        self._h2 = Protocol(config.limits)
        self._state = _State.OPEN
        self._streams: dict[int, Http2Stream] = {}
        self._last_stream = 0  # the id of the last stream that was given to the application
        self._go_away: GoAway | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._knows_limit = False  # whether the client has acknowledged our SETTINGS
        self._resets_left, self._last_reset = float(MAX_RESETS), 0.0
        self._unread_answers = 0

    def handler_added(self, ctx: ChannelHandlerContext) -> None:
        self._ctx = ctx
        self._sender = Sender(ctx, self._h2, self._stream_closed)
        self._sender.write()

    def handler_removed(self, ctx: ChannelHandlerContext) -> None:
        self._end()

    def channel_read(self, ctx: ChannelHandlerContext, message: bytes) -> None:
        if message[3] == GOAWAY:
            self._stop_accepting()
            return
        for event in self._h2.receive_frame(message):
            if self._state is not _State.CLOSED:
                self._handle(event)
        if message[3] == DATA:
            self._h2.reopen_connection_window()
        self._sender.schedule()
        # `write` passes on what h2 has queued, such as the answer to a PING, and says if there was anything.
        if not ctx.channel.writable and self._sender.write():
            self._unread_answers += 1
            if self._unread_answers > MAX_UNREAD_ANSWERS:
                raise limit_exceeded(f"The answers to {MAX_UNREAD_ANSWERS} frames have gone unread.")

    def channel_writability_changed(self, ctx: ChannelHandlerContext) -> None:
        if ctx.channel.writable:
            self._unread_answers = 0
            self._sender.schedule()
        ctx.fire_channel_writability_changed()

    def user_event(self, ctx: ChannelHandlerContext, event: object) -> None:
        if event is ChannelEvent.IDLE:
            if not self._streams:
                self._close(ErrorCodes.NO_ERROR)
        elif event is ChannelEvent.INPUT_SHUTDOWN:
            # A client that has stopped sending cannot send WINDOW_UPDATE frames, so we treat it as gone.
            self._close(ErrorCodes.NO_ERROR)
        elif isinstance(event, GoAway):
            self._go_away = event
            # The event closes WebSockets and event streams. Their client must get the GOAWAY first, so that
            # it opens them again on another connection.
            self._warn()
            for stream in list(self._streams.values()):
                stream.pipeline.head.fire_user_event(event)
        else:
            ctx.fire_user_event(event)

    def exception_caught(self, ctx: ChannelHandlerContext, error: Exception) -> None:
        if isinstance(error, Violation):
            logger.debug("Closing %r with %s: %s", ctx.channel, error.code.name, error)
            self._close(error.code, str(error))
        else:
            self._close(ErrorCodes.INTERNAL_ERROR)
            ctx.fire_exception_caught(error)

    def _handle(self, event: Any) -> None:
        kind, stream = type(event), self._streams.get(getattr(event, "stream_id", 0))
        if kind is events.RequestReceived:
            self._open_stream(event.stream_id, event.headers, has_body=event.stream_ended is None)
        elif kind is events.DataReceived and stream:
            stream.receive(event.data, last=event.stream_ended is not None)
        elif kind is events.TrailersReceived and stream:
            # Trailers are dropped, but a pseudo-field in them makes the request malformed (section 8.1).
            if not stream.answered and any(name.startswith(b":") for name, _ in event.headers):
                stream.reset(ErrorCodes.PROTOCOL_ERROR)
                self._count_reset()
            else:
                stream.receive(b"", last=True)
        elif kind is events.WindowUpdated and (stream or not event.stream_id):
            self._sender.window_opened(stream)
        elif kind is events.StreamReset and stream:
            stream.reset(None)
            if not stream.answered:
                self._count_reset()
        elif kind is events.RemoteSettingsChanged:
            self._h2.forget_unused_settings()
            self._sender.window_opened(None)
        elif kind is events.SettingsAcknowledged:
            self._knows_limit = True
        elif kind is events.PingAckReceived and event.ping_data == _LEAVING:
            self._stop_accepting()

    # Streams

    def _open_stream(self, stream_id: int, fields: Fields, has_body: bool) -> None:
        limit = self._config.limits.http2_max_streams
        if len(self._streams) >= limit and self._knows_limit:
            raise Violation(ErrorCodes.PROTOCOL_ERROR, f"More than {limit} streams are open.")
        # The client may not have heard yet of the limit or the drain, so it loses only this stream.
        if len(self._streams) >= limit or self._state is _State.DRAINING:
            self._h2.reset_stream(stream_id, ErrorCodes.REFUSED_STREAM)
            self._count_reset()
            return
        self._last_stream = stream_id
        stream = Http2Stream(stream_id, has_body, self._sender, partial(self._build, stream_id, fields))
        self._streams[stream_id] = stream
        stream.attach(self._ctx.loop)
        if self._go_away:
            stream.pipeline.head.fire_user_event(self._go_away)
        elif not self._config.keep_alive:
            self._warn()

    def _build(self, stream_id: int, fields: Fields, pipeline: ChannelPipeline) -> None:
        stream, config = self._streams[stream_id], self._config
        codec = StreamCodec(stream, fields, config.limits.max_head_size)
        pipeline.fill(idle=_NO_TIMER, codec=codec, handler=StreamHandler(config, self._serve))
        for hook in self._hooks:
            hook(pipeline)

    def _stream_closed(self, stream: Http2Stream) -> None:
        del self._streams[stream.id]
        if self._state is _State.DRAINING and not self._streams:
            self._ctx.loop.call_soon(self._close, ErrorCodes.NO_ERROR)

    def _count_reset(self) -> None:
        """Without this, a client could start handlers at any rate, by resetting each stream that it opens."""
        now = self._ctx.loop.now
        earned, self._last_reset = (now - self._last_reset) * RESETS_PER_SECOND, now
        self._resets_left = min(self._resets_left + earned, MAX_RESETS) - 1
        if self._resets_left < 0:
            raise limit_exceeded("Too many streams were reset or refused.")

    # Leaving

    def _warn(self) -> None:
        if self._state is _State.OPEN:
            self._state = _State.WARNED
            self._send_go_away(_ANY_STREAM, ErrorCodes.NO_ERROR)
            self._h2.ping(_LEAVING)
            self._sender.write()
            self._timer = self._ctx.loop.call_later(_WARNING_TIME, self._stop_accepting)

    def _stop_accepting(self) -> None:
        if not self._streams:
            self._close(ErrorCodes.NO_ERROR)
        elif self._state in (_State.OPEN, _State.WARNED):
            self._state = _State.DRAINING
            self._send_go_away(self._last_stream, ErrorCodes.NO_ERROR)

    def _close(self, code: ErrorCodes, reason: str = "") -> None:
        if self._state is not _State.CLOSED:
            already_told = self._state is _State.DRAINING and code is ErrorCodes.NO_ERROR
            self._end()
            if already_told:
                self._sender.write()
            else:
                self._send_go_away(self._last_stream, code, reason)
            self._ctx.close()

    def _send_go_away(self, last_stream: int, code: ErrorCodes, reason: str = "") -> None:
        self._sender.write(GoAwayFrame(0, last_stream, code, reason.encode()).serialize())

    def _end(self) -> None:
        self._state = _State.CLOSED
        if self._timer:
            self._timer.cancel()
        for stream in list(self._streams.values()):
            stream.reset(None)
