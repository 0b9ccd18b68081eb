"""Giving each accepted connection to the worker that has the fewest."""

from collections import deque
from collections.abc import Iterable, Sequence

from framework.channel import ListeningChannel, StreamChannel
from framework.channel.listening import BACKLOG
from framework.loop import FewestConnections
from framework.server.boss.handle import WorkerHandle

_PENDING_LIMIT = 256  # the most connections that may be on their way to one worker


class Dispatcher:
    """The boss's `WorkerGroup`. It gathers the connections of one turn of the loop, and then delivers them.

    It pauses the listener, which leaves connections in the kernel's backlog, unless some worker could take
    one at once. A worker that has yet to pick up its last batch could not. Accepting those connections
    together later costs far less than waking for each.
    """

    listener: ListeningChannel

    def __init__(self, capacity: int, worker_limit: int) -> None:
        """The boss holds at most `capacity` connections, and gives one worker at most `worker_limit`."""
        self._capacity = self._room = capacity  # `_room` is what the hand-offs have left for `_waiting`
        self._worker_limit = worker_limit
        self.workers: Sequence[WorkerHandle] = ()  # those that are serving, not starting or draining
        self._choose = FewestConnections()
        self._waiting: deque[StreamChannel] = deque()

    @property
    def available(self) -> list[WorkerHandle]:
        return list(filter(self._can_take, self.workers))

    @property
    def has_free_worker(self) -> bool:
        """Whether some worker could take a connection at once."""
        return any(not worker.pending and self._can_take(worker) for worker in self.workers)

    @property
    def busy(self) -> bool:
        """Whether any accepted connection has yet to reach one of the workers."""
        return any(self._waiting or worker.pending for worker in self.workers)

    def use(self, workers: Sequence[WorkerHandle]) -> None:
        """From now on, connections go to these workers, including any still on their way to others."""
        former, self.workers = self.workers, workers
        for worker in former:
            if worker not in workers:
                worker.recall()
        self.deliver()

    def register(self, channel: StreamChannel, /) -> None:
        if not self._waiting:
            self.listener.loop.call_soon(self.deliver)
        self._waiting.append(channel)
        if len(self._waiting) >= self._room:
            self.listener.hold_input(self)

    def deliver(self, returned: Iterable[StreamChannel] = ()) -> None:
        """Deliver the waiting connections, and any that a worker has `returned`, as far as there is room."""
        self._waiting += returned
        available = self.available
        while self._waiting and available:
            (worker := self._choose(available)).take(self._waiting.popleft())
            if not self._can_take(worker):
                available.remove(worker)
        self._room = self._capacity - sum(worker.pending for worker in self.workers)
        if self._room > 0 and self.has_free_worker:
            self.listener.release_input(self)
        else:
            self.listener.hold_input(self)

    def stop_accepting(self) -> None:
        """Closing the listener resets the connections in its backlog, so those are accepted first."""
        for _ in range(min(BACKLOG, self._room - len(self._waiting))):
            if not self.listener.accept():
                break
        self.listener.close()

    def close(self) -> None:
        while self._waiting:
            self._waiting.pop().abort()

    def _can_take(self, worker: WorkerHandle) -> bool:
        has_room = worker.connections < self._worker_limit and worker.pending < _PENDING_LIMIT
        return has_room and not worker.stalled
