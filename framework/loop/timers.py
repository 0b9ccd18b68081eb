"""The loop's timers, in a heap ordered by deadline.

asyncio's own heap compares `TimerHandle` objects in Python. This one holds tuples, which compare in C.
"""

import heapq
import itertools
import math
from asyncio import TimerHandle
from collections.abc import Iterator

_MIN_CANCELLED_TO_PURGE = 100


class Timers:
    __slots__ = ("next_due", "_heap", "_order", "_cancelled")

    def __init__(self) -> None:
        self.next_due = math.inf
        self._heap: list[tuple[float, int, TimerHandle]] = []
        self._order = itertools.count()  # equal deadlines fire in the order they were set
        self._cancelled = 0

    def __len__(self) -> int:
        """How many timers are still to fire."""
        return sum(not timer.cancelled() for _, _, timer in self._heap)

    def add(self, when: float, timer: TimerHandle) -> None:
        # A cancelled timer stays in the heap until it is due, or until half of the heap is cancelled.
        if self._cancelled > _MIN_CANCELLED_TO_PURGE and self._cancelled * 2 > len(self._heap):
            self._heap = [entry for entry in self._heap if not entry[2].cancelled()]
            heapq.heapify(self._heap)
            self._cancelled = 0
        heapq.heappush(self._heap, (when, next(self._order), timer))
        self.next_due = self._heap[0][0]

    def note_cancelled(self) -> None:
        self._cancelled += 1

    def pop_due(self, now: float) -> Iterator[TimerHandle]:
        heap = self._heap
        while heap and heap[0][0] <= now:
            timer = heapq.heappop(heap)[2]
            if timer.cancelled():
                self._cancelled -= 1
            else:
                yield timer
        self.next_due = heap[0][0] if heap else math.inf
