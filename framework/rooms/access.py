"""What a loop keeps so that access can be taken away: recent removals, and handlers to run again."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable
from contextvars import Context
from dataclasses import dataclass, field

from framework.rooms.backplane import BackplaneUnavailable

MAX_RECHECKS, MAX_RECHECKS_PER_ROOM = 64, 16  # room handlers that run again at once, on one loop

_MAX_REMOVALS = 10_000

Recheck = Callable[[], Awaitable[object]]


class RecentRemovals:
    """When this loop heard of each `room.remove`, in any room.

    A handler checks that a user may join, and joins a little later. A removal between the two finds nobody
    to remove, so the join looks for it here.
    """

    __slots__ = ("_times", "complete_since")

    def __init__(self) -> None:
        # By hash, as names can be long. A collision could only refuse a join that races with a removal.
        self._times: OrderedDict[int, float] = OrderedDict()
        self.complete_since = 0.0  # a removal from before this time may be missing here

    def add(self, room: str, member: str) -> None:
        self._times[key := hash((room, member))] = time.monotonic()
        self._times.move_to_end(key)
        if len(self._times) > _MAX_REMOVALS:
            self.complete_since = max(self.complete_since, self._times.popitem(last=False)[1])

    def time_of(self, room: str, member: str) -> float:
        return self._times.get(hash((room, member)), 0.0)

    def include(self, room: str, members: Iterable[str | None], since: float) -> bool:
        """Whether one of `members` has been removed since then. Raises a 503 if that is not known."""
        times = [self.time_of(room, member) for member in members if member is not None]
        if times and since < self.complete_since:
            raise BackplaneUnavailable
        return any(each >= since for each in times)


@dataclass(slots=True)
class _Queue:
    waiting: OrderedDict[Recheck, None] = field(default_factory=OrderedDict)
    tasks: set[asyncio.Task[None]] = field(default_factory=set)


class Rechecks:
    """Paces the room handlers that run again after a refresh or a gap.

    Each room has a queue, which a few tasks work through. Those tasks take turns at the loop's slots, so a
    large room holds only its share of them, and a small room waits for one slot and not for the large room.
    """

    __slots__ = ("_queues", "_slots")

    def __init__(self) -> None:
        self._queues: dict[str, _Queue] = {}
        self._slots = asyncio.Semaphore(MAX_RECHECKS)

    def add(self, room: str, recheck: Recheck) -> None:
        if not (queue := self._queues.get(room)):
            queue = self._queues[room] = _Queue()
        queue.waiting[recheck] = None
        if len(queue.tasks) < MAX_RECHECKS_PER_ROOM:
            queue.tasks.add(asyncio.create_task(self._work_through(room, queue), context=Context()))

    def discard(self, room: str, recheck: Recheck) -> None:
        if queue := self._queues.get(room):
            queue.waiting.pop(recheck, None)

    async def _work_through(self, room: str, queue: _Queue) -> None:
        await asyncio.sleep(0)  # an eager task factory would run this in the middle of the feed's work
        try:
            while queue.waiting:
                async with self._slots:
                    if queue.waiting:
                        await queue.waiting.popitem(last=False)[0]()
        finally:
            queue.tasks.discard(asyncio.current_task())
            if not queue.tasks:
                del self._queues[room]
