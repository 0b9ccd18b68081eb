"""The event loop: one thread's cycle of I/O, timers and tasks.

One iteration of that cycle is called a *turn*. A turn does four things:

1. It polls, calls the watcher of each descriptor that is ready, and then makes the calls that they deferred.
2. It queues the timers that are due.
3. It runs queued callbacks, which include the steps of asyncio tasks, within a time budget.
4. It runs the callbacks given to `after_turn`. This is where channels send what was written to them.

A request that awaits nothing is therefore read, handled and answered in one turn.

A busy loop takes each step for all its connections before it takes the next: it reads them all, parses them
all, and so on. The code of one step then stays in the processor's caches, which is why `defer` exists.

Other threads may call `call_soon_threadsafe`, `execute`, `submit`, `schedule`, `register` and
`rebuild_poller`. Everything else belongs to the loop's own thread.
"""

import asyncio
import logging
import math
import select
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import Context
from functools import partial
from threading import RLock, get_ident
from typing import Any, Literal, Protocol

from framework.loop.asyncio_base import AsyncioBase, RejectedExecutionError
from framework.loop.calls import SubmittedCalls
from framework.loop.poller import EpollPoller, Poller, SelectorPoller
from framework.loop.timers import Timers

logger = logging.getLogger("framework.loop")

PollerName = Literal["epoll", "selector"]
POLLERS: dict[str, Callable[[], Poller]] = {"epoll": EpollPoller, "selector": SelectorPoller}
DEFAULT_POLLER: PollerName = "epoll" if hasattr(select, "epoll") else "selector"

# The poller is rebuilt after waking this many times in a row with nothing to do. The usual cause is a
# descriptor that was closed before it was unregistered, which epoll can go on reporting for ever.
SPIN_LIMIT = 512
# The least time, in seconds, that a turn gives to tasks. With less, a busy loop would poll and send after
# every slow task instead of in batches.
MIN_TASK_BUDGET = 0.005
MAX_SLEEP = 86400.0


class Registrable(Protocol):
    """What a loop needs of a `Channel`. That class is in the layer above, so it cannot be imported."""

    loop: "EventLoop"

    def attach(self, loop: "EventLoop") -> None: ...

    def close(self) -> None: ...

    def abort(self) -> None: ...


class EventLoop(AsyncioBase):
    """An event loop for channels that is also an asyncio loop.

    `io_ratio` is the percentage of a busy turn that goes to I/O; 100 lifts the limit on tasks.
    With `max_pending_tasks`, work from other threads is refused while that many tasks are waiting.
    """

    __slots__ = (
        "channels", "now", "defer", "after_turn",
        "_deferred", "_after_turn", "_task_share", "_max_pending", "_execute_lock", "_accepts_work", "_calls",
        "_asleep", "_spins",
    )  # fmt: skip

    time = staticmethod(time.monotonic)

    def __init__(
        self,
        *,
        poller: PollerName = DEFAULT_POLLER,
        io_ratio: int = 50,
        max_pending_tasks: int | None = None,
    ) -> None:
        if poller not in POLLERS:
            raise ValueError(f"poller must be 'epoll' or 'selector', not {poller!r}")
        if not 1 <= io_ratio <= 100:
            raise ValueError(f"io_ratio must be from 1 to 100, not {io_ratio}")
        if max_pending_tasks is not None and max_pending_tasks < 1:
            raise ValueError(f"max_pending_tasks must be at least 1, not {max_pending_tasks}")
        self.channels: set[Registrable] = set()
        self.now = self.time()  # when the latest poll returned; reading it is cheaper than calling `time`
        # `defer((function, argument))` makes that call after the watchers have run, and before any task that
        # is queued later. The function must not raise.
        self._deferred: deque[tuple[Callable[[Any], object], Any]] = deque()
        self.defer = self._deferred.append
        self._after_turn: list[Callable[[], object]] = []
        self.after_turn = self._after_turn.append  # `after_turn(callback)` runs it at the end of this turn
        self._task_share = (100 - io_ratio) / io_ratio
        self._max_pending = max_pending_tasks or math.inf
        self._execute_lock = RLock()  # reentrant, because a signal handler may call `execute`
        self._accepts_work = True
        self._calls = SubmittedCalls()
        self._asleep = False
        self._spins = 0
        super().__init__(POLLERS[poller]())

    # The cycle

    def next_turn(self, callback: Callable[[], object]) -> None:
        """Run a callback after the next poll. From an I/O watcher, `call_soon` would run it before."""
        self.after_turn(partial(self.call_soon, callback))

    def _turn(self) -> None:
        # `_asleep` is set before the queue is checked. So when another thread adds a task, either the
        # check below finds it, or that thread finds `_asleep` set and wakes the poller.
        self._asleep = True
        if self._tasks or self._deferred or self._after_turn or self._stopping:
            self._asleep = False
            timeout = 0.0
        else:
            timeout = min(max(self._timers.next_due - self.time(), 0.0), MAX_SLEEP)
        ready = self.poller.poll(timeout)
        self._asleep = False
        self.now = started = self.time()

        handled = self._handle_ready(ready)
        now = self.time()
        if now >= self._timers.next_due:
            self._tasks.extend(self._timers.pop_due(now))
            handled = True
        if self._tasks:
            budget = max((now - started) * self._task_share, MIN_TASK_BUDGET)
            self._run_tasks(now + budget if self._task_share else math.inf)
            handled = True
        if self._after_turn:
            self._end_turn()

        if handled:
            self._spins = 0
        elif timeout:
            self._note_empty_wakeup()

    def _handle_ready(self, ready: list[tuple[int, int]]) -> bool:
        handled = False
        watchers = self.poller.watchers
        for fd, events in ready:
            if fd in watchers:  # an earlier watcher may have closed it
                handled = True
                try:
                    watchers[fd](events)
                except Exception as error:
                    self.call_exception_handler({"message": "An I/O watcher failed", "exception": error})
        deferred = self._deferred
        while deferred:
            function, argument = deferred.popleft()
            function(argument)
        return handled

    def _end_turn(self) -> None:
        calls = self._after_turn.copy()
        self._after_turn.clear()
        for call in calls:
            try:
                call()
            except Exception as error:
                self.call_exception_handler({"message": f"{call!r} failed", "exception": error})

    def _note_empty_wakeup(self) -> None:
        self._spins += 1
        if self._spins >= SPIN_LIMIT:
            logger.warning("The poller woke %d times in a row for nothing; rebuilding it", self._spins)
            self._spins = 0
            self.poller.rebuild()

    # asyncio's scheduling interface

    def call_soon_threadsafe(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        if self._checking:
            self._check_closed()
            self._check_callback(callback, "call_soon_threadsafe")
        handle = asyncio.Handle(callback, args, self, context)
        self._tasks.append(handle)
        if self._asleep:
            self._asleep = False
            self.poller.wake()
        return handle

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.TimerHandle:
        if math.isnan(when):
            raise ValueError("A timer's time must be a number, not NaN")
        if self._checking:
            self._check_closed()
            self._check_thread()
            self._check_callback(callback, "call_at")
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        self._timers.add(when, timer)
        return timer

    def close(self) -> None:
        if not self.is_closed():
            super().close()
            self.refuse_work()
            self._checking = True  # scheduling now runs asyncio's checks, which refuse a closed loop
            self._calls.cancel_all()
            self._deferred.clear()
            self._after_turn.clear()
            self._timers = Timers()
            self.poller.close()

    # Methods that any thread may call

    @property
    def connections(self) -> int:
        return len(self.channels)

    def in_event_loop(self) -> bool:
        return get_ident() == self.thread_id

    def execute(self, function: Callable[..., object], *args: Any) -> None:
        """Queue a call. Raises `RejectedExecutionError` in another thread if the queue is full."""
        if self.in_event_loop():
            self.call_soon_threadsafe(function, *args)
            return
        with self._execute_lock:
            if not self._accepts_work:
                raise RejectedExecutionError("The loop has shut down and takes no new work.")
            if len(self._tasks) >= self._max_pending:
                raise RejectedExecutionError(
                    f"The loop's queue is full ({self._max_pending} tasks). "
                    "Try again later, or raise max_pending_tasks."
                )
            self.call_soon_threadsafe(function, *args)

    def refuse_work(self) -> None:
        """Make `execute` refuse other threads. Every call that it has accepted is in the queue by now."""
        with self._execute_lock:
            self._accepts_work = False

    def submit(self, function: Callable[..., Any], *args: Any) -> Future[Any]:
        """Run a function or a coroutine function on the loop. Returns a future of its result.

        The future is cancelled if the loop ends first.
        """
        return self.schedule(0, function, *args)

    def schedule(self, delay: float, function: Callable[..., Any], *args: Any) -> Future[Any]:
        """Like `submit`, after `delay` seconds. Cancelling the future cancels the call."""
        return self._calls.start(self.execute, delay, function, args)

    def register(self, channel: Registrable) -> None:
        """Bind a channel to this loop for life. It counts as one of `channels` from this moment."""
        if self.in_event_loop():
            self._check_closed()
            channel.attach(self)
            return
        self.channels.add(channel)
        try:
            self.execute(channel.attach, self)
        except RejectedExecutionError:
            self.channels.discard(channel)
            raise
        channel.loop = self  # from now on, calls on the channel are queued behind its `attach`

    def rebuild_poller(self) -> None:
        """Replace the kernel's table of descriptors. The loop also does this itself: see `SPIN_LIMIT`."""
        self.call_soon_threadsafe(self.poller.rebuild)


def running_loop() -> EventLoop:
    loop = asyncio.get_running_loop()
    if not isinstance(loop, EventLoop):
        raise RuntimeError(f"This must run on a framework.loop.EventLoop, not on {loop!r}.")
    return loop
