"""A channel, its pipeline and the handlers in it. They all refer to each other, so they share a file.

The *head* of a pipeline is next to the socket, and its *tail* is next to the application. Inbound events
travel from head to tail, and outbound operations (`write`, `flush` and `close`) from tail to head.

A channel's states, and the moves between them:

    NEW --attach--> OPEN --close--> CLOSING --queue sent--> LINGERING --peer done or silent--> CLOSED

`abort` leads from any state to CLOSED. A channel skips LINGERING if its peer has already stopped sending,
or if `linger` is false. `stream.py` explains why it lingers.

A closed channel is in no reference cycle, so it is freed at once and not in a long garbage collection.
"""

from __future__ import annotations

import asyncio
import inspect
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum, auto
from threading import get_ident
from typing import Any, ClassVar

from framework.loop import EventLoop, RejectedExecutionError

logger = logging.getLogger("framework.channel")

Initializer = Callable[["ChannelPipeline"], object]


class ChannelState(Enum):
    NEW = auto()
    OPEN = auto()
    CLOSING = auto()
    LINGERING = auto()
    CLOSED = auto()


class ChannelEvent(Enum):
    """Delivered through `user_event`."""

    INPUT_SHUTDOWN = auto()  # the peer will send no more; if this reaches the tail, the channel closes
    READING_RESUMED = auto()  # every handler that had paused reading has resumed it
    IDLE = auto()  # from `IdleHandler`


class ChannelHandler:
    """One stage of a pipeline. Override the events you care about; the rest skip this handler.

    Methods are synchronous and run on the channel's loop. What an inbound method raises goes to
    `exception_caught`, starting at the same handler. What an outbound method raises goes to its caller.
    """

    __slots__ = ()

    overrides: ClassVar[frozenset[str]] = frozenset()  # the names of the methods that the subclass overrides
    # Set this on a handler whose `write` passes every message on unchanged, as one that counts them does.
    # It is then not treated as an encoder, and a broadcast may bypass it.
    only_counts: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.overrides = frozenset(name for name in _METHODS if getattr(cls, name) is not _METHODS[name])
        for name in cls.overrides:
            if inspect.iscoroutinefunction(getattr(cls, name)):
                raise TypeError(
                    f"{cls.__name__}.{name} must be a plain def. To await, use ctx.loop.create_task() in it."
                )

    def handler_added(self, ctx: ChannelHandlerContext) -> None:
        """The handler is now in the pipeline."""

    def handler_removed(self, ctx: ChannelHandlerContext) -> None:
        """The handler was removed or replaced, or its channel has closed. Cancel timers here."""

    # Inbound: from the socket towards the application

    def channel_active(self, ctx: ChannelHandlerContext) -> None:
        ctx.fire_channel_active()

    def channel_read(self, ctx: ChannelHandlerContext, message: Any) -> None:
        ctx.fire_channel_read(message)

    def channel_writability_changed(self, ctx: ChannelHandlerContext) -> None:
        ctx.fire_channel_writability_changed()

    def user_event(self, ctx: ChannelHandlerContext, event: object) -> None:
        ctx.fire_user_event(event)

    def exception_caught(self, ctx: ChannelHandlerContext, error: Exception) -> None:
        ctx.fire_exception_caught(error)

    def channel_inactive(self, ctx: ChannelHandlerContext) -> None:
        ctx.fire_channel_inactive()

    # Outbound: from the application towards the socket

    def write(self, ctx: ChannelHandlerContext, message: Any) -> None:
        ctx.write(message)

    def flush(self, ctx: ChannelHandlerContext) -> None:
        ctx.flush()

    def close(self, ctx: ChannelHandlerContext) -> None:
        ctx.close()


_METHODS = {name: value for name, value in vars(ChannelHandler).items() if name[0] != "_" and callable(value)}
BYPASS = ChannelHandler()  # stands in for a handler that has left the pipeline


class ChannelHandlerContext:
    """A handler's position in one pipeline, through which it passes events on.

    The `fire_*` methods call the next handler towards the tail. `write`, `flush` and `close` call the next
    towards the head. Any thread may use them: a call from another thread is queued to the channel's loop.
    `read_on_loop` and `write_on_loop` skip that check, for hot paths that are known to run on the loop.
    """

    __slots__ = ("name", "handler", "channel", "loop", "_previous", "_next", "_reader", "_writer")

    _previous: ChannelHandlerContext
    _next: ChannelHandlerContext
    # The next handler that overrides `channel_read`, and the previous one that overrides `write`. These two
    # are the hot path, so their targets are found when the pipeline changes rather than for each message.
    _reader: ChannelHandlerContext
    _writer: ChannelHandlerContext

    def __init__(self, channel: Channel, name: str, handler: ChannelHandler) -> None:
        self.name = name
        self.handler = handler
        self.channel = channel
        self.loop = channel.loop

    @property
    def pipeline(self) -> ChannelPipeline:
        return self.channel.pipeline

    def fire_channel_read(self, message: Any) -> None:
        if get_ident() != self.loop.thread_id:
            self.loop.execute(self.read_on_loop, message)
        else:
            self.read_on_loop(message)

    def read_on_loop(self, message: Any) -> None:
        target = self._reader
        try:
            target.handler.channel_read(target, message)
        except Exception as error:
            target._invoke("exception_caught", error)

    def fire_channel_active(self) -> None:
        self._inbound("channel_active")

    def fire_channel_writability_changed(self) -> None:
        self._inbound("channel_writability_changed")

    def fire_user_event(self, event: object) -> None:
        self._inbound("user_event", event)

    def fire_exception_caught(self, error: Exception) -> None:
        self._inbound("exception_caught", error)

    def fire_channel_inactive(self) -> None:
        self._inbound("channel_inactive")

    def write(self, message: Any) -> None:
        """Queue a message. All that a channel queues in one turn of its loop is sent together."""
        if get_ident() != self.loop.thread_id:
            self.loop.execute(self.write_on_loop, message)
        else:
            self.write_on_loop(message)

    def write_on_loop(self, message: Any) -> None:
        target = self._writer
        target.handler.write(target, message)

    def flush(self) -> None:
        """Send what is queued now, instead of at the end of the turn."""
        self._outbound("flush")

    def close(self) -> None:
        """Send what is queued, then close."""
        self._outbound("close")

    def pause_reading(self) -> None:
        """Stop input until this handler resumes it or is removed. Several handlers may pause at once."""
        self.channel.call(self._pause)

    def resume_reading(self) -> None:
        self.channel.call(self.channel.release_input, self)

    def _pause(self) -> None:
        if self.handler is not BYPASS:
            self.channel.hold_input(self)

    def _inbound(self, event: str, *args: object) -> None:
        if get_ident() != self.loop.thread_id:
            self.loop.execute(self._inbound, event, *args)
            return
        target = self._next
        while event not in target.handler.overrides:
            target = target._next
        target._invoke(event, *args)

    def _outbound(self, operation: str) -> None:
        if get_ident() != self.loop.thread_id:
            self.loop.execute(self._outbound, operation)
            return
        target = self._previous
        while operation not in target.handler.overrides:
            target = target._previous
        getattr(target.handler, operation)(target)

    def _invoke(self, event: str, *args: object) -> None:
        try:
            getattr(self.handler, event)(self, *args)
        except Exception as error:
            if event != "exception_caught":
                self._invoke("exception_caught", error)
            else:
                logger.exception("Handler %r failed on an error; closing %r", self.name, self.channel)
                self.channel.abort()


class _Tail(ChannelHandler):
    """Receives the inbound events that every handler has passed on."""

    def channel_active(self, ctx: ChannelHandlerContext) -> None:
        pass

    def channel_read(self, ctx: ChannelHandlerContext, message: Any) -> None:
        ctx.channel.unhandled(message)

    def channel_writability_changed(self, ctx: ChannelHandlerContext) -> None:
        pass

    def user_event(self, ctx: ChannelHandlerContext, event: object) -> None:
        if event is ChannelEvent.INPUT_SHUTDOWN:
            ctx.close()

    def exception_caught(self, ctx: ChannelHandlerContext, error: Exception) -> None:
        ctx.channel.failed(error)

    def channel_inactive(self, ctx: ChannelHandlerContext) -> None:
        pass


_TAIL = _Tail()


class ChannelPipeline:
    """Named handlers between the socket (the head) and the application (the tail).

    It may be changed at any time, even by a handler in the middle of an event. A change made
    from another thread is queued to the channel's loop.
    """

    __slots__ = ("channel", "head", "tail", "_torn_down")

    def __init__(self, channel: Channel, transport: ChannelHandler) -> None:
        self.channel = channel
        self._torn_down = False
        self.head = head = ChannelHandlerContext(channel, "", transport)
        self.tail = tail = ChannelHandlerContext(channel, "", _TAIL)
        head._next = head._reader = tail
        tail._previous = tail._writer = head

    def __repr__(self) -> str:
        return f"<ChannelPipeline {self.names}>"

    def __contains__(self, name: str) -> bool:
        return self.get(name) is not None

    def __getitem__(self, name: str) -> ChannelHandler:
        return self._find(name).handler

    @property
    def names(self) -> list[str]:
        return [ctx.name for ctx in self._contexts()]

    def get(self, name: str) -> ChannelHandler | None:
        for ctx in self._contexts():
            if ctx.name == name:
                return ctx.handler
        return None

    def writes_unaltered(self, name: str) -> bool:
        """Whether what the named handler writes goes straight to the socket."""
        return self._find(name)._writer is self.head

    def add_first(self, name: str, handler: ChannelHandler) -> None:
        self.channel.call(self._insert_after, self.head, name, handler)

    def add_last(self, name: str, handler: ChannelHandler) -> None:
        self.channel.call(lambda: self._insert_after(self.tail._previous, name, handler))

    def fill(self, **handlers: ChannelHandler) -> None:
        """Give an empty pipeline its first handlers, from its initializer. It is cheaper than adding each."""
        if self.head._next is not self.tail:
            raise ValueError(f"Only an empty pipeline can be filled, and this one has {self.names}.")
        contexts = [self._new_context(name, handler) for name, handler in handlers.items()]
        self._join(self.head, *contexts, self.tail)
        for ctx in contexts:
            if "handler_added" in ctx.handler.overrides:
                ctx._invoke("handler_added")

    def add_before(self, existing: str, name: str, handler: ChannelHandler) -> None:
        self.channel.call(lambda: self._insert_after(self._find(existing)._previous, name, handler))

    def add_after(self, existing: str, name: str, handler: ChannelHandler) -> None:
        self.channel.call(lambda: self._insert_after(self._find(existing), name, handler))

    def replace(self, name: str, handler: ChannelHandler) -> None:
        """Put `handler` in the named slot. What the old handler passes on as it leaves reaches the new."""
        self.channel.call(self._replace, name, handler)

    def remove(self, name: str) -> None:
        self.channel.call(lambda: self._remove(self._find(name)))

    def tear_down(self) -> None:
        """Remove every handler. A later write through one of their contexts is dropped by the closed head."""
        self._torn_down = True
        head, tail, contexts = self.head, self.tail, list(self._contexts())
        head._next = head._reader = tail
        # If the tail led back to the head itself, the two would form a cycle.
        tail._previous = tail._writer = ChannelHandlerContext(self.channel, "", head.handler)
        self.channel.sole_encoder = None
        for ctx in contexts:
            ctx._previous = ctx._writer = head
            ctx._next = ctx._reader = tail
            self._retire(ctx)

    def _contexts(self) -> Iterator[ChannelHandlerContext]:
        ctx = self.head._next
        while ctx is not self.tail:
            yield ctx
            ctx = ctx._next

    def _find(self, name: str) -> ChannelHandlerContext:
        for ctx in self._contexts():
            if ctx.name == name:
                return ctx
        raise KeyError(f"The pipeline has no handler named {name!r}. It has {self.names}.")

    def _new_context(self, name: str, handler: ChannelHandler) -> ChannelHandlerContext:
        if not isinstance(handler, ChannelHandler):
            raise TypeError(f"{name!r} must be an instance of a ChannelHandler subclass, not {handler!r}")
        return ChannelHandlerContext(self.channel, name, handler)

    def _insert_after(self, previous: ChannelHandlerContext, name: str, handler: ChannelHandler) -> None:
        if name in self:
            raise ValueError(f"The pipeline already has a handler named {name!r}. Choose another name.")
        ctx, previous = self._new_context(name, handler), self.head if self._torn_down else previous
        self._join(previous, ctx, previous._next)
        ctx._invoke("handler_added")
        if self._torn_down:  # the channel has closed, but the new handler still needs `handler_removed`
            self.tear_down()

    def _replace(self, name: str, handler: ChannelHandler) -> None:
        old, new = self._find(name), self._new_context(name, handler)
        self._join(old._previous, new, old._next)
        old._next = old._reader = new
        new._invoke("handler_added")
        self._retire(old)

    def _remove(self, ctx: ChannelHandlerContext) -> None:
        self._join(ctx._previous, ctx._next)
        self._retire(ctx)

    def _retire(self, ctx: ChannelHandlerContext) -> None:
        """Detach a removed handler. Its context keeps its links, so an event in progress can continue."""
        handler, ctx.handler = ctx.handler, BYPASS
        self.channel.release_input(ctx)
        try:
            handler.handler_removed(ctx)
        except Exception:
            logger.exception("Handler %r of %r failed as it was removed", ctx.name, self.channel)

    def _join(self, left: ChannelHandlerContext, *rest: ChannelHandlerContext) -> None:
        """Make the contexts neighbours, and recompute every `_reader` and `_writer`."""
        for right in rest:
            left._next, right._previous = right, left
            left = right
        head, tail = self.head, self.tail
        ctx = writer = head
        encoders = []
        while ctx is not tail:
            ctx = ctx._next
            ctx._writer = writer
            if "write" in ctx.handler.overrides:
                writer = ctx
                if not ctx.handler.only_counts:
                    encoders.append(ctx.handler)
        self.channel.sole_encoder = encoders[0] if len(encoders) == 1 else None
        reader = tail
        while ctx is not head:
            ctx = ctx._previous
            ctx._reader = reader
            if "channel_read" in ctx.handler.overrides:
                reader = ctx


class Channel(ABC):
    """A connection and its pipeline. It stays on the event loop that it is first registered with.

    It need not have a socket: a channel with a `parent` is one of several streams on that connection.
    `write`, `flush`, `close` and `abort` may be called from any thread once it is registered.

    `writable` turns false above `high_water_mark` queued bytes and true again at `low_water_mark`.
    A peer that takes nothing for `write_timeout` seconds is dropped, which also bounds `close`.
    Set `linger` to false before closing when the peer is known to have nothing more to send.
    """

    __slots__ = (
        "loop", "_pipeline", "parent", "remote_address", "state", "closing", "closed", "reading", "writable",
        "low_water_mark", "high_water_mark", "write_timeout", "linger", "last_read", "last_write",
        "on_closed", "leave_groups", "sole_encoder", "_initializer", "_paused_by", "_write_waiters",
    )  # fmt: skip

    loop: EventLoop
    _pipeline: ChannelPipeline
    last_read: float
    last_write: float

    def __init__(
        self, initializer: Initializer, remote_address: Any = None, parent: Channel | None = None
    ) -> None:
        self.parent = parent
        self.remote_address = remote_address
        self.state = ChannelState.NEW
        self.closing = self.closed = False  # these follow from `state`, but are faster to test
        self.reading = True  # whether handlers want input now
        self.writable = self.linger = True
        self.low_water_mark, self.high_water_mark = 32 * 1024, 64 * 1024
        self.write_timeout = 30.0
        self.on_closed: Callable[[Any], object] | None = None  # called with the channel, as the last step
        self.leave_groups: tuple[Callable[[Channel], None], ...] = ()  # the `discard` of each group it is in
        self.sole_encoder: ChannelHandler | None = None  # set while exactly one handler transforms writes
        self._initializer = initializer
        self._paused_by: tuple[object, ...] = ()
        self._write_waiters: tuple[asyncio.Future[None], ...] = ()

    @property
    def pipeline(self) -> ChannelPipeline:
        """A closed channel lets go of its pipeline, which refers back to it, and gives an empty one."""
        if self.closed and not hasattr(self, "_pipeline"):
            empty = ChannelPipeline(self, self._transport())
            empty.tear_down()
            return empty
        return self._pipeline

    @property
    def local_address(self) -> Any:
        return self.parent and self.parent.local_address

    @property
    def pending_bytes(self) -> int:
        """How much has been written that has yet to leave the channel."""
        return 0

    def attach(self, loop: EventLoop) -> None:
        """Build the pipeline and start reading. `EventLoop.register` calls this, on `loop`'s thread."""
        self.loop = loop
        if self.closed:
            loop.channels.discard(self)
            return
        if self.parent is None:  # a stream closes with its parent, and does not count as a connection
            loop.channels.add(self)
        self.last_read = self.last_write = loop.now
        self._pipeline = pipeline = ChannelPipeline(self, self._transport())
        self.state = ChannelState.OPEN
        try:
            self._open()
            self._initializer(pipeline)
        except Exception:
            logger.exception("Could not set up %r; closing it", self)
            self.abort()
        else:
            pipeline.head.fire_channel_active()

    def call(self, function: Callable[..., object], *args: Any) -> None:
        """Call `function` on the channel's loop: directly if the caller is on it, and otherwise queued."""
        if get_ident() == self.loop.thread_id:
            function(*args)
        else:
            self.loop.execute(function, *args)

    def write(self, message: Any) -> None:
        if get_ident() == self.loop.thread_id:
            self.pipeline.tail.write(message)
        else:
            self.loop.execute(self.write, message)

    def flush(self) -> None:
        self.call(lambda: self.pipeline.tail.flush())

    def close(self) -> None:
        """Send what is queued, then close."""
        if self.closing or self._sent_to_loop(self.close):
            return
        if self.state is ChannelState.NEW:
            self._abort()
        else:
            self.pipeline.tail.close()

    def abort(self) -> None:
        """Close at once, dropping what is queued."""
        if not self.closed and not self._sent_to_loop(self.abort):
            self._abort()

    def reset_on_close(self, reset: bool) -> None:  # noqa: B027
        """While `reset` is true, a close or a crash resets the connection, so the peer sees an error."""

    async def wait_writable(self) -> None:
        """Wait until the channel is `writable` or closed."""
        if not self.loop.in_event_loop() and not self.closed:
            await asyncio.wrap_future(self.loop.submit(self.wait_writable))
            return
        while not self.writable and not self.closed:
            waiter = self.loop.create_future()
            self._write_waiters = (*(each for each in self._write_waiters if not each.done()), waiter)
            await waiter

    def set_writable(self, writable: bool) -> None:
        self.writable = writable
        if writable:
            self._wake_writers()
        self.pipeline.head.fire_channel_writability_changed()

    def unhandled(self, message: object) -> None:
        """Called with an inbound message that reached the tail."""
        logger.debug("No handler of %r took a %s", self, type(message).__name__)

    def to_bytes(self, message: object) -> bytes:
        """For a handler that takes only bytes. A buffer is copied, and anything else raises `TypeError`."""
        if isinstance(message, bytes | bytearray | memoryview):
            return bytes(message)  # the writer may change its buffer before we send it
        raise TypeError(
            f"A {type(message).__name__} reached the socket, which takes bytes. "
            "Encode it, or add a handler that does."
        )

    def failed(self, error: Exception) -> None:
        """Called with an error that reached the tail."""
        logger.error("Closing %r after an unhandled error", self, exc_info=error)
        self.close()

    def hold_input(self, holder: object) -> None:
        """Pause reading until `release_input` is called with the same `holder`, which can be any object."""
        if holder not in self._paused_by:
            self._paused_by += (holder,)
            self.reading = False

    def release_input(self, holder: object) -> None:
        if holder in self._paused_by:
            self._paused_by = tuple(each for each in self._paused_by if each != holder)
            if not self._paused_by and not self.closing:
                self.loop.call_soon(self._resume)

    def yield_turn(self) -> None:
        """Pause reading until the loop's next turn, so that other channels get to run."""
        self.hold_input(self)
        self.loop.after_turn(lambda: self.release_input(self))

    def _wind_down(self, state: ChannelState) -> None:
        self.state, self.closing, self.closed, self.reading = state, True, state is ChannelState.CLOSED, False

    def _sent_to_loop(self, ending: Callable[[], None]) -> bool:
        """If the caller is on another thread, queue `close` or `abort` to the loop and return true."""
        if not hasattr(self, "loop") or self.loop.in_event_loop():
            return False
        with suppress(RejectedExecutionError):  # a loop that has ended has closed its channels
            self.loop.call_soon_threadsafe(ending)  # unlike `execute`, this ignores the queue's limit
        return True

    def _resume(self) -> None:
        if self._paused_by or self.reading or self.closing:
            return
        # Decoders process what they have buffered before more is read. That may pause reading again.
        self.reading = True
        self.pipeline.head.fire_user_event(ChannelEvent.READING_RESUMED)
        if self.reading:
            self._read_on()

    def _abort(self) -> None:
        if self.closed:
            return
        attached = self.state is not ChannelState.NEW
        self._wind_down(ChannelState.CLOSED)
        self._release(attached)
        if attached:  # `_finish` is deferred, so that no handler is re-entered from its own call to `close`
            self.loop.call_soon(self._finish)
            self._wake_writers()

    def _finish(self) -> None:
        self.loop.channels.discard(self)
        for leave in self.leave_groups:
            leave(self)
        self._pipeline.head.fire_channel_inactive()
        self._pipeline.tear_down()
        del self._pipeline, self._initializer
        if self.on_closed:
            self.on_closed(self)

    def _wake_writers(self) -> None:
        waiters, self._write_waiters = self._write_waiters, ()
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    @abstractmethod
    def _transport(self) -> ChannelHandler:
        """The handler at the head, where `write`, `flush` and `close` end."""

    @abstractmethod
    def _open(self) -> None:
        """Start to take input."""

    @abstractmethod
    def _read_on(self) -> None:
        """Deliver the input that arrived during a pause."""

    @abstractmethod
    def _release(self, attached: bool) -> None:
        """Free what the closed channel holds. `attached` says whether it ever had a loop and a pipeline."""
