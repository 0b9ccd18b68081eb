"""A handle is the boss's view of one worker: its state, and the control link to it.

Thread and process workers differ in how they start, receive connections and end. The handle for a process
is in `process_handle.py`.
"""

import asyncio
import socket
import sys
import traceback
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack
from typing import Any

from framework.channel import StreamChannel
from framework.channel.link import open_link
from framework.loop.event_loop import EventLoop, running_loop
from framework.server.errors import StartupError
from framework.server.ipc import link

# systemd stops a service by sending SIGTERM to all of its processes at once. Acting on a worker's `Retire` is
# delayed by this many seconds, so that the boss gets its own signal first and starts no replacement.
_RETIRE_DELAY = 0.5
_UNRESPONSIVE_AFTER = 1.0  # seconds without a message, which is two missed heartbeats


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
        self.stalled = False  # if true, it gets no connections until its next message
        self.failed = False  # whether its shutdown failed
        self.has_reported = False  # whether any message has come, which shows that the app's import is over
        self.silence = 0.0  # seconds since its last message, counted up by the supervisor
        # The latest values from the worker's messages.
        self.ready = link.Ready()
        self.lag = 0.0
        self.memory = 0
        self.readings = link.Readings({}, [])
        self._probe: asyncio.Future[list[str]] | None = None
        self._reports: deque[asyncio.Future[None]] = deque()

    def start(
        self,
        hub: socket.socket,
        totals: link.Totals,
        retry_dispatch: Callable[[Iterable[StreamChannel]], None],
        retire: Callable[["WorkerHandle"], None],
    ) -> None:
        """Launch the worker, and give it `hub` as its connection to the rooms' hub.

        Its metrics are added to `totals`. `retry_dispatch` is called with any connections that it gives back,
        and whenever it may have room for more. `retire` is called if it asks to be replaced.
        """
        self._totals, self._retry_dispatch, self._retire = totals, retry_dispatch, retire
        with ExitStack() as on_failure:
            on_failure.enter_context(hub)
            ours, theirs = map(on_failure.enter_context, socket.socketpair())
            self._launch(theirs, hub)
            on_failure.pop_all()
        self._link = open_link(self.loop, ours, link.ToBoss, self._receive, self._link_closed)

    def take(self, child: StreamChannel) -> None:
        self._pass(child)
        self.connections += 1

    def send(self, message: link.Drain | link.Unready) -> None:
        self._link.write(message)

    def probe(self) -> asyncio.Future[list[str]]:
        """Gives the names of the readiness checks that fail. Probes that overlap share one run of them."""
        if self._probe is None or self._probe.done():
            self._link.write(link.Probe())
            self._probe = self.loop.create_future()
        return self._probe

    def stall(self) -> None:
        """Take back the connections that are on their way to the worker, and send none until it answers."""
        if not self.stalled:
            self.stalled = True
            self.report()
        self.recall()

    def report(self) -> asyncio.Future[None]:
        """Completes when the worker's metrics up to now have arrived."""
        if not (self._reports and self.unresponsive):  # requests must not pile up behind a hung worker
            self._link.write(link.Report())
            self._reports.append(self.loop.create_future())
        return self._reports[-1]

    def _receive(self, message: Any) -> None:
        self.has_reported, self.silence = True, 0.0
        match message:
            case link.Closed(count):
                self.connections -= count
                self._retry_dispatch(())
            case link.Heartbeat(lag, counts, asked, memory):
                self.lag, self.memory = lag, memory
                for key, increment in counts:
                    self._totals[key] += increment
                if asked:
                    self._reports.popleft().set_result(None)
            case link.Readings():
                self.readings = message
            case link.Probed(failing) if self._probe:
                self._probe.set_result(failing)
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
        if self.stalled:
            self.stalled = False
            self._retry_dispatch(())

    def _ended(self, how: str) -> None:
        if not self.started.done():
            self.started.set_result(StartupError(f"The worker {how} before it was ready."))
        self.exited.set_result(how)

    @property
    def finished(self) -> bool:
        """Whether it is done with the app, and has only to exit."""
        return self._link.closing

    @property
    def unresponsive(self) -> bool:
        return self.silence > _UNRESPONSIVE_AFTER

    @property
    def can_take(self) -> bool:
        return not self.stalled

    @property
    def handing_over(self) -> int:
        """How many connections are on their way to the worker."""
        return 0

    def recall(self) -> None:  # noqa: B027
        """Return to the dispatcher the connections that the worker has not picked up."""

    def check(self) -> None:  # noqa: B027
        """Look for trouble that no message reports. The supervisor calls this several times a second."""

    @abstractmethod
    async def stack(self) -> str:
        """The worker's current stack trace, which must be available even if its loop is blocked."""

    @abstractmethod
    def kill(self) -> None: ...

    @abstractmethod
    def _launch(self, control: socket.socket, hub: socket.socket) -> None: ...

    @abstractmethod
    def _pass(self, child: StreamChannel) -> None: ...

    @abstractmethod
    def _link_closed(self) -> None: ...


class ThreadHandle(WorkerHandle):
    """A worker that is an event loop in the boss's own process."""

    def __init__(
        self,
        number: int,
        worker_loop: EventLoop,
        run: Callable[[socket.socket, socket.socket], Awaitable[None]],
    ) -> None:
        """`run` is called on `worker_loop`, with the sockets of the control link and of the hub."""
        super().__init__(number)
        self._worker_loop = worker_loop
        self._run = run

    def __str__(self) -> str:
        return f"Worker {self.number}"

    async def stack(self) -> str:
        return "".join(traceback.format_stack(sys._current_frames().get(self._worker_loop.thread_id)))

    def kill(self) -> None:
        """A thread cannot be killed. Its task is cancelled, which has no effect while its loop is blocked."""
        self._running.cancel()
        self._link.abort()

    def _launch(self, control: socket.socket, hub: socket.socket) -> None:
        self._running = self._worker_loop.submit(self._run, control, hub)

    def _pass(self, child: StreamChannel) -> None:
        self._worker_loop.register(child)

    def _link_closed(self) -> None:
        self._ended("stopped")
