"""Every use of asyncio's private names. If a new version of Python breaks the loop, look here first.

`EventLoop` inherits a great deal from asyncio: starting and stopping, debug checks, async generators, client
connections, TLS, DNS, subprocesses and signals. This module connects that code to our poller and timers.
"""

import asyncio
import logging
import selectors
from abc import abstractmethod
from asyncio import Task
from asyncio.format_helpers import _format_callback_source
from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context
from functools import partial
from threading import get_ident
from typing import Any

from framework.loop.poller import BROKEN, FROM_SELECTOR, READ, WRITE, Poller
from framework.loop.timers import Timers

logger = logging.getLogger("framework.loop")


class RejectedExecutionError(RuntimeError):
    """A loop refused work, because its queue is full or it has shut down."""


class Handle(asyncio.Handle):
    """A handle with no constructor. `call_soon` sets its attributes directly."""

    __slots__ = ()
    __init__ = object.__init__


def _run_handle(handle: asyncio.Handle) -> None:
    """Run a callback in its context, and report what it raises."""
    try:
        handle._run()
    except SystemExit as error:  # asyncio reports every other error itself, except KeyboardInterrupt
        _report(handle, error)


def _report(handle: Any, error: BaseException) -> None:
    if isinstance(error, SystemExit) and handle._loop.survives_exit:
        logger.warning("A task or callback called sys.exit(), which ends only itself", exc_info=error)
    elif isinstance(error, SystemExit | KeyboardInterrupt):
        raise error
    else:
        message = f"Exception in callback {_format_callback_source(handle._callback, handle._args)}"
        handle._loop.call_exception_handler({"message": message, "exception": error, "handle": handle})


class SelectorAdapter(selectors.SelectSelector):
    """The selector that asyncio's code is given. It passes each registration on to our poller.

    The base class only stores the selector keys; its `select` is never called.
    """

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
            # asyncio code expects callbacks that are already queued to run before those for new I/O.
            if self._loop._tasks:
                self._queued.add(handle)
                self._loop.call_soon(self._run, handle)
            else:
                self._run(handle)

    def _run(self, handle: asyncio.Handle) -> None:
        self._queued.discard(handle)
        if not handle.cancelled():
            _run_handle(handle)


class AsyncioBase(asyncio.SelectorEventLoop):
    """asyncio's loop with our poller, timers and task runner. A subclass supplies one iteration, `_turn`."""

    __slots__ = (
        "poller", "thread_id", "tasks_run", "survives_exit",
        "_tasks", "_timers", "_checking", "_debug", "_stopping",
    )  # fmt: skip

    _checking: bool  # true if the loop is closed or in debug mode, when calls need extra checks

    # These belong to asyncio.
    _ready: deque[asyncio.Handle]
    _debug: bool
    _stopping: bool
    _check_thread: Callable[[], None]
    _check_callback: Callable[[object, str], None]

    def __init__(self, poller: Poller) -> None:
        self.poller = poller
        self.thread_id = 0  # of the thread that runs the loop, or last ran it
        self.tasks_run = 0
        self.survives_exit = False  # if true, `sys.exit()` in a task or callback does not stop the loop
        self._timers = Timers()
        self._run_once = self._turn  # what asyncio's `run_forever` calls for each iteration
        super().__init__(SelectorAdapter(poller, self))
        self._tasks = self._ready  # the queue of callbacks that are ready to run

    @abstractmethod
    def _turn(self) -> None: ...

    # `nest_asyncio.apply()` replaces methods of asyncio's loop classes with versions that know nothing of our
    # poller, and would wait for ever. `_nest_patched` makes it skip this class. The other definitions here,
    # down to `create_task`, hide the replacements that it puts on the class we inherit from.
    _nest_patched = True
    run_until_complete = asyncio.BaseEventLoop.run_until_complete

    def run_forever(self) -> None:
        self._check_running()
        self.thread_id = get_ident()
        asyncio.BaseEventLoop.run_forever(self)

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
            return super().call_soon(callback, *args, context=context)
        # Every step of every task comes through here. Setting the attributes costs half of `__init__`.
        handle: Any = Handle()
        handle._callback, handle._args, handle._loop = callback, args, self
        handle._context = copy_context() if context is None else context
        handle._cancelled = False
        handle._repr = handle._source_traceback = None
        self._tasks.append(handle)
        return handle  # type: ignore[no-any-return]

    def _run_tasks(self, deadline: float) -> None:
        """Run queued callbacks until `deadline`. Those that they queue in turn wait for the next iteration.

        That is why `await asyncio.sleep(0)` always lets the loop poll for I/O.
        """
        tasks, clock = self._tasks, self.time
        for _ in range(len(tasks)):
            handle: Any = tasks.popleft()
            if handle._cancelled:
                continue
            self.tasks_run += 1
            if self._debug:
                self._run_timed(handle)
            else:
                try:  # this costs half of `_run_handle`
                    handle._context.run(handle._callback, *handle._args)
                except BaseException as error:
                    _report(handle, error)
            if clock() > deadline and not self._stopping:
                break

    def _run_timed(self, handle: asyncio.Handle) -> None:
        started = self.time()
        _run_handle(handle)
        if (elapsed := self.time() - started) >= self.slow_callback_duration:
            logger.warning("Executing %r took %.3f seconds", handle, elapsed)

    def set_debug(self, enabled: bool) -> None:
        super().set_debug(enabled)
        # Every new future calls `get_debug` from C, so it is replaced by a method that is also in C.
        self.get_debug = bool(enabled).__bool__  # type: ignore[method-assign]
        self._checking = enabled or self.is_closed()

    def _check_closed(self) -> None:
        if self.is_closed():
            raise RejectedExecutionError("Event loop is closed")

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        self._timers.note_cancelled()
