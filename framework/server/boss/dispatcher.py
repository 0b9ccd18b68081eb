"""Giving each accepted connection to the worker that has the fewest."""

from collections import deque
from collections.abc import Iterable, Sequence

from framework.channel import ListeningChannel, StreamChannel
from framework.channel.listening import BACKLOG
from framework.loop import FewestConnections
from framework.server.boss.handle import WorkerHandle

_WAITING_LIMIT = 128


class Dispatcher:
    """The boss's `WorkerGroup`. It can pause the listener, which leaves connections in the kernel's backlog.

    While no worker can take connections, up to `_WAITING_LIMIT` of them wait here, and then it pauses.

    It also pauses while every worker has a batch that it has not picked up. New connections could not be
    delivered yet anyway, and accepting them together later costs far less than waking for each.
    """

    def __init__(self, capacity: int, worker_limit: int) -> None:
        """The boss holds at most `capacity` connections, and gives one worker at most `worker_limit`."""
        self._capacity = capacity
        self._worker_limit = worker_limit
        self.workers: Sequence[WorkerHandle] = ()  # those that are serving, not starting or draining
        self.listener: ListeningChannel | None = None
        self._choose = FewestConnections()
        self._waiting: deque[StreamChannel] = deque()
        self._pacing_due = False

    @property
    def available(self) -> list[WorkerHandle]:
        return [each for each in self.workers if each.can_take and each.connections < self._worker_limit]

    @property
    def busy(self) -> bool:
        """Whether any accepted connection has yet to reach one of the workers."""
        return any(self._waiting or worker.handing_over for worker in self.workers)

    def use(self, workers: Sequence[WorkerHandle]) -> None:
        """From now on, connections go to these workers, including any still on their way to others."""
        former, self.workers = self.workers, workers
        for worker in former:
            if worker not in workers:
                worker.recall()
        self.retry()

    def register(self, channel: StreamChannel, /) -> None:
        if available := self.available:
            self._choose(available).take(channel)
        else:
            self._waiting.append(channel)
        if self.listener and self._is_full():
            self.listener.hold_input(self)
        elif self.listener and not self._pacing_due:
            self._pacing_due = True
            self.listener.loop.after_turn(self._pace)

    def retry(self, returned: Iterable[StreamChannel] = ()) -> None:
        """Try again to deliver the waiting connections, and any that a worker has `returned`."""
        self._waiting += returned
        while self._waiting and (available := self.available):
            self._choose(available).take(self._waiting.popleft())
        self._pace()

    def stop_accepting(self) -> None:
        """Closing the listener resets the connections in its backlog, so those are accepted first."""
        if self.listener:
            for _ in range(BACKLOG):
                if self._held() >= self._capacity or not self.listener.accept():
                    break
            self.listener.close()

    def close(self) -> None:
        while self._waiting:
            self._waiting.pop().abort()

    def _pace(self) -> None:
        """Pause or resume the listener, by the rules in the class's docstring."""
        self._pacing_due = False
        if self.listener:
            available = self.available
            if self._is_full() or (available and all(worker.handing_over for worker in available)):
                self.listener.hold_input(self)
            else:
                self.listener.release_input(self)

    def _is_full(self) -> bool:
        return len(self._waiting) >= _WAITING_LIMIT or self._held() >= self._capacity

    def _held(self) -> int:
        held = len(self._waiting)
        for worker in self.workers:
            held += worker.handing_over
        return held
