"""Rooms' messages in memory, numbered and bounded by count, by age and by their total size."""

import secrets
import sys
from collections import OrderedDict

from framework.rooms.backplane import ENTRY_OVERHEAD, PAGE_SIZE, ROOM_OVERHEAD, Cursor, Page

_DROPPED = 0.0, "", b""


class Log:
    """One room's place, and the messages that lead up to it."""

    __slots__ = ("name", "cursor", "_messages", "_dropped")

    def __init__(self, name: str) -> None:
        self.name = name
        # A list, since a deque is large when empty and slow in the middle. Each is (expiry, kind, data).
        self._messages: list[tuple[float, str, bytes]] = []
        self._dropped = 0  # how many at its front are gone
        self.renumber()

    @property
    def length(self) -> int:
        return len(self._messages) - self._dropped

    @property
    def overhead(self) -> int:
        return ROOM_OVERHEAD + sys.getsizeof(self.name)

    @property
    def next_expiry(self) -> float:
        """Zero if there are no messages."""
        return self._messages[self._dropped][0] if self._messages else 0.0

    def renumber(self) -> None:
        self.cursor = Cursor(secrets.token_hex(6), 0)

    def page(self, after: Cursor, count: int) -> Page:
        epoch, last = self.cursor.epoch, self.cursor.number
        oldest = last - self.length
        start = after.number if after.epoch == epoch and oldest <= after.number <= last else oldest
        index = self._dropped + start - oldest
        messages, size = [], 0
        for _, kind, data in self._messages[index : index + count]:
            messages.append((kind, data))
            if (size := size + len(data)) >= PAGE_SIZE:
                break
        return Page(Cursor(epoch, start), messages)

    def store(self, expiry: float, kind: str, data: bytes) -> None:
        self._messages.append((expiry, kind, data))

    def drop_oldest(self) -> bytes:
        data = self._messages[self._dropped][2]
        self._messages[self._dropped] = _DROPPED
        self._dropped += 1
        if self._dropped * 2 >= len(self._messages):
            del self._messages[: self._dropped]
            self._dropped = 0
        return data


class History:
    """Counts what all logs cost. To shrink, the room that was published to longest ago loses messages."""

    def __init__(self, max_size: int) -> None:
        self.size = 0
        self._max_size = max_size
        self._logs: OrderedDict[Log, None] = OrderedDict()  # those that hold messages

    def append(self, log: Log, keep: int, expiry: float, kind: str, data: bytes) -> None:
        """Number a message, and store it among the last `keep`."""
        log.cursor = Cursor(log.cursor.epoch, log.cursor.number + 1)
        size = len(data) + ENTRY_OVERHEAD
        if keep and size + log.overhead <= self._max_size:
            self.size += size if log.length else size + log.overhead
            log.store(expiry, kind, data)
            self._logs[log] = None
            self._logs.move_to_end(log)
        else:
            keep = 0  # history has no holes, so what came before is of no use
        while log.length > keep:
            self._drop_oldest(log)

    def shrink(self, reserved: int) -> list[str]:
        """Leave `reserved` bytes of the size to other things. Returns the rooms that this emptied."""
        emptied = []
        while self.size > max(self._max_size - reserved, self._max_size // 4):
            self._drop_oldest(victim := next(iter(self._logs)))
            if not victim.length:
                emptied.append(victim.name)
        return emptied

    def expire(self, log: Log, now: float) -> None:
        while 0 < log.next_expiry <= now:
            self._drop_oldest(log)

    def _drop_oldest(self, log: Log) -> None:
        self.size -= len(log.drop_oldest()) + ENTRY_OVERHEAD
        if not log.length:
            self.size -= log.overhead
            del self._logs[log]
