"""The queue in which work waits when the loop or the threads are busy.

There is one for each kind of work that waits for the loop (see `Scheduler`), and one for each function that
waits for a thread (see `framework.threads`). Work leaves a queue in one of three ways: it is started, its
client leaves, or it has waited for the timeout. Nothing is predicted from a queue's length or growth, so a
burst that can be served in time is never refused.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from typing import Generic, Literal, TypeVar

Item = TypeVar("Item")
Reason = Literal["queue", "client_left", "in_flight"]  # why work is refused; also a label in the metrics

QUEUE_TIMEOUT = 10.0
_SWEEP_INTERVAL = 0.1


class WaitQueue(Generic[Item]):
    """First in, first out, except that the place of an item that is dropped goes to the newest item.

    Without that exception, an overloaded server would start each request just as its client gave up, and
    answer nobody. The exception delays no item for longer than if the dropped one had been served.

    `has_left(item, seconds_waited)` says whether an item's client has gone. `drop(item, reason)` is called
    for each item that `take` will never return. A `timeout` of 0 means none.
    """

    __slots__ = ("_loop", "_timeout", "_has_left", "_drop", "_waiting", "_free_places", "_sweeping")

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        timeout: float,
        has_left: Callable[[Item, float], bool],
        drop: Callable[[Item, Reason], object],
    ) -> None:
        self._loop, self._timeout = loop, timeout or math.inf
        self._has_left, self._drop = has_left, drop
        self._waiting: deque[tuple[float, Item]] = deque()  # each with the time of its arrival
        self._free_places = 0.0  # at the front, where items were dropped
        self._sweeping = False  # whether a call of `_sweep` is scheduled

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, item: Item, waited: float = 0.0) -> None:
        """The seconds that `item` has already `waited` in another queue count towards its timeout."""
        if not self._waiting:
            self._free_places = 0.0
        self._waiting.append((self._loop.time() - waited, item))
        self._schedule_sweep()

    def take(self) -> tuple[Item, float] | None:
        """The next item to start, if there is one, and the seconds that it has waited."""
        now = self._loop.time()
        self._drop_from_front(now)
        while self._free_places >= 1 and self._waiting:
            arrived, item = self._waiting.pop()
            if not self._has_left(item, now - arrived):
                self._free_places -= 1
                return item, now - arrived
            self._drop(item, "client_left")
        if not self._waiting:
            return None
        arrived, item = self._waiting.popleft()
        return item, now - arrived

    def _drop_from_front(self, now: float) -> None:
        waiting = self._waiting
        while waiting:
            arrived, item = waiting[0]
            if self._has_left(item, now - arrived):
                reason: Reason = "client_left"
            elif now - arrived >= self._timeout:
                reason = "queue"
            else:
                return
            waiting.popleft()
            # A timeout frees only half a place. Each item that goes ahead can make another time out, so
            # with a whole place, a crowd that is only just too large would end up served newest first.
            places = self._free_places + (0.5 if reason == "queue" else 1.0)
            self._free_places = min(places, len(waiting))
            self._drop(item, reason)

    def _sweep(self) -> None:
        """Items are dropped on time even if nobody calls `take`, as when every thread is stuck."""
        self._drop_from_front(self._loop.time())
        self._sweeping = False
        self._schedule_sweep()

    def _schedule_sweep(self) -> None:
        if self._waiting and not self._sweeping:
            self._sweeping = True
            self._loop.call_later(min(_SWEEP_INTERVAL, self._timeout), self._sweep)
