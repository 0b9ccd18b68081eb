"""The life of one worker loop: start the app, serve, drain. It is the same in a thread and a process."""

import asyncio
import math
import socket
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

from framework.application import Application
from framework.channel import Channel, ChannelPipeline
from framework.channel.link import open_link
from framework.http.forwarded import as_root_path, configured_root_path
from framework.http.service import GoAway
from framework.loop.event_loop import running_loop
from framework.runner import Runner
from framework.server.backplanes import open_backplane
from framework.server.descriptors import close_in_forks, worker_capacity
from framework.server.errors import StartupError, describe_failure, is_library, users_traceback
from framework.server.hooks import Hooks
from framework.server.ipc import link
from framework.server.logs import claim_root_logger, logger, repair_logging, valid_text
from framework.server.settings import Settings
from framework.server.worker.memory import Reclaimer, resident_memory
from framework.server.worker.pipelines import PipelineFactory
from framework.server.worker.readiness import Readiness
from framework.threads import ThreadLimit, default_limit

_CLOSED_REPORT_DELAY = 0.005  # closes are reported to the boss in batches
_RESTARTS_PER_SECOND = 500  # how fast clients are told to reconnect, by all workers together
_TICK = 0.01
_ASYNCIO_THREADS = 40  # for DNS and `asyncio.to_thread`; asyncio's own default is as few as five
_QUEUE_THRESHOLD = 0.2  # seconds in a queue that a brief stall would not explain


class _Local(threading.local):
    worker: "Worker"


_local = _Local()


def initialize_child(pipeline: ChannelPipeline) -> None:
    """The bootstrap's child handler. It runs on the loop that the connection was given to."""
    _local.worker.adopt(pipeline)


class Worker:
    """Create a worker on the loop that it will serve, and then await `run`."""

    def __init__(
        self,
        make_app: Callable[[], Application],
        settings: Settings,
        hooks: Hooks,
        control: socket.socket,
        hub: socket.socket,
    ) -> None:
        self._app: Application | BaseException
        try:
            self._app = make_app()
            settings = settings.with_defaults(self._app.setting_defaults)
        except (Exception, SystemExit) as error:
            self._app = error  # `run` reports it, once there is a link to the boss
        repair_logging()
        self._metrics = None
        if settings.metrics_port is not None:
            from framework.server.metrics.recorder import Recorder

            self._metrics = Recorder(settings.worker_type == "process")
            hooks = replace(hooks, on_response=(*hooks.on_response, self._metrics.record_response))
        self.settings = settings
        self._hooks = hooks
        self.loop = running_loop()
        self.loop.survives_exit = True
        close_in_forks(self.loop)
        self._runner = Runner(self.loop, settings.queue_timeout, settings.max_connections)
        self._runner.max_jobs, self._runner.wait_for_jobs = settings.max_jobs, self._wait_for_jobs
        self.loop.set_default_executor(ThreadPoolExecutor(_ASYNCIO_THREADS, "asyncio"))
        self._readiness = Readiness(self._runner)
        self._probing: asyncio.Task[None] | None = None
        self.link = open_link(self.loop, control, link.ToWorker, self._receive, self._boss_gone)
        self._backplane = open_backplane(settings, hub)
        self._channels: set[Channel] = set()
        self._refused: set[Channel] = set()  # the channels past the limit, whose request will get a 503
        self._capacity = settings.max_connections or worker_capacity(settings)
        self._on_closed = self._forget  # bound once, or each idle socket would hold its own copy
        self._closed = 0
        self._ready = False
        self._leaving = asyncio.Event()
        self._go_away = GoAway(restart=False)
        self._all_told = False
        self._deadline = asyncio.timeout(None)
        self._jobs_deadline = math.inf
        # The end of --drain-timeout is kept for cancelled handlers, and then the lifespan, to clean up.
        self._reserve = min(max(settings.drain_timeout / 10, 0.5), settings.drain_timeout / 2, 3.0)
        self._lag = 0.0
        self._reclaimer = Reclaimer()
        self._heartbeat(self.loop.time())
        _local.worker = self

    async def run(self) -> None:
        default_limit.set(ThreadLimit("handler", self.settings.handler_threads, self.settings.queue_timeout))
        configured_root_path.set(as_root_path(self.settings.root_path or "") or "")
        try:
            if isinstance(app := self._app, BaseException):
                raise app
            self._pipelines = PipelineFactory(app, self.settings, self._runner, self._hooks)
            async with self._deadline, app.running(self._runner, self._backplane):
                self._report_ready(app)
                await self._leaving.wait()
                await self._drain()
        except (Exception, SystemExit) as error:
            self._report_error(error)
        else:
            if left := [task for task in asyncio.all_tasks() - {asyncio.current_task()} if _is_users(task)]:
                names = (getattr(task.get_coro(), "__qualname__", task.get_name()) for task in left)
                logger.warning("Cancelling tasks that the app left running: %s.", _summary(names))
        finally:
            self._report(readings=True)
            self.link.close()

    def _report_ready(self, app: Application) -> None:
        self._ready, settings = True, self.settings
        if settings.log_format == "json":
            claim_root_logger()  # so that every line is JSON, unless the app has chosen another format by now
        repair_logging()  # the lifespan may have configured logging
        details = self._hooks.on_ready(app, self._runner)
        self.link.write(link.Ready(details, self._memory(), settings.worker_timeout, settings.uds_mode))

    def _report_error(self, error: BaseException) -> None:
        """Report an error of the app's start-up or shutdown."""
        if self._ready:
            self.link.write(link.ShutdownFailed())
            if self._deadline.expired():
                logger.warning("The app's shutdown was cut short by --drain-timeout.")
            else:
                self._hooks.on_failure(error)
                logger.error("The app failed as it shut down", exc_info=error)
        elif not self._deadline.expired():
            self._fail(error)
        elif not self._leaving.is_set():  # the start-up timed out, so show where the lifespan was waiting
            self._fail(StartupError("".join(users_traceback(error.__context__ or error).stack.format())))

    def _fail(self, error: BaseException) -> None:
        self.link.write(link.Failed(valid_text(describe_failure(error)), self._hooks.on_failure(error)))

    @property
    def has_queue(self) -> bool:
        """Whether work is queueing for the loop."""
        return self._runner.longest_wait > _QUEUE_THRESHOLD

    def adopt(self, pipeline: ChannelPipeline) -> None:
        channel = pipeline.channel
        channel.on_closed = self._on_closed
        if refuse := len(self._channels) - len(self._refused) >= self._capacity:
            self._refused.add(channel)
        self._channels.add(channel)
        self._pipelines.build(pipeline, refuse)
        if self._leaving.is_set():
            pipeline.head.fire_user_event(self._go_away)

    def _forget(self, channel: Channel) -> None:
        self._channels.discard(channel)
        self._refused.discard(channel)
        self._closed += 1
        if self._closed == 1:
            self.loop.call_later(_CLOSED_REPORT_DELAY, self._report_closed)

    # The boss

    def _receive(self, message: Any) -> None:
        match message:
            case link.Drain(restart):
                self._leave(restart)
            case link.Report():
                self._report(asked=True, readings=True)
            case link.Probe():
                self._probing = self.loop.create_task(self._probe())
            case link.Unready():
                self._pipelines.end_keep_alive()
            case link.Overdue() if not self._ready:
                self._end_in(0)

    async def _probe(self) -> None:
        self.link.write(link.Probed(await self._readiness.failing()))

    def _boss_gone(self) -> None:
        self._leave(restart=False)

    def _report_closed(self) -> None:
        self.link.write(link.Closed(self._closed))
        self._closed = 0

    def _report(self, asked: bool = False, readings: bool = False) -> None:
        if readings and self._metrics:
            self.link.write(self._metrics.read_gauges(self._runner))
        counts = self._metrics.take_counts() if self._metrics else []
        self.link.write(link.Heartbeat(self._lag, counts, asked, self._memory()))

    def _memory(self) -> int:
        return resident_memory() if self.settings.max_worker_memory else 0

    def _heartbeat(self, due: float) -> None:
        now = self.loop.time()
        self._lag = now - due
        self._report()
        if not self._leaving.is_set():
            self._reclaimer.observe(len(self._channels))
        if not self.link.closing:
            due = now + min(0.5, self.settings.worker_timeout / 4 or math.inf)
            self.loop.call_at(due, self._heartbeat, due)

    # Draining

    def _leave(self, restart: bool) -> None:
        # In a shutdown, jobs are cut early enough for that to be recorded before the lifespan ends.
        job_time = math.inf if restart else self.settings.drain_timeout - 2 * self._reserve
        job_time = min(job_time, self.settings.job_drain_timeout)
        self._jobs_deadline = min(self._jobs_deadline, self.loop.time() + job_time)
        if self._leaving.is_set():
            if self._go_away.restart and not restart:  # a shutdown ends a restart's gradual pace
                self._go_away, self._all_told = GoAway(restart), True
                for channel in list(self._channels):
                    channel.pipeline.head.fire_user_event(self._go_away)
        else:
            self._go_away = GoAway(restart)
            self._leaving.set()
            if restart and self._hooks.restart_grace is not None:
                self.loop.call_later(self._hooks.restart_grace, self._leave, False)
            self._end_in(self.settings.drain_timeout if self._ready else 0)

    def _end_in(self, seconds: float) -> None:
        with suppress(RuntimeError):  # `run` has not begun, or is over
            self._deadline.reschedule(self.loop.time() + seconds)

    async def _drain(self) -> None:
        tasks, timeout, reserve = self._runner.tasks, self.settings.drain_timeout, self._reserve
        self._pipelines.begin_drain()
        try:
            async with asyncio.timeout(timeout - reserve):
                await self._close_gradually(within=timeout / 2)
                while self._channels or tasks:
                    await asyncio.sleep(_TICK)
        except TimeoutError:
            logger.warning(
                "--drain-timeout is up: closing %d connections and cancelling %d handlers.",
                len(self._channels),
                len(tasks),
            )
            cut_short: list[str] = []
            self._runner.cut_short = cut_short
            for channel in list(self._channels):
                channel.abort()
            for task in tasks:
                task.cancel()
            if tasks:
                await asyncio.wait(set(tasks), timeout=reserve / 2)
            if cut_short:
                logger.warning("Cut short: %s.", _summary(cut_short))

    async def _wait_for_jobs(self) -> None:
        """The app calls this after the drain. In a restart, the wait may last beyond --drain-timeout."""
        deadline = self._deadline.when() or 0.0
        if self._leaving.is_set() and not self._deadline.expired() and self.loop.time() < self._jobs_deadline:
            self.link.write(link.FinishingJobs())
            self._deadline.reschedule(None)
            while self._runner.jobs and self.loop.time() < self._jobs_deadline:
                await asyncio.sleep(_TICK)
            self._deadline.reschedule(max(deadline, self.loop.time() + 2 * self._reserve))

    async def _close_gradually(self, within: float) -> None:
        """Spread the clients out so that they do not all come back together.

        Each client has a fixed time. A busy loop wakes late from its sleep, and then tells all that are due.
        """
        channels, began = list(self._channels), self.loop.time()
        interval = restart_interval(len(channels), self.settings.workers, within)
        for index, channel in enumerate(channels):
            if (early := began + index * interval - self.loop.time()) > _TICK:
                await asyncio.sleep(early)
            if self._all_told:  # a shutdown has told them all
                return
            channel.pipeline.head.fire_user_event(self._go_away)


def _is_users(task: asyncio.Task[object]) -> bool:
    """Whether `task` runs the app's own code. Libraries leave tasks behind that have nothing left to do."""
    return not task.cancelling() and any(not is_library(each.f_code.co_filename) for each in task.get_stack())


def _summary(names: Iterable[str]) -> str:
    return ", ".join(f"{name} ({count})" for name, count in Counter(names).most_common(20))


def restart_interval(connections: int, workers: int, within: float) -> float:
    """The seconds from one connection to the next, as one of `workers` sends its `connections` away."""
    return min(workers / _RESTARTS_PER_SECOND, within / (connections or 1))
