"""The `gateway` stage of a socket's pipeline: which of a client's requests runs when, and how it all ends.

    NEW --hello--> OPEN --leave--> FINISHING --no ordered request runs--> LEFT --all answered--> CLOSED

A goodbye or a lost connection leads from any state to CLOSED.

- Ordered requests run one at a time. A concurrent request waits only for the hello and the subscriptions
  that came before it, since those decide what it is allowed to do.
- Nothing starts after `leave`. Once no ordered request is running, the client is told which concurrent ones
  still are. It can then send all the others to another server, and none is doubled or reordered.
- If that has to wait for an ordered request, the client is first sent `Moving`. It then opens its next
  connection at once, so that its events go on meanwhile.
"""

import asyncio
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

import msgspec

from framework.channel import ChannelHandler, ChannelHandlerContext
from framework.gateway import wire
from framework.http.config import GoAway
from framework.http.errors import HTTPException
from framework.runner import Work
from framework.websocket.connection import WebSocketConnection
from framework.websocket.messages import POLICY_VIOLATION, RESTARTING, TRY_AGAIN_LATER

HELLO_TIMEOUT = 10.0
_WAITING_LIMIT = 1024**2  # while more characters than this wait to start, the socket is not read
_HEARTBEAT = 1.0
_LARGE = 64 * 1024  # characters
_PONG = wire.encode(wire.Pong())


class Operation(Work):
    """What a client's request asks for. Once started, it ends by calling `GatewayProtocol.answer`.

    A `concurrent` one may run beside the socket's others. The rest are *ordered*: they run one at a time, in
    the order of the requests. The client can go on with a `resumable` one on another connection, so `leave`
    need not wait for that.
    """

    __slots__ = ("id", "waiting_size")

    concurrent = resumable = False

    # The protocol sets these.
    id: int
    waiting_size: int  # the characters in its request until it starts, and then 0

    def start(self) -> None:
        self.runner.submit(self)

    def allow(self, count: int) -> None:
        """A stream may send this many more items."""

    def cancel(self) -> None:
        """Stop a stream. Any other operation runs on, as it may be half way through a change."""


class _State(Enum):
    NEW = auto()
    OPEN = auto()
    FINISHING = auto()
    LEFT = auto()
    CLOSED = auto()


class GatewayProtocol(ChannelHandler):
    """`prepare` makes a request's operation, or refuses it with an `HTTPException`."""

    __slots__ = (
        "connection", "_ctx", "_prepare", "_max_open", "_state", "_last_id", "_open", "_waiting",
        "_waiting_size", "_current", "_prerequisite", "_heartbeat", "_hello_timer", "_hello_id",
        "_blocked", "request_count", "goodbye_reason",
    )  # fmt: skip

    def __init__(
        self,
        connection: WebSocketConnection,
        prepare: Callable[[wire.ClientRequest], Operation],
        max_open: int,
    ) -> None:
        self.connection = connection
        self._prepare: Callable[[wire.ClientRequest], Operation] | None = prepare  # until it is closed
        self._max_open = max_open
        self.goodbye_reason = ""
        self._state = _State.NEW
        self._last_id = self._hello_id = self._waiting_size = self.request_count = 0
        self._open: dict[int, Operation] = {}  # not yet answered
        self._waiting: list[Operation] = []  # ordered requests that have not started
        self._current: Operation | None = None  # the ordered request that is running
        self._prerequisite = 0  # the id of the latest hello or subscribe
        self._blocked: dict[int, list[Operation]] = {}  # concurrent requests, by the id that they wait for
        self._heartbeat: asyncio.TimerHandle | None = None  # while the socket is not read
        self._hello_timer: asyncio.TimerHandle | None = None

    # For operations

    def send(self, text: str) -> None:
        if self._state is not _State.CLOSED:
            # A browser sees nothing of a message until all of it has come. So a large one is preceded by a
            # pong that gives its size, and the client waits longer before it takes the link for dead.
            if len(text) > _LARGE:
                self.connection.ctx.write(wire.encode(wire.Pong(len(text))))
            self.connection.ctx.write(text)

    def answer(self, id: int, text: str) -> None:
        if id in self._open:
            self.send(text)
            self.finish(id)

    def finish(self, id: int) -> None:
        """That request has had its answer, and those that wait for it may start."""
        if self._open.pop(id, None) is self._current:
            self._current = None
        if self._blocked:
            for operation in self._blocked.pop(id, ()):
                self._start(operation)
        if self._waiting or self._heartbeat or self._state is not _State.OPEN:
            self._advance()

    def leave(self) -> None:
        """Send the client on to a new connection, with nothing lost."""
        if self._state in (_State.NEW, _State.OPEN):
            self._state = _State.FINISHING
            self._forget_waiting()
            for operation in self.running():
                if operation.resumable:
                    operation.cancel()
            if self._current:
                self.send(wire.encode(wire.Moving()))
            self._advance()

    def goodbye(self, error: HTTPException) -> None:
        """Close, and tell the client why."""
        self.send(wire.encode(wire.Goodbye(error.status_code, error.detail, wire.traceback_of(error))))
        self.goodbye_reason = f"{error.status_code} {error.detail}"
        code = TRY_AGAIN_LATER if error.status_code >= 500 else POLICY_VIOLATION
        self.connection.send_close(code, str(error.detail))

    @property
    def is_leaving(self) -> bool:
        return self._state in (_State.FINISHING, _State.LEFT)

    def running(self) -> list[Operation]:
        return [operation for operation in self._open.values() if not operation.waiting_size]

    # For the pipeline

    def handler_added(self, ctx: ChannelHandlerContext) -> None:
        self._ctx = ctx
        late = HTTPException(408, f"The hello did not come within {HELLO_TIMEOUT:g} seconds.")
        self._hello_timer = ctx.loop.call_later(HELLO_TIMEOUT, self.goodbye, late)
        self.connection.on_close.append(self._closed)
        while self.connection.inbox:  # what came with the handshake
            self.channel_read(ctx, self.connection.take())

    def channel_read(self, ctx: ChannelHandlerContext, message: Any) -> None:
        if type(message) is str:
            if self._state is not _State.CLOSED:
                self._receive(message)
                if self._waiting_size > _WAITING_LIMIT:
                    self._update_reading()
        elif isinstance(message, bytes):
            self.goodbye(HTTPException(400, "The gateway takes text messages, and this one is binary."))
        else:
            ctx.fire_channel_read(message)

    def channel_writability_changed(self, ctx: ChannelHandlerContext) -> None:
        self._advance()
        ctx.fire_channel_writability_changed()

    def user_event(self, ctx: ChannelHandlerContext, event: object) -> None:
        if isinstance(event, GoAway):
            self.leave()
        else:
            ctx.fire_user_event(event)

    def _receive(self, text: str) -> None:
        try:
            message = wire.decode(text)
        except (msgspec.DecodeError, RecursionError) as error:
            self._refuse_invalid(
                wire.id_of(text), HTTPException(400, f"The message is invalid: {error!s:.200}")
            )
            return
        if isinstance(message, wire.ClientRequest):
            if self._accept_id(message.id):
                try:
                    self._admit(message, len(text))
                except HTTPException as error:
                    self.send(wire.encode(wire.Error.of(message.id, error)))
        elif isinstance(message, wire.Ping):
            self.send(_PONG)
        elif not (operation := self._open.get(message.id)):
            pass  # its stream ended while this credit or cancel was on its way
        elif isinstance(message, wire.Credit):
            operation.allow(message.count)
        else:
            operation.cancel()

    def _refuse_invalid(self, id: int | None, error: HTTPException) -> None:
        if id is None or id <= self._last_id or self._state is _State.NEW:
            self.goodbye(error)
        elif self._accept_id(id):
            self.send(wire.encode(wire.Error.of(id, error)))

    def _accept_id(self, id: int) -> bool:
        """Whether to act on this request. A reused id ends the connection, as answers would be ambiguous."""
        if id <= self._last_id:
            self.goodbye(HTTPException(400, f"Ids must grow, and {id} came after {self._last_id}."))
        self._last_id = id
        return self._state in (_State.NEW, _State.OPEN)

    def _admit(self, message: wire.ClientRequest, size: int) -> None:
        is_hello = type(message) is wire.Hello
        if is_hello != (self._state is _State.NEW):
            raise HTTPException(400 if is_hello else 401, "A connection begins with one hello.")
        # The hello stays in `_open` after its answer, until the user's missed messages have been sent. The
        # client cannot see that, so the hello does not count against the limit.
        if len(self._open) - (self._hello_id in self._open) >= self._max_open:
            raise HTTPException(429, f"A socket may have {self._max_open} unanswered requests at once.")
        if is_hello:
            self._state, self._hello_id = _State.OPEN, message.id
            self._stop_hello_timer()
        assert self._prepare
        self.request_count += 1
        operation = self._open[message.id] = self._prepare(message)
        operation.id, operation.waiting_size = message.id, size
        self._waiting_size += size
        if operation.concurrent:
            if self._prerequisite in self._open:
                self._blocked.setdefault(self._prerequisite, []).append(operation)
            else:
                self._start(operation)
            return
        if is_hello or type(message) is wire.Subscribe:
            self._prerequisite = message.id
        if self._current or self._waiting or not self.connection.channel.writable:
            self._waiting.append(operation)
        else:
            self._current = operation
            self._start(operation)

    def _start(self, operation: Operation) -> None:
        self._waiting_size -= operation.waiting_size
        operation.waiting_size = 0
        operation.start()

    def _advance(self) -> None:
        if self._current is None:
            if self._waiting and self.connection.channel.writable:
                self._current = self._waiting.pop(0)
                self._start(self._current)
            elif self._state is _State.FINISHING:
                self._state = _State.LEFT
                self.send(wire.encode(wire.Leaving(list(self._open))))
        if self._state is _State.LEFT and not self._open:
            self.connection.send_close(RESTARTING, "reconnect")
        self._update_reading()

    def _update_reading(self) -> None:
        """Stop reading from a client that does not read its answers, or is far ahead of its handlers."""
        behind = self._waiting_size > _WAITING_LIMIT or not self.connection.channel.writable
        pause = behind and self._state is not _State.CLOSED
        if pause and not self._heartbeat:
            self._ctx.pause_reading()
            self._heartbeat = self._ctx.loop.call_later(_HEARTBEAT, self._send_heartbeat)
        elif self._heartbeat and not pause:
            self._heartbeat.cancel()
            self._heartbeat = None
            self._ctx.resume_reading()

    def _send_heartbeat(self) -> None:
        """The client's pings are not being read, and it must not take the silence for a dead link."""
        self._heartbeat = self._ctx.loop.call_later(_HEARTBEAT, self._send_heartbeat)
        if self.connection.channel.writable:
            self.send(_PONG)

    def _forget_waiting(self) -> None:
        self._open = {operation.id: operation for operation in self.running()}
        self._waiting.clear()
        self._blocked.clear()
        self._waiting_size = 0

    def _stop_hello_timer(self) -> None:
        if self._hello_timer:
            self._hello_timer.cancel()
            self._hello_timer = None

    def _closed(self, _: WebSocketConnection) -> None:
        self._state = _State.CLOSED
        self._stop_hello_timer()
        self._forget_waiting()
        self._update_reading()
        for operation in self.running():
            operation.cancel()
        # These all refer back to this object, and a cycle would wait for the garbage collector.
        self._open.clear()
        self._prepare = self._current = None
