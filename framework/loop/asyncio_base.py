"""All that we need of asyncio's private side. If a new Python breaks the loop, look here first.

`EventLoop` inherits asyncio's client side: connections, TLS, DNS, subprocesses and signals. That code
expects a selector to register with, and calls a few private methods of its loop.
"""

import asyncio
import logging
import selectors
import sys
import weakref
from abc import abstractmethod
from asyncio import Task
from asyncio.format_helpers import _format_callback_source
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from framework.loop.poller import BROKEN, READ, WRITE, Poller
from framework.loop.selector import FROM_SELECTOR
from framework.loop.timers import Timers

logger = logging.getLogger("framework.loop")

# Runs a callback in its context, and passes what it raises to the loop's exception handler.
run_handle: Callable[[asyncio.Handle], None] = asyncio.Handle._run


class Handle(asyncio.Handle):
    """A blank one, which `call_soon` fills in."""

    __slots__ = ()
    __init__ = object.__init__


def _report(handle: Any, error: BaseException) -> None:
    if isinstance(error, SystemExit | KeyboardInterrupt):
        raise error
    message = f"Exception in callback {_format_callback_source(handle._callback, ())}"
    handle._loop.call_exception_handler({"message": message, "exception": error, "handle": handle})


class SelectorAdapter(selectors.SelectSelector):
    """Mirrors asyncio's registrations onto our poller, level-triggered. The base class keeps the keys."""

    def __init__(self, poller: Poller, loop: "AsyncioBase") -> None:
        super().__init__()
        self._poller = poller
        self._loop = loop
        self._queued: set[asyncio.Handle] = set()

    def register(self, fileobj: Any, events: int, data: Any = None) -> selectors.SelectorKey:
        key = super().register(fileobj, events, data)
        try:
            self._poller.register(key.fd, FROM_SELECTOR[events], partial(self._ready, key.fd))
        except BaseException:
            super().unregister(fileobj)
            raise
        return key

    def unregister(self, fileobj: Any) -> selectors.SelectorKey:
        key = super().unregister(fileobj)
        self._poller.unregister(key.fd)
        return key

    def _ready(self, fd: int, events: int) -> None:
        reader, writer = self.get_key(fd).data
        for handle, wanted in ((reader, READ), (writer, WRITE)):
            if handle is None or not events & (wanted | BROKEN) or handle in self._queued:
                continue
            if self._loop._tasks:  # in asyncio, what was queued before a poll runs before what it found
                self._queued.add(handle)
                self._loop.call_soon(self._run, handle)
            else:
                self._run(handle)

    def _run(self, handle: asyncio.Handle) -> None:
        self._queued.discard(handle)
        if not handle.cancelled():
            run_handle(handle)


class AsyncioBase(asyncio.SelectorEventLoop):
    """Routes the inherited code to our poller, task queue and timers."""

    __slots__ = (
        "poller", "tasks_run", "survives_exit",
        "_tasks", "_timers", "_generators", "_checking", "_debugging", "_stop_asked",
    )  # fmt: skip

    _checking: bool  # whether the loop is closed or in debug mode
    _debugging: bool
    _stop_asked: bool

    def __init__(self, poller: Poller) -> None:
        self.poller = poller
        self.tasks_run = 0
        self.survives_exit = False  # whether `sys.exit()` in a task or callback ends only that, not the loop
        self._tasks: deque[asyncio.Handle] = deque()
        self._timers = Timers()
        self._generators: weakref.WeakSet[AsyncGenerator[Any, Any]] = weakref.WeakSet()
        # This also makes the socket pair that signals wake the loop through: an eventfd cannot do that.
        super().__init__(SelectorAdapter(poller, self))

    # `nest_asyncio.apply()` puts a copy of asyncio's cycle, which finds no work here and waits for ever, on
    # our class and on the class that we inherit from. It also swaps in a `Task` that `current_task` cannot
    # see since Python 3.14. This mark keeps it off our class, and the next three keep what it would replace.
    _nest_patched = True
    run_until_complete = asyncio.BaseEventLoop.run_until_complete

    def _check_running(self) -> None:
        if self.is_running():
            raise RuntimeError(
                "This event loop is already running, and cannot be nested, even with nest_asyncio. "
                "Use await, or call this from a plain def handler or through asyncio.to_thread."
            )
        if asyncio._get_running_loop() is not None:
            raise RuntimeError("Cannot run the event loop while another loop is running")

    def create_task(self, coro: Any, **options: Any) -> Task[Any]:
        if self._checking or self.get_task_factory():
            return super().create_task(coro, **options)
        return Task(coro, loop=self, **options)

    def __del__(self) -> None:
        if hasattr(self, "_signal_handlers"):  # or else the constructor failed
            super().__del__()

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        if self._checking:
            self._check_call(callback)
            handle: Any = asyncio.Handle(callback, args, self, context)
        else:
            # Every step of every task comes here, and filling in a blank handle costs half of its __init__.
            handle = Handle()
            handle._callback, handle._args, handle._loop = callback, args, self
            handle._context = copy_context() if context is None else context
            handle._cancelled = False
            handle._repr = handle._source_traceback = None
        self._tasks.append(handle)
        return handle  # type: ignore[no-any-return]

    def _run_tasks(self, deadline: float) -> None:
        tasks, clock = self._tasks, self.time
        # Tasks that these tasks add wait for the next turn, so `sleep(0)` always lets I/O in.
        for _ in range(len(tasks)):
            handle: Any = tasks.popleft()
            if handle._cancelled:
                continue
            self.tasks_run += 1
            try:
                if self._debugging:
                    self._run_timed(handle)
                elif handle._args:
                    run_handle(handle)
                else:
                    # A task's first step has no arguments, and a direct call costs half of `run_handle`.
                    try:
                        handle._context.run(handle._callback)
                    except BaseException as error:
                        _report(handle, error)
            except SystemExit:
                if not self.survives_exit:
                    raise
                logger.warning("A task or callback called sys.exit(), which ends only itself", exc_info=True)
            if clock() > deadline and not self._stop_asked:
                break

    def _run_timed(self, handle: asyncio.Handle) -> None:
        started = self.time()
        run_handle(handle)
        if (elapsed := self.time() - started) >= self.slow_callback_duration:
            logger.warning("Executing %r took %.3f seconds", handle, elapsed)

    @abstractmethod
    def _check_call(self, callback: object) -> None: ...

    def _add_callback(self, handle: asyncio.Handle) -> None:
        self._tasks.append(handle)  # signal handlers arrive this way

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        self._timers.note_cancelled()

    @contextmanager
    def _as_running_loop(self) -> Iterator[None]:
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(firstiter=self._generators.add, finalizer=self._finalize_generator)
        asyncio._set_running_loop(self)
        try:
            yield
        finally:
            asyncio._set_running_loop(None)
            sys.set_asyncgen_hooks(*hooks)

    def _finalize_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        if not self.is_closed():
            self.call_soon_threadsafe(self.create_task, generator.aclose())

    async def shutdown_asyncgens(self) -> None:
        generators = list(self._generators)
        self._generators.clear()
        results = await asyncio.gather(*(each.aclose() for each in generators), return_exceptions=True)
        for generator, result in zip(generators, results, strict=True):
            if isinstance(result, Exception):
                message = f"Closing {generator!r} failed"
                self.call_exception_handler({"message": message, "exception": result, "asyncgen": generator})
