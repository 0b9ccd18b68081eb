"""The one way that users' code is run, be it a request, a socket, an ASGI call or a background task.

- Each piece of work has a task of its own, which the loop's task factory makes if there is one.
- It starts from a copy of the context that the import and the lifespan left, or of its parent's context.
- It counts as cancelled only if its own task was cancelled. Anything else that it raises is a failure, and
  ends that work alone. That includes `SystemExit`, and the `CancelledError` of a task that it awaited.
- Its `exits` are closed however it ends, once its children have ended too.
- Observers run around all of that, in the same task. Nothing that they do changes its outcome.
"""

from __future__ import annotations

import asyncio
import logging
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack
from contextvars import Context, copy_context
from functools import partial
from typing import Any, ClassVar

from framework.overload import QUEUE_TIMEOUT, Reason
from framework.runner.scheduler import Meter, Scheduler
from framework.threads import BACKGROUND, default_limit

logger = logging.getLogger("framework.runner")

# nest_asyncio replaces `asyncio.Task` with a class whose tasks `current_task` cannot find on Python 3.14.
_Task = asyncio.Task

MAX_JOBS = 1000

Observer = Callable[["Work"], AsyncGenerator[object, None]]


class Runner:
    """Starts the work of one loop, and knows what is still running there.

    `max_abandoned` bounds the work that runs on after its client has left. See `abandoned.py`.
    """

    __slots__ = (
        "loop", "state", "context", "tasks", "draining", "observers", "cut_short", "checks", "gauges",
        "gauge_help", "_new_task", "schedulers", "jobs", "max_jobs", "wait_for_jobs",
    )  # fmt: skip

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        queue_timeout: float = QUEUE_TIMEOUT,
        max_abandoned: int | None = None,
    ) -> None:
        self.loop = loop
        self._new_task = partial(_Task, loop=loop, name="work")  # unnamed, each would have a number formatted
        self.state: Mapping[str, Any] = {}
        self.context = Context()
        self.tasks: set[asyncio.Task[None]] = set()  # what a drain waits for; work may outlive its client
        self.draining = False
        # A job moves its task from `tasks` to `jobs`, as a worker that is being replaced waits longer for it.
        self.jobs: set[asyncio.Task[None]] = set()
        self.max_jobs = MAX_JOBS
        self.wait_for_jobs: Callable[[], Awaitable[None]] | None = None  # a worker sets this
        self.observers: Sequence[Observer] = ()
        self.cut_short: list[str] | None = None  # once a drain is out of time, the names of what it cancels
        # What the application offers to `/ready` and to `/metrics`, by name.
        self.checks: Sequence[tuple[str, Callable[[], Coroutine[Any, Any, object]]]] = ()
        self.gauges: dict[str, Callable[[], float]] = {}
        self.gauge_help: dict[str, str] = {}
        self.schedulers = defaultdict[str, Scheduler](  # by the kind of work
            lambda: Scheduler(loop, queue_timeout, max_abandoned, self.start, self.refuse)
        )
        self.add_gauge("tasks", "Running requests, sockets, calls and BackgroundTasks.", self.tasks.__len__)

    def begin(self, state: Mapping[str, Any]) -> None:
        """Call this in the lifespan's context, with what the lifespan yielded."""
        self.state, self.context = state, copy_context()

    def add_gauge(self, name: str, help: str, read: Callable[[], float]) -> None:
        """Have `/metrics` report `read()` as `framework_<name>`, with this worker's number as a label."""
        self.gauges[name], self.gauge_help[name] = read, help

    def start(self, work: Work, meter: Meter | None = None) -> asyncio.Task[None]:
        """Start `work` now. A child must be started from its parent's task, whose context it inherits."""
        # A task copies the context in which it is made. A factory is the user's code, and could change it.
        if (parent := work.parent) is None:
            context = self.context
        else:
            context, meter = copy_context(), parent.meter
        if self.loop.get_task_factory() is not None:
            task = context.copy().run(self.loop.create_task, _run_once_started(work, meter))
        elif meter is None:
            task = context.run(self._new_task, work.run())
        else:
            task = context.run(self._new_task, _run_timed(work, meter))
        work.task = task
        if parent is not None:
            parent.children += (task,)
        self.tasks.add(task)
        return task

    # Overload

    def submit(self, work: Work) -> None:
        """Start work that a client has asked for, as soon as the loop has time for it, or else refuse it."""
        self.schedulers[work.kind].submit(work)

    def refuse(self, work: Work, reason: Reason) -> None:
        """Have `work` fail in place of being performed, so that it is answered and observed as usual."""
        work.error = work.refusal(reason)
        self.start(work)

    def abandon(self, work: Work) -> None:
        """Call this when the client of `work` leaves."""
        self.schedulers[work.kind].abandon(work)


async def _run_timed(work: Work, meter: Meter) -> None:
    work.meter = meter
    await meter.timed(work.run(), is_child=work.parent is not None)


async def _run_once_started(work: Work, meter: Meter | None) -> None:
    if work.task is None:  # an eager factory takes the first step at once, inside whatever asked for the work
        await asyncio.sleep(0)
    await (work.run() if meter is None else _run_timed(work, meter))


class Work(ABC):
    """A subclass says what to do, and what a failure means to whoever is waiting for it.

    A child continues its parent in another task. For example, a socket is the child of its handshake. The
    two share the parent's `exits`, `error` and `crash`.

    Observers are given work that has no parent. They may read `kind`, `name`, `subject` and `crash`.
    """

    __slots__ = (
        "runner", "parent", "subject", "task", "error", "crash", "_exits", "children", "meter", "waited",
    )  # fmt: skip

    kind: ClassVar[str]

    def __init__(self, runner: Runner, parent: Work | None = None) -> None:
        self.runner = runner
        self.parent = parent
        self.subject: Any = None  # such as the request
        self.task: asyncio.Task[None] | None = None  # while it runs
        self.error: BaseException | None = None  # what it raised, which is passed to its exits
        self.crash: BaseException | None = None  # the first error that was a fault of the app's
        self._exits: AsyncExitStack | None = None
        self.children: tuple[asyncio.Task[None], ...] = ()
        self.meter: Meter | None = None  # if the scheduler is timing this work
        self.waited = 0.0  # the seconds that it spent in the scheduler's queue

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

    def client_left(self, waited: float) -> bool:
        """Whether nobody wants this work any more. A queue asks, giving the seconds that it has `waited`."""
        return False

    def refusal(self, reason: Reason) -> Exception:
        """The error with which this work fails if it is refused."""
        return TimeoutError("The worker is overloaded.")

    def cancel_tasks(self) -> None:
        for task in filter(None, (self.task, *self.children)):
            task.cancel()

    def fail(self, error: BaseException) -> None:
        """Called if `perform` raised `error` and was not cancelled, or if the work was refused."""
        self.report(error)

    def finish(self) -> None:  # noqa: B027
        """Called between `perform` and the exits. It may be skipped if there is no parent, error or exit."""

    def report(self, error: BaseException) -> None:
        """Log a crash, and keep it for the observers. It need not be a crash that ends the work."""
        if self.parent:
            self.parent.report(error)
        else:
            if self.crash is None:
                self.crash = error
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
            if self.error is not None:  # it was refused
                raise self.error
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
                task, self.task = self.task, None
                self.runner.tasks.discard(task)
                if not self.children:  # these two refer back to the work, and would form a cycle
                    self.subject = self.error = None
                if self.parent:
                    self.parent.forget_child(task)

    def forget_child(self, task: asyncio.Task[None] | None) -> None:
        self.children = tuple(child for child in self.children if child is not task)
        if not (self.task or self.children):
            self.subject = self.error = None

    async def close_exits(self, error: BaseException | None) -> None:
        """Each exit is given `error`. If one fails, the rest still run, and the failure is reported."""
        exits, self._exits = self._exits, None
        try:
            if exits and error is not None:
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
            if self.parent.error is None:
                self.parent.error = self.error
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
        _log_observer_failure(observer, failure)
        return None
    return steps


async def _end_observing(
    observer: Observer, steps: AsyncGenerator[object, None], crash: BaseException | None
) -> None:
    traceback = None if crash is None else crash.__traceback__
    try:
        await (anext(steps) if crash is None else steps.athrow(crash))
        await steps.aclose()
        raise RuntimeError("An observer must yield once, and this one yielded again.")
    except BaseException as failure:
        # Python wraps a StopAsyncIteration that passes through a generator in a RuntimeError.
        if failure is not crash and not (
            isinstance(crash, StopAsyncIteration) and failure.__cause__ is crash
        ):
            _log_observer_failure(observer, failure)
    finally:
        if crash is not None:  # the next observer is shown the app's frames, and not this one's
            crash.__traceback__ = traceback


def _log_observer_failure(observer: Observer, failure: BaseException) -> None:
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


class BackgroundWork(Work):
    """One run of a coroutine function for which no client waits, so a failure is only logged."""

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
        default_limit.set(BACKGROUND)  # so that it cannot take the handlers' threads
        return self._function()
