"""Work that a handler leaves for after its response."""

import inspect
import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import ParamSpec

from framework.runner import BackgroundWork, Runner, Work, is_cancellation
from framework.web.functions import call_any, name_of

logger = logging.getLogger("framework.background")

Parameters = ParamSpec("Parameters")


class BackgroundTasks:
    """Tasks run in order once the response has been sent, unless the handler or a dependency has raised."""

    def __init__(self) -> None:
        self.tasks: list[partial[object]] = []

    def add_task(
        self, function: Callable[Parameters, object], /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> None:
        """Have `function(*args, **kwargs)` called. A plain `def` runs in a thread."""
        if not callable(function):
            if inspect.iscoroutine(function):
                function.close()
            raise TypeError(
                "add_task takes a function and then its arguments, as in add_task(send, address)."
            )
        self.tasks.append(partial(function, *args, **kwargs))

    def drop_if_failed(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """An exit callback, so that no task follows a transaction that was rolled back."""
        if error is not None:
            self.tasks.clear()


def run_after(work: Work, tasks: BackgroundTasks) -> None:
    """Start the tasks when `work` ends, unless it fails or a dependency of it fails to close."""

    def start(kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            _start_next(work.runner, deque(tasks.tasks))

    work.exits.push(start)


def _start_next(runner: Runner, waiting: deque[partial[object]]) -> None:
    """Each task starts the next before it ends, so a draining worker never sees a moment with no work."""
    if not waiting:
        return
    task = waiting.popleft()
    work = BackgroundWork(runner, name_of(task.func), partial(call_any, task))

    def follow(kind: object, error: BaseException | None, traceback: object) -> None:
        if error and is_cancellation(error):
            logger.warning("%s was cut short, and %d after it never began", work, len(waiting))
        else:
            _start_next(runner, waiting)

    work.exits.push(follow)
    runner.start(work)
