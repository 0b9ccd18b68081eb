"""The `handler` stage of a WebSocket. It does pings and closing, and queues messages for the route handler.

All of this works whatever the route handler is doing, except that reading pauses while the queue is full.

    OPEN --the peer is silent, so we ping--> PINGED --anything arrives--> OPEN
    OPEN or PINGED --we send Close--> CLOSING --the peer's Close, or 5 s--> CLOSED

The peer's Close, a protocol error, an unanswered ping and a lost connection lead from any state to CLOSED.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from framework.channel import ChannelEvent, ChannelHandler, ChannelHandlerContext
from framework.counters import count
from framework.http.config import GoAway
from framework.http.limits import Limits
from framework.websocket.messages import (
    DROPPED,
    GOING_AWAY,
    INTERNAL_ERROR,
    RESTARTING,
    TRY_AGAIN_LATER,
    Broadcast,
    Close,
    Ping,
    Pong,
    ProtocolError,
)

_INBOX_LIMIT = 64 * 1024  # reading pauses above this many unread bytes or characters, and resumes at half
_MESSAGE_OVERHEAD = 64  # added to each message's size, so that empty messages also fill the inbox
_CLOSE_TIMEOUT = 5.0  # seconds that the peer has to answer our Close

OnClose = Callable[["WebSocketConnection"], None]


class _State(Enum):
    OPEN = auto()
    PINGED = auto()
    CLOSING = auto()
    CLOSED = auto()


class WebSocketConnection(ChannelHandler):
    """`inbox` holds the messages that the route handler has not read. `ended` is true once no more can come.

    `outcome` is the first Close frame sent in either direction, or has the code `DROPPED` if the peer has
    gone or fallen silent. Once it is set nothing more is sent, but messages that the peer sent before it
    saw our Close still reach the inbox.
    """

    __slots__ = (
        "ctx", "channel", "inbox", "outcome", "ended", "discarding", "on_close",
        "_state", "_limits", "_inbox_size", "_pushed",
        "_waiters", "_timer", "_last_read_at_ping", "_unanswered_ping",
    )  # fmt: skip

    def __init__(self, limits: Limits) -> None:
        self.inbox: list[str | bytes] = []  # not a deque, which would add a tenth to an idle socket's memory
        self.outcome: Close | None = None
        self.ended = False
        self.discarding = False  # while true, incoming messages are dropped
        self.on_close: list[OnClose] = []  # called when `outcome` is set
        self._state = _State.OPEN
        self._limits = limits
        self._inbox_size = 0
        self._pushed = 0  # while the channel is unwritable, at most this many queued bytes are from `push`
        self._waiters: tuple[asyncio.Future[None], ...] = ()
        self._timer: asyncio.TimerHandle | None = None  # the time limit of PINGED or CLOSING
        self._last_read_at_ping = 0.0
        self._unanswered_ping: Ping | None = None

    # For the route handler

    def take(self) -> str | bytes:
        """Remove and return the oldest message in the inbox."""
        message = self.inbox.pop(0)
        size = self._inbox_size
        self._inbox_size = left = size - len(message) - _MESSAGE_OVERHEAD
        if left <= _INBOX_LIMIT // 2 < size:
            self.ctx.resume_reading()
        return message

    def changed(self) -> asyncio.Future[None]:
        """Completes when a message arrives or the input ends."""
        waiter: asyncio.Future[None] = asyncio.Future(loop=self.ctx.loop)
        if self._waiters:  # drop the futures of waits that were cancelled, as by a timeout
            self._waiters = tuple(each for each in self._waiters if not each.done())
        self._waiters += (waiter,)
        return waiter

    def push(self, message: Broadcast) -> None:
        """Send without waiting, or close the socket if it is more than `ws_max_backlog` bytes behind.

        Above the high-water mark, only pushed bytes count. Other writers, such as `WebSocket.send`, wait for
        the peer themselves, and a large message of theirs does not mean that the peer is too slow.
        """
        if self.outcome:
            return
        if not self.channel.writable and self._is_too_far_behind(len(message.data)):
            count("evictions")
            self.send_close(TRY_AGAIN_LATER, "too far behind")
            return
        try:
            self.ctx.write(message)
        except Exception as error:  # a user's stage failed, which must not stop the rest of a broadcast
            self.channel.pipeline.head.fire_exception_caught(error)
        if not self.channel.writable:
            self._pushed += len(message.data)

    def forget_on_close(self, callback: OnClose) -> None:
        if callback in self.on_close:
            self.on_close.remove(callback)

    def send_close(self, code: int, reason: str = "") -> None:
        """Start the closing handshake, unless it has started."""
        if not self.outcome:
            self.ctx.write(Close(code, reason))
            self._enter_closing_state(_State.CLOSING, Close(code, reason))
            self._timer = self.ctx.loop.call_later(_CLOSE_TIMEOUT, self._hang_up)

    def end_input(self) -> None:
        """Drop any further messages, and wake whoever is waiting for one."""
        self.ended = True
        self.ctx.resume_reading()
        self._wake()

    # For the pipeline

    def handler_added(self, ctx: ChannelHandlerContext) -> None:
        self.ctx = ctx
        self.channel = ctx.channel
        self.channel.linger = True

    def handler_removed(self, ctx: ChannelHandlerContext) -> None:
        self._enter_closing_state(_State.CLOSED, Close(DROPPED))
        self.end_input()

    def channel_read(self, ctx: ChannelHandlerContext, message: Any) -> None:
        kind = type(message)
        if kind is Ping:
            self._unanswered_ping = message
            self._answer_ping()
        elif kind is Close:
            self.channel.linger = False  # nothing may follow a Close
            self.send_close(message.code, message.reason)
            self._hang_up()
        elif kind is Pong:
            pass
        elif self.ended or self.discarding:
            if len(message) > _INBOX_LIMIT:
                self.channel.yield_turn()  # one read can inflate to many large messages; let others run
        else:
            self.inbox.append(message)
            self._inbox_size += len(message) + _MESSAGE_OVERHEAD
            if self._inbox_size > _INBOX_LIMIT:
                ctx.pause_reading()
            self._wake()

    def channel_writability_changed(self, ctx: ChannelHandlerContext) -> None:
        self._pushed = self.channel.high_water_mark  # we do not track who wrote the bytes below the mark
        self._answer_ping()
        ctx.fire_channel_writability_changed()

    def user_event(self, ctx: ChannelHandlerContext, event: object) -> None:
        if event is ChannelEvent.IDLE:
            self._ping()
        elif event is ChannelEvent.INPUT_SHUTDOWN:
            self._hang_up()
        elif isinstance(event, GoAway):
            self.send_close(*((RESTARTING, "restarting") if event.restart else (GOING_AWAY, "shutting down")))
        else:
            ctx.fire_user_event(event)

    def exception_caught(self, ctx: ChannelHandlerContext, error: Exception) -> None:
        if isinstance(error, ProtocolError):
            self.send_close(error.code, str(error))
            self._hang_up()
        else:
            self.send_close(INTERNAL_ERROR)
            ctx.fire_exception_caught(error)

    def _is_too_far_behind(self, size: int) -> bool:
        channel, room = self.channel, self._limits.ws_max_backlog - size
        if min(self._pushed, channel.pending_bytes) > room:
            channel.flush()  # the bytes may be queued only because this turn of the loop has not ended yet
        return not channel.writable and min(self._pushed, channel.pending_bytes) > room

    def _answer_ping(self) -> None:
        # A peer that is not reading gets one pong, for its latest ping (RFC 6455 section 5.5.3).
        if self._unanswered_ping and self.channel.writable and not self.outcome:
            ping, self._unanswered_ping = self._unanswered_ping, None
            self.ctx.write(Pong(ping.payload))

    def _ping(self) -> None:
        channel = self.channel
        awaiting_reply = self._state is _State.PINGED and channel.last_read == self._last_read_at_ping
        if self.outcome or not channel.writable or awaiting_reply:
            return
        self.ctx.write(Ping())
        if self._timer:
            self._timer.cancel()
        if timeout := self._limits.ping_timeout:
            self._state, self._last_read_at_ping = _State.PINGED, channel.last_read
            self._timer = self.ctx.loop.call_later(timeout, self._on_ping_timeout)

    def _on_ping_timeout(self) -> None:
        self._state, self._timer, channel = _State.OPEN, None, self.channel
        # Silence proves nothing while we are not reading, or while the ping may be stuck in our own queue.
        if channel.last_read == self._last_read_at_ping and channel.reading and not channel.pending_bytes:
            self.ctx.write(Close(INTERNAL_ERROR, "ping timeout"))
            self._hang_up("ping timeout")

    def _enter_closing_state(self, state: _State, outcome: Close) -> None:
        self._state = state
        if self._timer:
            self._timer.cancel()
        if not self.outcome:
            self.outcome = outcome
            callbacks, self.on_close = self.on_close, []
            for callback in callbacks:
                callback(self)

    def _hang_up(self, reason: str = "") -> None:
        self._enter_closing_state(_State.CLOSED, Close(DROPPED, reason))
        self.end_input()
        self.ctx.close()

    def _wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._waiters = ()
