"""Tasks that start and stop with a worker."""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from framework.http.request import State
from framework.rooms.registry import RoomRegistry
from framework.runner import BackgroundWork, Runner
from framework.web.functions import name_of, takes_state

logger = logging.getLogger("framework.background")

_FIRST_DELAY, _MAX_DELAY = 0.5, 30.0


class BackgroundTask:
    """A function given to `@app.background`. A singleton runs only on the worker that holds its lease."""

    def __init__(
        self, function: Callable[..., Awaitable[object]], singleton: bool, others: list["BackgroundTask"]
    ) -> None:
        if not inspect.iscoroutinefunction(function):
            raise TypeError(f"{name_of(function)} is cancelled when its worker stops, so it must be async.")
        self._takes_state = takes_state(function)
        self._function = function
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
            arguments = [State(**runner.state)] if self._takes_state else []
            attempt = _Attempt(runner, name_of(self._function), partial(self._function, *arguments), delay)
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
    tasks: list[BackgroundTask], rooms: RoomRegistry, runner: Runner
) -> AsyncIterator[None]:
    started = [asyncio.create_task(task.run(rooms, runner)) for task in tasks]
    try:
        yield
    finally:
        for each in started:
            each.cancel()
        await asyncio.gather(*started, return_exceptions=True)
