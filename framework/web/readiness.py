"""An app's own checks of whether it should be sent traffic."""

import inspect
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from framework.http.request import State
from framework.runner import Runner, Threads, threads
from framework.web.threads import awaitable, takes_state


class ReadinessCheck:
    def __init__(self, function: Callable[..., object]) -> None:
        self._takes_state = takes_state(function)
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self._function = function

    def on(self, runner: Runner) -> tuple[str, Callable[[], Coroutine[Any, Any, object]]]:
        own_thread = Threads(ThreadPoolExecutor(1, "readiness"), 1)  # a check that hangs costs only this one

        async def run() -> object:
            threads.set(own_thread)
            arguments = [State(**runner.state)] if self._takes_state else []
            result = await awaitable(self._function)(*arguments)
            return await result if inspect.isawaitable(result) else result  # from a lambda

        return self.name, run
