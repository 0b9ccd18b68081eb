"""What the hub remembers for a while besides messages. Past its bound, each store forgets the oldest."""

from asyncio import TimerHandle
from collections import OrderedDict
from collections.abc import Callable, Hashable

from framework.loop import EventLoop
from framework.rooms.backplane import KEY_COST, KEY_LIFE, Cursor

_SWEEP_INTERVAL = 1.0
_NOTE_COST = 800  # with its timer


class Keys:
    """The cursor that each publisher's key was given. All live equally long, so one timer serves them."""

    def __init__(self, loop: EventLoop, limit: int) -> None:
        self._loop = loop
        self._limit = limit
        self._cursors: OrderedDict[bytes, tuple[float, Cursor]] = OrderedDict()

    @property
    def size(self) -> int:
        return len(self._cursors) * KEY_COST

    def get(self, key: bytes) -> Cursor | None:
        return self._cursors[key][1] if key in self._cursors else None

    def add(self, key: bytes, cursor: Cursor) -> None:
        if not self._cursors:
            self._loop.call_later(KEY_LIFE, self._sweep)
        self._cursors[key] = self._loop.now + KEY_LIFE, cursor
        if len(self._cursors) > self._limit:
            self._cursors.popitem(last=False)

    def _sweep(self) -> None:
        while self._cursors:
            if (left := next(iter(self._cursors.values()))[0] - self._loop.now) > 0:
                self._loop.call_later(max(left, _SWEEP_INTERVAL), self._sweep)
                return
            self._cursors.popitem(last=False)


class Notes:
    """Things that outlast their sockets: a member in its grace, a room that is empty or has ended."""

    def __init__(self, loop: EventLoop, max_size: int) -> None:
        self.size = 0
        self._loop = loop
        self._max_size = max_size
        self._notes: OrderedDict[Hashable, tuple[int, TimerHandle, Callable[[], object]]] = OrderedDict()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._notes

    def keep(self, key: Hashable, size: int, seconds: float, forgotten: Callable[[], object]) -> None:
        """`size` is what the note keeps in memory. `forgotten` is called when its time or space is up."""
        self.discard(key)
        self._notes[key] = size + _NOTE_COST, self._loop.call_later(seconds, self._forget, key), forgotten
        self.size += size + _NOTE_COST
        while self.size > self._max_size:
            self._forget(next(iter(self._notes)))

    def discard(self, key: Hashable) -> None:
        if note := self._notes.pop(key, None):
            self.size -= note[0]
            note[1].cancel()

    def _forget(self, key: Hashable) -> None:
        forgotten = self._notes[key][2]
        self.discard(key)
        forgotten()
