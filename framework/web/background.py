"""Tasks that start and stop with a worker."""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from typing import Any

from framework.http.request import State
from framework.rooms.registry import RoomRegistry
from framework.web.route import name_of

logger = logging.getLogger("framework.background")

_FIRST_DELAY, _MAX_DELAY = 0.5, 30.0


class BackgroundTask:
    def __init__(
        self, function: Callable[..., Awaitable[object]], singleton: bool, others: list["BackgroundTask"]
    ) -> None:
        if not inspect.iscoroutinefunction(function):
            raise TypeError(f"{name_of(function)} is cancelled when its worker stops, so it must be async.")
        self._takes_state = len(inspect.signature(function).parameters)
        if self._takes_state > 1:
            raise TypeError(f"{name_of(function)} takes no parameter, or one for the lifespan's state.")
        self._function = function
        named = getattr(function, "func", function)  # a partial has no name of its own
        name = f"{named.__module__}.{named.__qualname__}#"
        namesakes = sum(other.lease.startswith(name) for other in others)  # closures from one factory
        self.lease: str = f"{name}{namesakes}" if singleton else ""

    async def run(self, rooms: RoomRegistry, state: Mapping[str, Any]) -> None:
        if not self.lease:
            await self._run_to_its_end(state)
            return
        while True:
            with suppress(TimeoutError):  # the lease was lost, so join the line again
                async with rooms.here().backplane.lease(self.lease):
                    await self._run_to_its_end(state)
                    await asyncio.Future()  # keep the lease, or another worker would run it again

    async def _run_to_its_end(self, state: Mapping[str, Any]) -> None:
        loop, delay = asyncio.get_running_loop(), _FIRST_DELAY
        while True:
            started = loop.time()
            try:
                await (self._function(State(**state)) if self._takes_state else self._function())
                return
            except Exception:
                if loop.time() - started > _MAX_DELAY:
                    delay = _FIRST_DELAY
                logger.exception("%s failed, and will start again in %gs", name_of(self._function), delay)
                if (task := asyncio.current_task()) and task.cancelling():  # it failed as it was stopped
                    raise asyncio.CancelledError from None
            await asyncio.sleep(delay)
            delay = min(delay * 2, _MAX_DELAY)


@asynccontextmanager
async def running_in_background(
    tasks: list[BackgroundTask], rooms: RoomRegistry, state: Mapping[str, Any]
) -> AsyncIterator[None]:
    started = [asyncio.create_task(task.run(rooms, state), context=Context()) for task in tasks]
    try:
        yield
    finally:
        for each in started:
            each.cancel()
        await asyncio.gather(*started, return_exceptions=True)
