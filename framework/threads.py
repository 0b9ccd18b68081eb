"""`run_in_thread`, the one way that a plain `def` is run without blocking the loop.

Each call counts against a `ThreadLimit`. Calls under one limit never wait for those under another, so slow
handlers cannot hold up files, streams or clean-ups. DNS and `asyncio.to_thread` use the loop's own executor.

When a limit is reached, calls wait on the loop, in a `WaitQueue` for each function. A thread that becomes
free goes to the waiting function that is using the fewest threads, so one route cannot shut out the others.
"""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

from framework.overload import Reason, WaitQueue

Result = TypeVar("Result")

HANDLER_THREADS = 40


class ThreadLimit:
    """How many calls may run at once for each loop, and how long a client's call may wait (0 for ever).

    There are also spare threads, a quarter of that number. A function that is using no thread may take one
    of those. So a quick function need not wait for a slow one, even if the slow one has reached the limit.
    """

    def __init__(self, name: str, size: int, timeout: float = 0.0) -> None:
        self.name, self.size, self.timeout = name, size, timeout
        self._local = threading.local()

    def pool(self) -> "_Pool":
        """The running loop's threads under this limit. They are started as they are needed."""
        loop, pool = asyncio.get_running_loop(), getattr(self._local, "pool", None)
        if pool is None or pool.loop is not loop:
            pool = self._local.pool = _Pool(loop, self)
        return pool


FILES = ThreadLimit("files", 40)  # and any other blocking work of the framework's own, such as compression
STREAMS = ThreadLimit("stream", 40)  # the steps of plain iterators in responses
BACKGROUND = ThreadLimit("background", 40)
# Every handler's thread may be waiting for a database connection that only a clean-up can give back.
CLEANUPS = ThreadLimit("cleanup", 40)

# A worker sets this to its `--handler-threads`, and a background task sets it to `BACKGROUND`.
default_limit = ContextVar("default_limit", default=ThreadLimit("handler", HANDLER_THREADS))  # noqa: B039
_reservation: ContextVar["_Slot | None"] = ContextVar("reservation", default=None)


class Refusable(Protocol):
    """What a queue needs to know of the `Work` that a call is made for."""

    waited: float

    @property
    def name(self) -> str: ...

    def client_left(self, waited: float) -> bool: ...

    def refusal(self, reason: Reason) -> Exception: ...


def run_in_thread(
    function: Callable[..., Result],
    /,
    *args: Any,
    limit: ThreadLimit | None = None,
    context: Context | None = None,
    work: Refusable | None = None,
    key: Hashable = None,
) -> asyncio.Future[Result]:
    """Call `function(*args)` in a thread, in `context` or else in a copy of the caller's.

    With `work`, the call waits in the queue for that work's name and `key`. It fails with the work's refusal
    if the client leaves or the limit's timeout passes before it starts. Any other call just waits, in the
    queue for its `key`.

    Cancelling the future drops a call that is waiting. One that has started cannot be stopped, and counts
    against the limit until it returns.
    """
    pool = (limit or default_limit.get()).pool()
    result: asyncio.Future[Result] = pool.loop.create_future()
    call = partial(_call, copy_context() if context is None else context, function, args)
    slot = _reservation.get()
    if slot and slot.pool is pool and slot.reserved and not slot.running:
        slot.run(call, result)
    else:
        pool.request(_Request(result, work, lambda slot: slot.run(call, result)), key)
    return result


async def reserve_thread(work: Refusable | None, key: Hashable = None) -> Callable[[], None]:
    """Wait for a thread, and keep it for this task's calls until the function that is returned is called.

    Do this before taking something, such as a database connection, that is held across several calls.
    Otherwise newcomers could fill every thread with waits for a connection, while the requests that have
    the connections wait for a thread.
    """
    pool = default_limit.get().pool()
    granted: asyncio.Future[_Slot] = pool.loop.create_future()

    def grant(slot: _Slot) -> None:
        slot.reserved = True
        granted.set_result(slot)

    pool.request(_Request(granted, work, grant), key)
    try:
        slot = await granted
    except asyncio.CancelledError:
        if not (granted.cancelled() or granted.exception()):  # the thread came just before the cancellation
            granted.result().end_reservation()
        raise
    _reservation.set(slot)
    return slot.end_reservation


def _call(context: Context, function: Callable[..., Result], args: tuple[Any, ...]) -> Result:
    try:
        return context.run(function, *args)
    except StopIteration as error:  # an asyncio future cannot carry it, and would stay pending for ever
        raise RuntimeError("The function raised StopIteration.") from error


class _Request(NamedTuple):
    """A request for a thread. It ends with a call of `start`, or with an error in `future`."""

    future: asyncio.Future[Any]
    work: Refusable | None
    start: Callable[["_Slot"], None]

    def is_unwanted(self, waited: float) -> bool:
        return self.future.cancelled() or (self.work is not None and self.work.client_left(waited))

    def refuse(self, reason: Reason) -> None:
        if self.work and not self.future.cancelled():
            self.future.set_exception(self.work.refusal(reason))


class _Pool:
    """The threads of one limit on one loop. Only that loop's thread touches this."""

    def __init__(self, loop: asyncio.AbstractEventLoop, limit: ThreadLimit) -> None:
        self.loop = loop
        self._size, self._size_with_spares = limit.size, limit.size + limit.size // 4
        self._timeout = limit.timeout
        self.executor = ThreadPoolExecutor(self._size_with_spares, limit.name)
        self._in_use = 0
        self._in_use_by: Counter[Hashable] = Counter()
        self._queues: dict[Hashable, WaitQueue[_Request]] = {}  # the one served longest ago is first

    def request(self, request: _Request, key: Hashable) -> None:
        key = (request.work.name if request.work else None, key)
        if self._has_thread_for(key):
            self._start(request, key)
            return
        if key not in self._queues:
            timeout = self._timeout if request.work else 0.0
            self._queues[key] = WaitQueue(self.loop, timeout, _Request.is_unwanted, _Request.refuse)
        self._queues[key].add(request, request.work.waited if request.work else 0.0)

    def release(self, key: Hashable) -> None:
        self._in_use -= 1
        self._in_use_by[key] -= 1
        while self._queues and self._has_thread_for(
            key := min(self._queues, key=self._in_use_by.__getitem__)
        ):
            queue = self._queues.pop(key)
            taken = queue.take()
            if queue:
                self._queues[key] = queue
            if taken:
                self._start(taken[0], key)

    def _has_thread_for(self, key: Hashable) -> bool:
        return self._in_use < (self._size if self._in_use_by[key] else self._size_with_spares)

    def _start(self, request: _Request, key: Hashable) -> None:
        self._in_use += 1
        self._in_use_by[key] += 1
        request.start(_Slot(self, key))


class _Slot:
    """The right to one thread. It returns to the pool once it is neither reserved nor running a call."""

    __slots__ = ("pool", "reserved", "running", "_key")

    def __init__(self, pool: _Pool, key: Hashable) -> None:
        self.pool, self._key = pool, key
        self.reserved = self.running = False

    def run(self, call: Callable[[], Result], result: asyncio.Future[Result]) -> None:
        def run_once() -> None:
            if claim.acquire(blocking=False):
                try:
                    finish(partial(result.set_result, call()))
                except BaseException as error:
                    finish(partial(result.set_exception, error))

        def finish(settle: Callable[[], None]) -> None:
            with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
                self.pool.loop.call_soon_threadsafe(self._finish, settle, result)

        self.running, claim = True, threading.Lock()
        try:
            self.pool.executor.submit(run_once)
        except RuntimeError as error:
            # The system would not start another thread, but the executor has queued the call all the same.
            # It must either run or fail, so whichever side takes `claim` first decides.
            if claim.acquire(blocking=False):
                finish(partial(result.set_exception, error))

    def end_reservation(self) -> None:
        if self.reserved:
            self.reserved = False
            if not self.running:
                self.pool.release(self._key)

    def _finish(self, settle: Callable[[], None], result: asyncio.Future[Any]) -> None:
        if not result.cancelled():
            settle()
        self.running = False
        if not self.reserved:
            self.pool.release(self._key)
