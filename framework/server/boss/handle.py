"""The boss's view of one worker. Threads and processes differ in how they start, get connections and end."""

from __future__ import annotations

import asyncio
import socket
from abc import ABC, abstractmethod
from collections import deque
from contextlib import ExitStack
from typing import Any, Protocol

from framework.channel import StreamChannel
from framework.channel.link import open_link
from framework.loop import EventLoop
from framework.rooms.backplanes.hub.hub import Hub
from framework.server.errors import StartupError
from framework.server.ipc import link
from framework.server.settings import Settings

# systemd signals every process at once. That is a shutdown, which the boss must have time to hear of.
_RETIRE_DELAY = 0.5
_SUSPICIOUS_SILENCE = 1.0  # two heartbeats


class Overseer(Protocol):
    """What a handle needs of its supervisor."""

    loop: EventLoop
    settings: Settings
    hub: Hub
    tally: link.Tally
    ceiling: int  # on the connections of one worker

    def dispatch(self, child: StreamChannel) -> None:
        """Find a worker for a connection that this one has given back."""

    def worker_available(self) -> None:
        """A worker may have become able to take connections."""

    def retire(self, worker: WorkerHandle) -> None: ...


class WorkerHandle(ABC):
    """`started` gives `None` or the error. `exited` gives a phrase that says how it ended."""

    def __init__(self, supervisor: Overseer, number: int) -> None:
        self.supervisor = supervisor
        self.loop = supervisor.loop
        self.number = number  # a replacement takes over the number
        self.connections = 0
        self.details = ""  # what the worker says of its app
        self.heard = self.stalled = False
        self.failed = False  # in its shutdown
        self.memory = self.first_memory = 0
        self.readings = link.Readings({}, [])
        self._probe: asyncio.Future[list[str]] | None = None
        self.silence = self.lag = 0.0
        self.born = self.loop.time()
        self.started: asyncio.Future[StartupError | None] = self.loop.create_future()
        self.exited: asyncio.Future[str] = self.loop.create_future()
        self._reports: deque[asyncio.Future[None]] = deque()
        with ExitStack() as on_failure:
            ours, theirs = map(on_failure.enter_context, socket.socketpair())
            self._launch(theirs, on_failure.enter_context(supervisor.hub.connect()))
            on_failure.pop_all()
        self._link = open_link(self.loop, ours, link.ToBoss, self._receive, self._link_closed)

    def take(self, child: StreamChannel) -> None:
        self._pass(child)
        self.connections += 1

    def drain(self, restart: bool) -> None:
        self._link.write(link.Drain(restart))

    def send(self, message: link.Unready | link.Overdue) -> None:
        self._link.write(message)

    def probe(self) -> asyncio.Future[list[str]]:
        """Gives the names of the readiness checks that fail. Probes that overlap share one run of them."""
        if self._probe is None or self._probe.done():
            self._link.write(link.Probe())
            self._probe = self.loop.create_future()
        return self._probe

    def stall(self) -> None:
        """Give the worker no connections until it answers."""
        if not self.stalled:
            self.stalled = True
            self.report()
        self.recall()

    def report(self) -> asyncio.Future[None]:
        """Completes when the worker's metrics up to now have arrived."""
        if not (self._reports and self.unresponsive):  # a hung worker is not asked without end
            self._link.write(link.Report())
            self._reports.append(self.loop.create_future())
        return self._reports[-1]

    def _receive(self, message: Any) -> None:
        self.heard, self.silence = True, 0.0
        match message:
            case link.Closed(count):
                self.connections -= count
                if self.connections + count >= self.supervisor.ceiling:
                    self.supervisor.worker_available()
            case link.Heartbeat(lag, counts, asked, memory):
                self.lag, self.memory = lag, memory
                for key, gain in counts:
                    self.supervisor.tally[key] += gain
                if asked:
                    self._reports.popleft().set_result(None)
            case link.Readings():
                self.readings = message
            case link.Probed(failing) if self._probe:
                self._probe.set_result(failing)
            case link.ShutdownFailed():
                self.failed = True
            case link.Ready(details, memory):
                self.details, self.first_memory = details, memory
                self.started.set_result(None)
            case link.Failed(reason, details):
                self.started.set_result(StartupError(reason, details))
            case link.Retire():
                self.loop.call_later(_RETIRE_DELAY, self.supervisor.retire, self)
        if self.stalled:
            self.stalled = False
            self.supervisor.worker_available()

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
        return self.silence > _SUSPICIOUS_SILENCE

    @property
    def can_take(self) -> bool:
        return not self.stalled and self.connections < self.supervisor.ceiling

    @property
    def handing_over(self) -> int:
        """How many connections are on their way to the worker."""
        return 0

    def recall(self) -> None:  # noqa: B027
        """Give the dispatcher back what is on its way to the worker."""

    def check(self) -> None:  # noqa: B027
        """Called several times a second."""

    @abstractmethod
    async def stack(self) -> str: ...

    @abstractmethod
    def kill(self) -> None: ...

    @abstractmethod
    def _launch(self, control: socket.socket, hub: socket.socket) -> None: ...

    @abstractmethod
    def _pass(self, child: StreamChannel) -> None: ...

    @abstractmethod
    def _link_closed(self) -> None: ...
