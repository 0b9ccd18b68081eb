"""A handle is the boss's view of one worker: its state, and the control link to it.

Thread and process workers differ in how they start, receive connections and end. The handle for a process
is in `process_handle.py`.
"""

import asyncio
import socket
import sys
import traceback
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack
from typing import Any

from framework.channel import StreamChannel
from framework.channel.link import open_link
from framework.loop import EventLoopGroup
from framework.loop.event_loop import PollerName, running_loop
from framework.server.errors import StartupError
from framework.server.ipc import link

# systemd stops a service by sending SIGTERM to all of its processes at once. Acting on a worker's `Retire` is
# delayed by this many seconds, so that the boss gets its own signal first and starts no replacement.
_RETIRE_DELAY = 0.5
_UNRESPONSIVE_AFTER = 1.0  # seconds without a message, which is two missed heartbeats
_CLOSE_TIME = 1.0  # seconds for a thread's loop to close its last channels
_ANSWER_TYPES = {link.Report: link.Readings, link.Probe: link.Probed}


class WorkerHandle(ABC):
    """Create and use it on the boss's loop.

    The future `started` gives `None` when the worker is ready, or else the reason why it could not start.
    The future `exited` gives a phrase for the log, such as "exited with status 1". The future
    `finishing_jobs` completes if the worker has drained its connections but still has jobs running.
    """

    def __init__(self, number: int) -> None:
        self.loop = running_loop()
        self.number = number  # a replacement takes over the number
        self.born = self.loop.time()
        self.started: asyncio.Future[StartupError | None] = self.loop.create_future()
        self.exited: asyncio.Future[str] = self.loop.create_future()
        self.finishing_jobs: asyncio.Future[None] = self.loop.create_future()
        self.connections = 0
        self.pending = 0  # how many of those connections are still on their way to it
        self.stalled = False  # if true, it gets no connections until its next message
        self.failed = False  # whether its shutdown failed
        self.has_reported = False  # whether any message has come, which shows that the app's import is over
        self.silence = 0.0  # seconds since its last message, counted up by the supervisor
        # The latest of each of these messages.
        self.ready, self.heartbeat, self.readings = link.Ready(), link.Heartbeat(), link.Readings()
        self._answers: dict[type, asyncio.Future[Any]] = {}  # those that are awaited, by type

    def start(
        self,
        hub: socket.socket,
        totals: Counter[tuple[str, ...]],
        deliver: Callable[[Iterable[StreamChannel]], None],
        retire: Callable[["WorkerHandle"], None],
    ) -> None:
        """Launch the worker, and give it `hub` as its connection to the rooms' hub.

        Its metrics are added to `totals`. `deliver` is called with any connections that it gives back, and
        whenever it may have room for more. `retire` is called if it asks to be replaced.
        """
        self._totals, self._deliver, self._retire = totals, deliver, retire
        with ExitStack() as on_failure:
            on_failure.enter_context(hub)
            ours, theirs = map(on_failure.enter_context, socket.socketpair())
            self._launch(theirs, hub)
            on_failure.pop_all()
        self.link = open_link(self.loop, ours, link.ToBoss, self._receive, self._link_closed)

    def ask(self, question: type[link.Report | link.Probe]) -> asyncio.Future[Any]:
        """The worker's answer. Calls that overlap share it, so none pile up behind a worker that hangs."""
        if (kind := _ANSWER_TYPES[question]) not in self._answers:
            self.link.write(question())
            self._answers[kind] = self.loop.create_future()
        return self._answers[kind]

    def stall(self) -> None:
        """Take back the connections that are on their way to the worker, and send none until it answers."""
        self.stalled = True
        self.ask(link.Report)
        self.recall()

    def _receive(self, message: Any) -> None:
        self.has_reported, self.silence, self.stalled = True, 0.0, False
        if answer := self._answers.pop(type(message), None):
            answer.set_result(message)
        self._handle(message)
        self._deliver(())

    def _handle(self, message: Any) -> None:
        match message:
            case link.Closed(count):
                self.connections -= count
            case link.Heartbeat():
                self.heartbeat = message
                self._totals.update(dict(message.counts))
            case link.Readings():
                self.readings = message
            case link.FinishingJobs():
                self.finishing_jobs.set_result(None)
            case link.Failed() if self.started.done():
                self.failed = True
            case link.Ready():
                self.ready = message
                self.started.set_result(None)
            case link.Failed(reason, details):
                self.started.set_result(StartupError(reason, details))
            case link.Retire():
                self.loop.call_later(_RETIRE_DELAY, self._retire, self)

    def _ended(self, how: str) -> None:
        if not self.started.done():
            self.started.set_result(StartupError(f"The worker {how} before it was ready."))
        self.exited.set_result(how)

    @property
    def unresponsive(self) -> bool:
        return self.silence > _UNRESPONSIVE_AFTER

    @property
    def overdue(self) -> bool:
        """Whether connections have waited too long for the worker to pick them up."""
        return False

    def recall(self) -> None:  # noqa: B027
        """Return to the dispatcher the connections that the worker has not picked up."""

    def check(self) -> None:  # noqa: B027
        """Look for trouble that no message reports. The supervisor calls this several times a second."""

    @abstractmethod
    def take(self, child: StreamChannel) -> None: ...

    @abstractmethod
    async def stack(self) -> str:
        """The worker's current stack trace, which must be available even if its loop is blocked."""

    @abstractmethod
    def kill(self) -> None: ...

    @abstractmethod
    def _launch(self, control: socket.socket, hub: socket.socket) -> None: ...

    @abstractmethod
    def _link_closed(self) -> None: ...


class ThreadHandle(WorkerHandle):
    """A worker that is an event loop on a thread of the boss's own process."""

    def __init__(
        self, number: int, poller: PollerName, run: Callable[[socket.socket, socket.socket], Awaitable[None]]
    ) -> None:
        """`run` is called on the worker's loop, with the sockets of the control link and of the hub."""
        super().__init__(number)
        self._poller, self._run = poller, run

    def __str__(self) -> str:
        return f"Worker {self.number}"

    def take(self, child: StreamChannel) -> None:
        self._group.register(child)
        self.connections += 1

    async def stack(self) -> str:
        return "".join(traceback.format_stack(sys._current_frames().get(self._group.next().thread_id)))

    def kill(self) -> None:
        """A thread cannot be killed. Its loop is told to end, and the boss stops waiting for it."""
        self.link.abort()
        self._terminated.cancel()

    def _launch(self, control: socket.socket, hub: socket.socket) -> None:
        self._group = group = EventLoopGroup(1, name=f"worker-{self.number}", poller=self._poller)
        group.submit(self._run, control, hub)
        self._terminated = asyncio.wrap_future(group.terminated)
        self._terminated.add_done_callback(lambda _: self._ended("stopped"))

    def _link_closed(self) -> None:
        self.stalled = True
        self._group.shutdown_gracefully(timeout=_CLOSE_TIME)
