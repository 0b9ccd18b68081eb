"""Sharing memory fairly: when a budget is spent, whoever holds the most of it loses first."""

import heapq
import itertools
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Owner = TypeVar("Owner", bound=Hashable)
Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

_serials = itertools.count()


class Shares(Generic[Owner]):
    """How much each owner holds, and which of them holds the most.

    The heap is brought up to date only when the largest is asked for, so it costs nothing within the budget.
    """

    __slots__ = ("total", "_sizes", "_changed", "_heap")

    def __init__(self) -> None:
        self.total = 0
        self._sizes: dict[Owner, int] = {}
        self._changed: dict[Owner, None] = {}  # owners whose present size is not in the heap
        self._heap: list[tuple[int, int, Owner]] = []  # negated size, serial, owner; some are out of date

    def add(self, owner: Owner, change: int) -> None:
        self.total += change
        if size := self._sizes.get(owner, 0) + change:
            self._sizes[owner] = size
            self._changed[owner] = None
        else:
            self._sizes.pop(owner, None)
            self._changed.pop(owner, None)
            self._limit_heap()

    def largest(self) -> Owner:
        """Of owners that hold the same amount, it is the one that has done so for longest."""
        self._limit_heap()
        heap = self._heap
        for owner in self._changed:
            heapq.heappush(heap, (-self._sizes[owner], next(_serials), owner))
        self._changed.clear()
        while self._sizes.get(heap[0][2]) != -heap[0][0]:
            heapq.heappop(heap)
        return heap[0][2]

    def _limit_heap(self) -> None:
        if len(self._heap) > 2 * len(self._sizes):  # most of it is out of date
            self._heap, self._changed = [], dict.fromkeys(self._sizes)


class FairStore(Generic[Owner, Key, Value]):
    """A mapping for each owner. Past `max_size`, the largest owner loses the entry that it put first."""

    def __init__(
        self,
        max_size: int,
        size_of: Callable[[Key, Value], int],
        evicted: Callable[[Value], object] | None = None,
    ) -> None:
        self.max_size = max_size
        self._entries: dict[Owner, OrderedDict[Key, Value]] = {}  # oldest first
        self._size_of = size_of
        self._evicted = evicted
        self._shares: Shares[Owner] = Shares()

    def put(self, owner: Owner, key: Key, value: Value) -> None:
        self.pop(owner, key)
        if owner not in self._entries:
            self._entries[owner] = OrderedDict()
        self._entries[owner][key] = value
        self._shares.add(owner, self._size_of(key, value))
        while self._shares.total > self.max_size:
            largest = self._shares.largest()
            oldest = self._remove(largest, next(iter(self._entries[largest])))
            if self._evicted:
                self._evicted(oldest)

    def pop(self, owner: Owner, key: Key) -> Value | None:
        return self._remove(owner, key) if key in self._entries.get(owner, ()) else None

    def clear(self, owner: Owner) -> None:
        for key in list(self._entries.get(owner, ())):
            self._remove(owner, key)

    def _remove(self, owner: Owner, key: Key) -> Value:
        value = self._entries[owner].pop(key)
        if not self._entries[owner]:
            del self._entries[owner]
        self._shares.add(owner, -self._size_of(key, value))
        return value
