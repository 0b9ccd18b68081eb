"""Bounding the work that is still running after its client has left.

A handler that has started runs to its end, since it may be half way through a change. The limit on
connections no longer bounds it once its client has gone, so it is counted here. While the count is at its
limit, the `Scheduler` refuses new work, unless `cancel_one` makes room for it.
"""

import asyncio
import logging
from collections.abc import Callable

from framework.throttle import ThrottledWarning

MAX_ABANDONED = 4096  # the limit is `--max-connections` if that is set, and otherwise this
GRACE = 10.0  # the seconds after its client has left in which work is never cancelled

_warn = ThrottledWarning(
    logging.getLogger("framework.runner"),
    "Cancelling a run of %s to make room: its client left %.0f s ago, and %d such runs have not ended. "
    "Give what it waits for a timeout.",
)


class AbandonedWork:
    """The abandoned work of one kind: requests, handshakes or calls."""

    def __init__(self, loop: asyncio.AbstractEventLoop, limit: int | None) -> None:
        self._loop, self._limit = loop, limit or MAX_ABANDONED
        self._names: dict[asyncio.Task[None], str] = {}
        # For each handler's name, its tasks, oldest first: when each was abandoned, and how to cancel it.
        self._by_name: dict[str, dict[asyncio.Task[None], tuple[float, Callable[[], None]]]] = {}

    @property
    def is_full(self) -> bool:
        return len(self._names) >= self._limit

    def add(self, task: asyncio.Task[None], name: str, cancel: Callable[[], None]) -> None:
        if task not in self._names:
            self._names[task] = name
            self._by_name.setdefault(name, {})[task] = self._loop.time(), cancel
            task.add_done_callback(self._forget)

    def cancel_one(self) -> bool:
        """Cancel the oldest run of the handler that has the most, skipping any that is still in its grace."""
        for name, tasks in sorted(self._by_name.items(), key=lambda item: -len(item[1])):
            task, (since, cancel) = next(iter(tasks.items()))
            if (age := self._loop.time() - since) >= GRACE:
                _warn(name, age, len(tasks))
                self._forget(task)
                cancel()
                return True
        return False

    def _forget(self, task: asyncio.Task[None]) -> None:
        if (name := self._names.pop(task, None)) is not None:
            del self._by_name[name][task]
            if not self._by_name[name]:
                del self._by_name[name]
