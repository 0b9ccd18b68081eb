"""The one way that users' code is run, be it a request, a socket, an ASGI call or a background task.

- Each piece of work has a task of its own, which the loop's task factory makes if there is one.
- It starts from a copy of the context that the import and the lifespan left, or of its parent's.
- Only a `cancel` of its own task is a cancellation. Anything else that it raises is a failure, and ends
  that work alone. So it is with `SystemExit`, and the `CancelledError` of something that it awaited.
- Its `exits` are closed however it ends, once its children have ended too.
- Observers run around all of that, in the same task. Nothing that they do changes its outcome.
"""

from __future__ import annotations

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AsyncExitStack
from contextvars import Context, ContextVar, copy_context
from functools import partial
from typing import Any, ClassVar, NamedTuple

logger = logging.getLogger("framework.runner")

_Task = asyncio.Task  # nest_asyncio puts a class in its place that `current_task` does not see on Python 3.14

Observer = Callable[["Work"], AsyncGenerator[object, None]]

HANDLER_THREADS = 40  # of each worker, for its plain `def` handlers
QUEUE_TIMEOUT = 1.0


class Threads(NamedTuple):
    """Where users' plain functions run. Files and DNS use the loop's own pool, and never wait for them."""

    pool: Executor | None = None
    size: int = HANDLER_THREADS
    queue_timeout: float = QUEUE_TIMEOUT


threads = ContextVar("threads", default=Threads())  # noqa: B039


class Runner:
    """Starts the work of one loop, and knows what is still running there."""

    __slots__ = (
        "loop",
        "state",
        "context",
        "tasks",
        "draining",
        "observers",
        "job_threads",
        "cut_short",
        "checks",
        "gauges",
        "_new_task",
    )

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._new_task = partial(_Task, loop=loop, name="work")  # unnamed, each would have a number formatted
        self.state: Mapping[str, Any] = {}
        self.context = Context()
        self.tasks: set[asyncio.Task[None]] = set()  # what a drain waits for; work may outlive its client
        self.draining = False
        self.observers: Sequence[Observer] = ()
        self.job_threads = Threads()  # so that background tasks cannot take the handlers' threads
        self.cut_short: list[str] | None = None  # once a drain is out of time, the names of what it cancels
        # What the application offers to `/ready` and to `/metrics`, by name.
        self.checks: Sequence[tuple[str, Callable[[], Coroutine[Any, Any, object]]]] = ()
        self.gauges: dict[str, Callable[[], float]] = {}

    def begin(self, state: Mapping[str, Any]) -> None:
        """Call this in the lifespan's context, with what the lifespan yielded."""
        self.state, self.context = state, copy_context()

    def start(self, work: Work) -> asyncio.Task[None]:
        """Work with a parent must be started from that parent's task, whose context it inherits."""
        # A task copies the context in which it is made. A factory is the user's code, and could change it.
        context = self.context if work.parent is None else copy_context()
        if self.loop.get_task_factory() is None:
            task = context.run(self._new_task, work.run())
        else:
            task = context.copy().run(self.loop.create_task, _run_once_started(work))
        work.task = task
        if work.parent is not None:
            work.parent.children += (task,)
        self.tasks.add(task)
        return task


async def _run_once_started(work: Work) -> None:
    if work.task is None:  # an eager factory takes the first step at once, inside whatever asked for the work
        await asyncio.sleep(0)
    await work.run()


class Work(ABC):
    """A subclass says what to do, and what a failure means to whoever is waiting for it.

    A child carries on its parent's job in another task, as a socket does its handshake's. The two have
    the parent's `exits`, `error` and `crash` in common.

    Observers are given work that has no parent. They may read `kind`, `name`, `subject` and `crash`.
    """

    __slots__ = ("runner", "parent", "subject", "task", "error", "crash", "_exits", "children")

    kind: ClassVar[str]

    def __init__(self, runner: Runner, parent: Work | None = None) -> None:
        self.runner = runner
        self.parent = parent
        self.subject: Any = None  # such as the request
        self.task: asyncio.Task[None] | None = None  # while it runs
        self.error: BaseException | None = None  # what it raised, which its exits are shown
        self.crash: BaseException | None = None  # the first error that was a fault of the app's
        self._exits: AsyncExitStack | None = None
        self.children: tuple[asyncio.Task[None], ...] = ()

    @property
    def name(self) -> str:
        """The same for all work that runs the same code, so that it can name a span or label a metric."""
        return getattr(self.subject, "name", self.kind)

    @property
    def exits(self) -> AsyncExitStack:
        if self.parent:
            return self.parent.exits
        if self._exits is None:
            self._exits = AsyncExitStack()
        return self._exits

    @abstractmethod
    def perform(self) -> Awaitable[object]: ...

    def fail(self, error: BaseException) -> None:
        """`perform` raised this, and was not cancelled."""
        self.report(error)

    def finish(self) -> None:  # noqa: B027
        """`perform` is over, and the exits close next. Work with no parent, error or exits skips this."""

    def report(self, error: BaseException) -> None:
        """Make a crash known. It need not be one that ends the work."""
        if self.parent:
            self.parent.report(error)
        else:
            self.crash = self.crash or error
            self.log(error)

    def log(self, error: BaseException) -> None:
        logger.error("%s failed", self, exc_info=error)

    async def run(self) -> None:
        watching: list[tuple[Observer, AsyncGenerator[object, None]]] | None = None
        try:
            if self.runner.observers and self.parent is None:
                watching = []
                for observer in self.runner.observers:
                    if steps := await _begin_observing(observer, self):
                        watching.append((observer, steps))
            await self.perform()
        except BaseException as error:
            self.error = error
            if is_cancellation(error):
                if self.runner.cut_short is not None and not (self.parent and self.parent.task):
                    self.runner.cut_short.append((self.parent or self).name)
                raise
            if not isinstance(error, Exception) and not hasattr(error, "__notes__"):
                error.add_note(f"{error!r} ends only the code that raised it. The worker goes on.")
            self.fail(error)
        finally:
            try:
                if watching:
                    await self._unwind_observed(watching)
                elif self.error is not None or self._exits is not None or self.parent is not None:
                    await self._unwind()
            finally:
                self.runner.tasks.discard(self.task)
                self.task = None
                if self.children:
                    self.children = ()
                else:  # each of these refers to its work, and would be left to the garbage collector
                    self.subject = self.error = None

    async def close_exits(self, error: BaseException | None) -> None:
        """Each is shown `error`. If one fails, the rest still run, and the failure is reported."""
        exits, self._exits = self._exits, None
        try:
            if exits and error:
                await exits.__aexit__(type(error), error, error.__traceback__)
            elif exits:
                await exits.aclose()
        except BaseException as failure:
            if is_cancellation(failure):
                raise
            if failure is not error:
                self.report(failure)

    async def _unwind(self) -> None:
        """The exits close in the task that entered them, as context variables and task groups require."""
        self.finish()
        if isinstance(self.error, GeneratorExit):  # the loop has gone, and nothing can be awaited
            return
        if self.parent and self.parent.task:
            self.parent.error = self.parent.error or self.error
            return
        try:
            if self.children:
                await asyncio.wait(self.children)
        finally:
            await (self.parent or self).close_exits(self.error)

    async def _unwind_observed(self, watching: list[tuple[Observer, AsyncGenerator[object, None]]]) -> None:
        try:
            await self._unwind()
        finally:
            while watching and not isinstance(self.error, GeneratorExit):
                await _end_observing(*watching.pop(), self.crash)


async def _begin_observing(observer: Observer, work: Work) -> AsyncGenerator[object, None] | None:
    """Run an observer up to its `yield`. One that returns before that has no interest in this work."""
    try:
        await anext(steps := observer(work))
    except BaseException as failure:
        _excuse(observer, failure)
        return None
    return steps


async def _end_observing(
    observer: Observer, steps: AsyncGenerator[object, None], crash: BaseException | None
) -> None:
    traceback = crash.__traceback__ if crash else None
    try:
        await (steps.athrow(crash) if crash else anext(steps))
        await steps.aclose()
        raise RuntimeError("An observer must yield once, and this one yielded again.")
    except BaseException as failure:
        # Python wraps a StopAsyncIteration that passes through a generator in a RuntimeError.
        if failure is not crash and not (
            isinstance(crash, StopAsyncIteration) and failure.__cause__ is crash
        ):
            _excuse(observer, failure)
    finally:
        if crash:  # the next observer is shown the app's frames, and not this one's
            crash.__traceback__ = traceback


def _excuse(observer: Observer, failure: BaseException) -> None:
    if is_cancellation(failure):
        raise failure
    if not isinstance(failure, StopAsyncIteration):
        logger.error("The observer %s failed", getattr(observer, "__name__", observer), exc_info=failure)


def is_cancellation(error: BaseException) -> bool:
    """Whether this task was told to stop, as opposed to having awaited something that was cancelled."""
    if not isinstance(error, asyncio.CancelledError):
        return isinstance(error, GeneratorExit)
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0


class Job(Work):
    """A coroutine function, whose failure is logged and no more."""

    __slots__ = ("_name", "_function")

    kind = "background"

    def __init__(self, runner: Runner, name: str, function: Callable[[], Awaitable[object]]) -> None:
        super().__init__(runner)
        self._name = name
        self._function = function

    def __str__(self) -> str:
        return f"The background task {self._name}"

    @property
    def name(self) -> str:
        return self._name.removesuffix("()")

    def perform(self) -> Awaitable[object]:
        threads.set(self.runner.job_threads)
        return self._function()
