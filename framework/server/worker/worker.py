"""The life of one worker loop: start the app, serve, drain. It is the same in a thread and a process."""

import asyncio
import math
import resource
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from framework.application import Application
from framework.channel import Channel, ChannelPipeline
from framework.channel.link import open_link
from framework.http.service import GoAway
from framework.loop.event_loop import running_loop
from framework.runner import HANDLER_THREADS, Runner
from framework.server.backplanes import open_backplane
from framework.server.forks import close_in_forks
from framework.server.hooks import Hooks
from framework.server.ipc import link
from framework.server.loader import describe_failure
from framework.server.logs import logger, revive_loggers, valid_text
from framework.server.settings import Settings
from framework.server.worker.assembly import Assembly
from framework.server.worker.memory import Reclaimer

_CLOSED_REPORT_DELAY = 0.005  # closes are reported to the boss in batches
_RESTARTS_PER_SECOND = 500  # across the server, when a reload sends clients away
_TICK = 0.01


class _Local(threading.local):
    worker: "Worker"


_local = _Local()


def initialize_child(pipeline: ChannelPipeline) -> None:
    """The bootstrap's child handler. It runs on the loop that the connection was given to."""
    _local.worker.adopt(pipeline)


class Worker:
    """Make it on its loop, then await `run`."""

    def __init__(self, settings: Settings, hooks: Hooks, control: socket.socket, hub: socket.socket) -> None:
        if settings.metrics_port is not None:
            from framework.server.metrics.recorder import Recorder

            hooks = Recorder().added_to(hooks)
        self.settings = settings
        self._hooks = hooks
        self.loop = running_loop()
        self.loop.survives_exit = True
        close_in_forks(self.loop)
        self._runner = Runner(self.loop)
        self.loop.set_default_executor(ThreadPoolExecutor(HANDLER_THREADS, thread_name_prefix="handler"))
        self.link = open_link(self.loop, control, link.ToWorker, self._receive, self._boss_gone)
        self._backplane = open_backplane(settings, hub)
        self._channels: set[Channel] = set()
        self._refused: set[Channel] = set()  # those of them that are owed a 503
        self._capacity = settings.max_connections or _capacity(settings)
        self._on_closed = self._forget  # bound once, or each idle socket would hold its own copy
        self._closed = 0
        self._ready = False
        self._leaving = asyncio.Event()
        self._go_away = GoAway(restart=False)
        self._deadline = asyncio.timeout(None)
        self._lag = 0.0
        self._reclaimer = Reclaimer()
        self._beat(self.loop.time())
        _local.worker = self

    async def run(self, app: Application) -> None:
        try:
            self._assembly = Assembly(app, self.settings, self._runner, self._hooks)
            async with self._deadline, app.running(self._runner, self._backplane):
                self._ready = True
                revive_loggers()  # the lifespan may have configured logging
                self.link.write(link.Ready(self._hooks.on_ready(app, self._runner)))
                await self._leaving.wait()
                await self._drain()
        except (Exception, SystemExit) as error:
            if self._deadline.expired():
                if self._ready:
                    logger.warning("The app's shutdown was cut short by --drain-timeout.")
            elif self._ready:
                self._hooks.on_failure(error)
                logger.exception("The app failed as it shut down")
            else:
                self.fail(error)
        finally:
            self._report()
            self.link.close()

    def fail(self, error: BaseException) -> None:
        self.link.write(link.Failed(valid_text(describe_failure(error)), self._hooks.on_failure(error)))
        self.link.close()

    def adopt(self, pipeline: ChannelPipeline) -> None:
        channel = pipeline.channel
        channel.on_closed = self._on_closed
        if refuse := len(self._channels) - len(self._refused) >= self._capacity:
            self._refused.add(channel)
        self._channels.add(channel)
        self._assembly.build(pipeline, refuse)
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
        if isinstance(message, link.Drain):
            self._leave(message.restart)
        else:
            self._report(asked=True)

    def _boss_gone(self) -> None:
        self._leave(restart=False)

    def _report_closed(self) -> None:
        self.link.write(link.Closed(self._closed))
        self._closed = 0

    def _report(self, asked: bool = False) -> None:
        self.link.write(link.Heartbeat(self._lag, self._hooks.take_counts(), asked))

    def _beat(self, due: float) -> None:
        now = self.loop.time()
        self._lag = now - due
        self._report()
        if not self._leaving.is_set():
            self._reclaimer.observe(len(self._channels))
        if not self.link.closing:
            due = now + min(0.5, self.settings.worker_timeout / 4 or math.inf)
            self.loop.call_at(due, self._beat, due)

    # Draining

    def _leave(self, restart: bool) -> None:
        self._go_away = GoAway(restart)
        if self._leaving.is_set():
            if not restart:  # those that a restart has given time get no more
                for channel in list(self._channels):
                    channel.pipeline.head.fire_user_event(self._go_away)
        else:
            self._leaving.set()
            if restart and self._hooks.restart_grace is not None:
                self.loop.call_later(self._hooks.restart_grace, self._leave, False)
            allowed = self.settings.drain_timeout if self._ready else 0
            with suppress(RuntimeError):  # `run` has not begun, or is over
                self._deadline.reschedule(self.loop.time() + allowed)

    async def _drain(self) -> None:
        tasks, timeout = self._runner.tasks, self.settings.drain_timeout
        self._assembly.begin_drain()
        reserve = min(timeout / 10, 3.0)  # for cancelled handlers, and then the lifespan, to clean up in
        try:
            async with asyncio.timeout(timeout - reserve):
                await self._send_away(within=timeout / 2)
                while self._channels or tasks:
                    await asyncio.sleep(_TICK)
        except TimeoutError:
            logger.warning(
                "--drain-timeout is up: closing %d connections and cancelling %d handlers.",
                len(self._channels),
                len(tasks),
            )
            for channel in list(self._channels):
                channel.abort()
            for task in tasks:
                task.cancel()
            if tasks:
                await asyncio.wait(set(tasks), timeout=reserve / 2)

    async def _send_away(self, within: float) -> None:
        """On a restart, spread the clients out so that they do not all come back together."""
        channels = list(self._channels)
        batch, pause = restart_pace(len(channels), self.settings.workers, within)
        for count, channel in enumerate(channels, 1):
            channel.pipeline.head.fire_user_event(self._go_away)
            if self._go_away.restart and count % batch == 0:
                await asyncio.sleep(pause)


def restart_pace(connections: int, workers: int, within: float) -> tuple[int, float]:
    """How many connections one of `workers` sends away at a time, and the pause after each batch."""
    gap = min(workers / _RESTARTS_PER_SECOND, within / (connections or 1))
    batch = math.ceil(_TICK / gap)
    return batch, batch * gap


def _capacity(settings: Settings) -> int:
    """The descriptor limit, less some for the app's own files and for saying 503."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    limit = limit if limit > 0 else 2**20
    return (limit - min(limit // 4, 1024)) // (settings.workers if settings.worker_type == "thread" else 1)
