"""The life of one worker loop: start the app, serve, drain. It is the same in a thread and a process."""

import asyncio
import math
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from framework import counters
from framework.application import Application
from framework.channel import Channel, ChannelPipeline
from framework.channel.link import open_link
from framework.http.forwarded import configured_root_path
from framework.loop.event_loop import running_loop
from framework.rooms.backplane import Backplane
from framework.rooms.backplanes.hub.backplane import HubBackplane
from framework.rooms.registry import redis_backplane
from framework.runner import Runner, is_cancellation
from framework.server.descriptors import close_in_forks, worker_capacity
from framework.server.errors import describe_failure, is_library, users_traceback
from framework.server.hooks import Hooks
from framework.server.ipc import link
from framework.server.logs import claim_root_logger, logger, repair_logging, valid_text
from framework.server.settings import Settings
from framework.server.worker.drain import Drain, summarize
from framework.server.worker.memory import Reclaimer, resident_memory
from framework.server.worker.pipelines import PipelineFactory
from framework.server.worker.readiness import Readiness
from framework.threads import ThreadLimit, default_limit

_CLOSED_REPORT_DELAY = 0.005  # closes are reported to the boss in batches
_ASYNCIO_THREADS = 40  # for DNS and `asyncio.to_thread`; asyncio's own default is as few as five

_local = threading.local()  # its `worker` is the `Worker` of this thread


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
        self.settings = settings
        self._hooks = hooks
        self.loop = running_loop()
        self.loop.survives_exit = True  # a `sys.exit()` in a task must not stop the loop
        close_in_forks(self.loop)
        self._runner = Runner(self.loop, settings.queue_timeout, settings.max_connections)
        self.loop.set_default_executor(ThreadPoolExecutor(_ASYNCIO_THREADS, "asyncio"))
        self._readiness = Readiness(self._runner)
        self._probing: asyncio.Task[None] | None = None
        # If the link closes, the boss has died, and the worker shuts down.
        self.link = open_link(self.loop, control, link.ToWorker, self._receive, self._begin_drain)
        self._backplane = _open_backplane(settings, hub)
        self._channels: set[Channel] = set()
        self._refused: set[Channel] = set()  # the channels past the limit, whose request will get a 503
        self._capacity = settings.max_connections or worker_capacity(settings)
        self._on_closed = self._forget  # bound once, or each idle socket would hold its own copy
        self._closed = 0
        self._ready = False
        self._drain = Drain(settings, self._runner, self._channels, hooks)
        self._runner.max_jobs, self._runner.wait_for_jobs = settings.max_jobs, self._drain.wait_for_jobs
        self._lag = 0.0
        self._reclaimer = Reclaimer()
        self._heartbeat(self.loop.time())
        _local.worker = self

    async def run(self) -> None:
        default_limit.set(ThreadLimit("handler", self.settings.handler_threads, self.settings.queue_timeout))
        configured_root_path.set(self.settings.path_prefix)
        try:
            if isinstance(app := self._app, BaseException):
                raise app
            self._pipelines = PipelineFactory(app, self.settings, self._runner, self._hooks)
            async with self._drain.deadline, app.running(self._runner, self._backplane):
                self._report_ready(app)
                await self._drain.begun.wait()
                self._pipelines.end_keep_alive()
                self._runner.draining = True
                await self._drain.run(lambda: self.link.write(link.FinishingJobs()))
        except BaseException as error:
            if is_cancellation(error):
                raise
            self._report_error(error)
        else:
            if left := [task for task in asyncio.all_tasks() - {asyncio.current_task()} if _is_users(task)]:
                names = (getattr(task.get_coro(), "__qualname__", task.get_name()) for task in left)
                logger.warning("Cancelling tasks that the app left running: %s.", summarize(names))
        finally:
            self._report()
            self.link.close()

    def _report_ready(self, app: Application) -> None:
        self._ready, settings = True, self.settings
        if settings.log_format == "json":
            claim_root_logger()  # so that every line is JSON, unless the app has chosen another format by now
        repair_logging()  # the lifespan may have configured logging
        details = self._hooks.on_ready(app, self._runner)
        memory, codecs = self._memory(), self._pipelines.codecs
        self.link.write(link.Ready(details, memory, settings.worker_timeout, settings.uds_mode, codecs))

    def _report_error(self, error: BaseException) -> None:
        """Report an error of the app's start-up or shutdown."""
        if self._ready:
            self.link.write(link.Failed())
            if self._drain.deadline.expired():
                logger.warning("The app's shutdown was cut short by --drain-timeout.")
            else:
                self._hooks.on_failure(error)
                logger.error("The app failed as it shut down", exc_info=error)
        elif not self._drain.deadline.expired():
            self.link.write(link.Failed(valid_text(describe_failure(error)), self._hooks.on_failure(error)))
        else:  # the boss has stopped the start, perhaps for --startup-timeout, so say where it was waiting
            stack = users_traceback(error.__context__ or error).stack
            self.link.write(link.Failed(valid_text("".join(stack.format()))))

    def adopt(self, pipeline: ChannelPipeline) -> None:
        channel = pipeline.channel
        channel.on_closed = self._on_closed
        if refuse := len(self._channels) - len(self._refused) >= self._capacity:
            self._refused.add(channel)
        self._channels.add(channel)
        self._pipelines.build(pipeline, refuse)
        if self._drain.begun.is_set():
            pipeline.head.fire_user_event(self._drain.go_away)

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
                self._begin_drain(restart)
            case link.Report():
                self._report()
            case link.Probe():
                self._probing = self.loop.create_task(self._probe())
            case link.Unready():
                self._pipelines.end_keep_alive()

    async def _probe(self) -> None:
        self.link.write(link.Probed(await self._readiness.failing()))

    def _report_closed(self) -> None:
        self.link.write(link.Closed(self._closed))
        self._closed = 0

    def _report(self) -> None:
        self._send_heartbeat()
        readings, runner = link.Readings(), self._runner
        if self.settings.metrics_port is not None:
            from framework.server.metrics.custom import read_registry

            readings.gauges = [
                (name, runner.gauge_help[name], float(read())) for name, read in runner.gauges.items()
            ]
            if self.settings.worker_type == "process":  # the boss reads the registry that its threads share
                readings.families = read_registry()
        self.link.write(readings)

    def _send_heartbeat(self) -> None:
        counts = [] if self.settings.metrics_port is None else counters.take_counts()
        self.link.write(link.Heartbeat(self._lag, counts, self._memory()))

    def _memory(self) -> int:
        return resident_memory() if self.settings.max_worker_memory else 0

    def _heartbeat(self, due: float) -> None:
        now = self.loop.time()
        self._lag = now - due
        self._send_heartbeat()
        if not self._drain.begun.is_set():
            self._reclaimer.observe(len(self._channels))
        if not self.link.closing:
            due = now + min(0.5, self.settings.worker_timeout / 4 or math.inf)
            self.loop.call_at(due, self._heartbeat, due)

    def _begin_drain(self, restart: bool = False) -> None:
        self._drain.begin(restart)
        if not self._ready:  # the lifespan is still starting, and there is nothing to finish
            self._drain.end_within(0)
        elif restart and (delay := self._hooks.shutdown_after_restart) is not None:
            self.loop.call_later(delay, self._begin_drain)


def _open_backplane(settings: Settings, hub: socket.socket) -> Backplane:
    if not settings.backplane:
        return HubBackplane(hub)
    hub.close()
    return redis_backplane(settings.backplane, settings.room_history_size, serving=True)


def _is_users(task: asyncio.Task[object]) -> bool:
    """Whether `task` runs the app's own code. Libraries leave tasks behind that have nothing left to do."""
    return not task.cancelling() and any(not is_library(each.f_code.co_filename) for each in task.get_stack())
