"""How a worker stops: it sends its clients away, and waits for its handlers and jobs, each for a set time."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

from framework.channel import Channel
from framework.http.config import GoAway
from framework.runner import Runner
from framework.server.hooks import Hooks
from framework.server.logs import logger
from framework.server.settings import Settings

_RESTARTS_PER_SECOND = 500  # how fast clients are told to reconnect, by all workers together
_TICK = 0.01


class Drain:
    """The worker runs its app inside `deadline`, awaits `run` there, and then leaves the app's context.

    In a *restart* another worker is taking over, so jobs may outlast --drain-timeout. In a *shutdown* nothing
    may. A shutdown can begin during a restart.
    """

    def __init__(self, settings: Settings, runner: Runner, channels: set[Channel], hooks: Hooks) -> None:
        self._settings, self._runner, self._channels = settings, runner, channels
        self._loop, self._hooks = runner.loop, hooks
        self.begun = asyncio.Event()
        self.go_away = GoAway(restart=False)  # the event for each connection, once the drain has begun
        self.deadline = asyncio.timeout(None)
        self._began_as_restart = False
        self._jobs_deadline = math.inf
        # The end of --drain-timeout is kept for cancelled handlers, and then the lifespan, to clean up.
        # Jobs that are cut short need as long again.
        self._reserve = min(max(settings.drain_timeout / 10, 0.5), settings.drain_timeout / 2, 3.0)

    def begin(self, restart: bool) -> None:
        timeout = self._settings.drain_timeout
        job_time = self._settings.job_drain_timeout
        if not restart:
            job_time = min(job_time, timeout - 2 * self._reserve, self._hooks.shutdown_job_timeout)
        self._jobs_deadline = min(self._jobs_deadline, self._loop.time() + job_time)
        self.end_within(timeout)
        if not self.begun.is_set():
            self.go_away, self._began_as_restart = GoAway(restart), restart
            self.begun.set()
        elif self.go_away.restart and not restart:  # a shutdown ends a restart's gradual pace
            self.go_away = GoAway(restart)
            for channel in list(self._channels):
                channel.pipeline.head.fire_user_event(self.go_away)

    def end_within(self, seconds: float) -> None:
        """Bring the deadline forward, unless it is sooner already."""
        with suppress(RuntimeError):  # the app has not been entered, or has been left
            self.deadline.reschedule(min(self.deadline.when() or math.inf, self._loop.time() + seconds))

    async def run(self, on_staying_for_jobs: Callable[[], None]) -> None:
        """Finish the connections and handlers. Jobs go on while the app stops its background tasks."""
        runner, timeout = self._runner, self._settings.drain_timeout
        must_cut_jobs = runner.jobs and not self._began_as_restart
        try:
            async with asyncio.timeout(timeout - self._reserve * (2 if must_cut_jobs else 1)):
                await self._close_gradually(within=timeout / 2)
                while self._channels or runner.tasks:
                    await asyncio.sleep(_TICK)
        except TimeoutError:
            await self._cut_short()
        later = self._jobs_deadline + 2 * self._reserve
        if runner.jobs and self._began_as_restart and later > (self.deadline.when() or math.inf):
            self.deadline.reschedule(later)
            on_staying_for_jobs()

    async def wait_for_jobs(self) -> None:
        """The app calls this as it stops, and then cuts short the jobs that are left."""
        while self.begun.is_set() and self._runner.jobs and self._loop.time() < self._jobs_deadline:
            await asyncio.sleep(_TICK)
        self.end_within(self._settings.drain_timeout)

    async def _close_gradually(self, within: float) -> None:
        """Spread the clients out so that they do not all come back together.

        Each client has a fixed time. A busy loop wakes late from its sleep, and then tells all that are due.
        """
        channels, began, go_away = list(self._channels), self._loop.time(), self.go_away
        interval = restart_interval(len(channels), self._settings.workers, within)
        for index, channel in enumerate(channels):
            if (early := began + index * interval - self._loop.time()) > _TICK:
                await asyncio.sleep(early)
            if self.go_away is not go_away:  # a shutdown has told them all
                return
            channel.pipeline.head.fire_user_event(go_away)

    async def _cut_short(self) -> None:
        tasks = self._runner.tasks
        logger.warning(
            "--drain-timeout is up: closing %d connections and cancelling %d handlers.",
            len(self._channels),
            len(tasks),
        )
        names: list[str] = []
        self._runner.cut_short = names
        for channel in list(self._channels):
            channel.abort()
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(set(tasks), timeout=self._reserve / 2)
        if names:
            logger.warning("Cut short: %s.", summarize(names))


def summarize(names: Iterable[str]) -> str:
    return ", ".join(f"{name} ({count})" for name, count in Counter(names).most_common(20))


def restart_interval(connections: int, workers: int, within: float) -> float:
    """The seconds from one connection to the next, as one of `workers` sends its `connections` away."""
    return min(workers / _RESTARTS_PER_SECOND, within / (connections or 1))
