"""Running the app's readiness checks when the boss asks."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from framework.runner import Runner, is_cancellation
from framework.server.ipc.link import CHECK_TIME
from framework.server.logs import logger


class Readiness:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._failing: set[int] = set()  # a check is logged when it changes, and not at every probe

    async def failing(self) -> list[str]:
        runner = self._runner
        tasks = [
            runner.loop.create_task(self._run(index, *check), context=runner.context.copy())
            for index, check in enumerate(runner.checks)
        ]
        await asyncio.gather(*tasks)
        return [runner.checks[index][0] for index in sorted(self._failing)]

    async def _run(self, index: int, name: str, check: Callable[[], Coroutine[Any, Any, object]]) -> None:
        error = None
        try:
            async with asyncio.timeout(CHECK_TIME):
                passed = await check() is not False
        except BaseException as failure:
            if is_cancellation(failure):
                raise
            passed, error = False, failure
        if passed and index in self._failing:
            self._failing.remove(index)
            logger.info("The readiness check %s passes again.", name)
        elif not passed and index not in self._failing:
            self._failing.add(index)
            logger.warning("The readiness check %s fails.", name, exc_info=error)
