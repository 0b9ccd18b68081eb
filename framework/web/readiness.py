"""An app's own checks of whether it should be sent traffic."""

from collections.abc import Callable, Coroutine
from typing import Any

from framework.http.request import State
from framework.runner import Runner
from framework.threads import ThreadLimit, default_limit
from framework.web.functions import call_any, takes_state


class ReadinessCheck:
    def __init__(self, function: Callable[..., object]) -> None:
        self._takes_state = takes_state(function)
        self.name: str = getattr(function, "__name__", type(function).__name__)
        self._function = function

    def on(self, runner: Runner) -> tuple[str, Callable[[], Coroutine[Any, Any, object]]]:
        own_thread = ThreadLimit("readiness", 1)  # so a check that hangs takes no thread from anything else

        async def run() -> object:
            default_limit.set(own_thread)
            arguments = [State(**runner.state)] if self._takes_state else []
            return await call_any(self._function, *arguments)

        return self.name, run
