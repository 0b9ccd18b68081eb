"""An app's own checks of whether it should be sent traffic."""

import inspect
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from framework.http.request import State
from framework.runner import Runner, Threads, threads
from framework.web.threads import awaitable, name_of


class ReadinessCheck:
    def __init__(self, function: Callable[..., object]) -> None:
        self._takes_state = len(inspect.signature(function).parameters)
        if self._takes_state > 1:
            raise TypeError(f"{name_of(function)} takes no parameter, or one for the lifespan's state.")
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self._call = awaitable(function)

    def on(self, runner: Runner) -> tuple[str, Callable[[], Coroutine[Any, Any, object]]]:
        own_thread = Threads(ThreadPoolExecutor(1, "readiness"), 1)  # a check that hangs costs only this one

        async def run() -> object:
            threads.set(own_thread)
            result = await self._call(*[State(**runner.state)] * self._takes_state)
            return await result if inspect.isawaitable(result) else result  # from a lambda

        return self.name, run
