"""The functions that a worker calls outside of any request: background tasks and readiness checks."""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from framework.http.request import State
from framework.rooms.registry import RoomRegistry
from framework.runner import BackgroundWork, Runner
from framework.threads import ThreadLimit, default_limit
from framework.web.functions import call_any, name_of

logger = logging.getLogger("framework.background")

_FIRST_DELAY, _MAX_DELAY = 0.5, 30.0


def _with_state(function: Callable[..., Any]) -> Callable[[Runner], Callable[[], Any]]:
    """For a worker's runner, gives `function` with the lifespan's state as its argument, if it takes one."""
    if (count := len(inspect.signature(function).parameters)) > 1:
        raise TypeError(f"{name_of(function)} takes no parameter, or one for the lifespan's state.")
    return lambda runner: partial(function, State(**runner.state)) if count else function


class ReadinessCheck:
    """A function given to `@app.readiness`."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._bind = _with_state(function)
        self._name: str = getattr(function, "__name__", type(function).__name__)

    def on(self, runner: Runner) -> tuple[str, Callable[[], Coroutine[Any, Any, object]]]:
        own_thread = ThreadLimit("readiness", 1)  # so a check that hangs takes no thread from anything else

        async def run() -> object:
            default_limit.set(own_thread)
            return await call_any(self._bind(runner))

        return self._name, run


class WorkerTask:
    """A function given to `@app.background`. A singleton runs only on the worker that holds its lease."""

    def __init__(
        self, function: Callable[..., Awaitable[object]], singleton: bool, others: list["WorkerTask"]
    ) -> None:
        if not inspect.iscoroutinefunction(function):
            raise TypeError(f"{name_of(function)} is cancelled when its worker stops, so it must be async.")
        self._bind, self._name = _with_state(function), name_of(function)
        named = getattr(function, "func", function)  # a partial has no name of its own
        name = f"{named.__module__}.{named.__qualname__}#"
        namesakes = sum(other.lease.startswith(name) for other in others)  # as when one factory makes several
        self.lease: str = f"{name}{namesakes}" if singleton else ""

    async def run(self, rooms: RoomRegistry, runner: Runner) -> None:
        if not self.lease:
            await self._run_to_its_end(runner)
            return
        while True:
            with suppress(TimeoutError):  # the lease was lost, so wait for it again
                async with rooms.here().backplane.lease(self.lease):
                    await self._run_to_its_end(runner)
                    await asyncio.Future()  # keep the lease, or another worker would run it again

    async def _run_to_its_end(self, runner: Runner) -> None:
        delay, supervisor = _FIRST_DELAY, asyncio.current_task()
        while True:
            attempt = _Attempt(runner, self._name, self._bind(runner), delay)
            task = runner.start(attempt)
            runner.tasks.discard(task)  # it has no end for a drain to wait for, and is cancelled afterwards
            with suppress(asyncio.CancelledError):
                await task  # cancelling this wait cancels the attempt too
            if supervisor and supervisor.cancelling():
                raise asyncio.CancelledError
            if task.cancelled():
                attempt.fail(RuntimeError("Its task was cancelled, but not by the server."))
            if not attempt.failed:
                return
            await asyncio.sleep(attempt.delay)
            delay = min(attempt.delay * 2, _MAX_DELAY)


class _Attempt(BackgroundWork):
    __slots__ = ("failed", "delay", "_started")

    def __init__(
        self, runner: Runner, name: str, function: Callable[[], Awaitable[object]], delay: float
    ) -> None:
        super().__init__(runner, name, function)
        self.failed = False
        self.delay = delay  # the seconds before the next attempt, if this one fails
        self._started = runner.loop.time()

    def log(self, error: BaseException) -> None:
        self.failed = True
        if self.runner.loop.time() - self._started > _MAX_DELAY:
            self.delay = _FIRST_DELAY
        logger.error("%s failed, and will start again in %gs", self, self.delay, exc_info=error)


@asynccontextmanager
async def running_in_background(
    tasks: list[WorkerTask], rooms: RoomRegistry, runner: Runner
) -> AsyncIterator[None]:
    started = [asyncio.create_task(task.run(rooms, runner)) for task in tasks]
    try:
        yield
    finally:
        for each in started:
            each.cancel()
        await asyncio.gather(*started, return_exceptions=True)
