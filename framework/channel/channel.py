"""What every channel has: a socket, one loop for life, a pipeline, and input that can be paused."""

from __future__ import annotations

import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from threading import get_ident
from typing import Any

from framework.channel.context import logger
from framework.channel.handler import ChannelEvent, ChannelHandler
from framework.channel.pipeline import ChannelPipeline
from framework.loop import EventLoop, RejectedExecutionError
from framework.loop.poller import EDGE, PEER_DONE, READ

Initializer = Callable[[ChannelPipeline], object]
READING = READ | PEER_DONE | EDGE  # what a channel normally asks of the poller

# Reads, writes or accepts that one channel may make in a turn before others get theirs.
TURN_LIMIT = 16


class Channel(ABC):
    """`write`, `flush`, `close` and `abort` may be called from any thread once it is registered."""

    __slots__ = (
        "socket", "loop", "pipeline", "reading", "closing", "closed", "on_closed", "encoders",
        "_initializer", "_holds", "_interest",
    )  # fmt: skip

    loop: EventLoop
    pipeline: ChannelPipeline

    def __init__(self, sock: socket.socket, initializer: Initializer) -> None:
        self.socket = sock
        self.reading = True  # whether handlers want input now
        self.closing = self.closed = False
        self.on_closed: Callable[[Any], object] | None = None  # given the channel, after its handlers
        self.encoders = 0  # how many handlers a write passes through; the pipeline keeps count
        self._initializer = initializer
        self._holds: tuple[object, ...] = ()
        self._interest = 0

    def attach(self, loop: EventLoop) -> None:
        """Come to life on `loop`, in its thread. This is `EventLoop.register`'s to call."""
        self.loop = loop
        if self.closed:
            loop.channels.discard(self)
            return
        loop.channels.add(self)
        self.pipeline = ChannelPipeline(self, self._transport())
        try:
            self.socket.setblocking(False)
            loop.poller.register(self.socket.fileno(), READING, self._ready)
            self._interest = READING
            self._initializer(self.pipeline)
        except Exception:
            logger.exception("Could not set up %r; closing it", self)
            self.abort()
        else:
            self.pipeline.head.fire_channel_active()

    def call(self, function: Callable[..., object], *args: Any) -> None:
        """Call `function` in the channel's thread: at once if this is it."""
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
        if self.closing or self._queued(self.close):
            return
        if hasattr(self, "pipeline"):
            self.pipeline.tail.close()
        else:
            self.abort()

    def abort(self) -> None:
        """Close at once, dropping what is queued."""
        if self.closed or self._queued(self.abort):
            return
        if hasattr(self, "pipeline"):
            self._abort()
        else:
            self.closed = self.closing = True
            self.socket.close()

    def unhandled(self, message: object) -> None:
        """A message passed every handler."""
        logger.debug("No handler of %r took a %s", self, type(message).__name__)

    def failed(self, error: Exception) -> None:
        """An error passed every handler."""
        logger.error("Closing %r after an unhandled error", self, exc_info=error)
        self.close()

    def hold_input(self, holder: object) -> None:
        """Pause reading until `holder` lets go. The poller is only told if input does arrive."""
        if holder not in self._holds:
            self._holds += (holder,)
            self.reading = False

    def release_input(self, holder: object) -> None:
        if holder in self._holds:
            self._holds = tuple(each for each in self._holds if each is not holder)
            if not self._holds and not self.closing:
                self.loop.call_soon(self._resume)

    def yield_turn(self) -> None:
        """Carry on reading in the next turn."""
        self.hold_input(self)
        self.loop.after_turn(lambda: self.release_input(self))

    def want(self, events: int, wanted: bool) -> None:
        """Start or stop asking the poller for `events`."""
        interest = self._interest | events if wanted else self._interest & ~events
        if interest != self._interest and not self.closed:
            self._interest = interest
            self.loop.poller.modify(self.socket.fileno(), interest)

    def _queued(self, ending: Callable[[], None]) -> bool:
        """Pass `close` or `abort` to the channel's loop, if it has one and this is another thread."""
        if not hasattr(self, "loop") or self.loop.in_event_loop():
            return False
        with suppress(RejectedExecutionError):  # a loop that has ended has closed its channels
            self.loop.call_soon_threadsafe(ending)  # not `execute`: a full queue must not keep it open
        return True

    def _resume(self) -> None:
        if self._holds or self.reading or self.closing:
            return
        # Decoders go first, so that new input is not piled on what they have yet to work through.
        self.reading = True
        self.pipeline.head.fire_user_event(ChannelEvent.READING_RESUMED)
        if self.reading:
            self._ready(READ)  # the edge that announced waiting input has passed, and no other will come

    def _abort(self) -> None:
        if self.closed:
            return
        self.closed = self.closing = True
        self.reading = False
        if self._interest:
            self.loop.poller.unregister(self.socket.fileno())
        self.socket.close()
        # Handlers hear of it from a clean stack, never from inside their own call to `close`.
        self.loop.call_soon(self._finish)

    def _finish(self) -> None:
        self.loop.channels.discard(self)
        self.pipeline.head.fire_channel_inactive()
        self.pipeline.tear_down()
        if self.on_closed:
            self.on_closed(self)

    @abstractmethod
    def _transport(self) -> ChannelHandler:
        """The handler at the head, where `write`, `flush` and `close` end."""

    @abstractmethod
    def _ready(self, events: int) -> None:
        """Act on the poller's events."""
