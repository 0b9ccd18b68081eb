"""Rooms' messages in memory, numbered, and bounded by count, by age and by their total size."""

import math
import secrets
import sys
import time
import zlib
from collections.abc import Iterator

from framework.rooms.backplane import PAGE_SIZE, Cursor, Page
from framework.rooms.backplanes.bounds import BUCKETS, MESSAGE_OVERHEAD, ROOM_OVERHEAD
from framework.rooms.backplanes.hub.shares import Shares

_DROPPED = 0.0, "", b""


class Log:
    """One room's position, and the stored messages that lead up to it."""

    __slots__ = ("name", "bucket", "cursor", "pattern", "ttl", "_messages", "_dropped")

    def __init__(self, name: str) -> None:
        self.name = name
        self.bucket = zlib.crc32(name.encode()) % BUCKETS
        self.cursor = Cursor(secrets.token_hex(6), 0)
        self.pattern = ""  # the pattern whose share of the history these messages count against
        self.ttl = 0.0
        # Each is (expiry, kind, data). It is a list, as a deque is large when empty and slow in the middle.
        self._messages: list[tuple[float, str, bytes]] = []
        self._dropped = 0  # how many at the front of the list are gone

    @property
    def length(self) -> int:
        return len(self._messages) - self._dropped

    @property
    def overhead(self) -> int:
        return ROOM_OVERHEAD + sys.getsizeof(self.name) - sys.getsizeof("")

    @property
    def next_expiry(self) -> float:
        return self._messages[self._dropped][0] if self._messages else math.inf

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

    def count_since(self, moment: float) -> int:
        """How many of the stored messages were published at `moment` or later."""
        count = 0
        while count < self.length and self._messages[-1 - count][0] >= moment + self.ttl:
            count += 1
        return count

    def store(self, expiry: float, kind: str, data: bytes) -> int:
        """Returns the bytes that this adds."""
        self._messages.append((expiry, kind, data))
        return len(data) + MESSAGE_OVERHEAD + (self.overhead if len(self._messages) == 1 else 0)

    def drop_oldest(self) -> int:
        """Returns the bytes that this frees."""
        data = self._messages[self._dropped][2]
        self._messages[self._dropped] = _DROPPED
        self._dropped += 1
        if self._dropped * 2 >= len(self._messages):
            del self._messages[: self._dropped]
            self._dropped = 0
        return len(data) + MESSAGE_OVERHEAD + (0 if self._messages else self.overhead)


class History:
    """Keeps all logs within one size.

    Past that size, it takes the pattern whose rooms hold the most, and drops the oldest message of that
    pattern's largest room. So neither one huge room nor a great many small ones can push out the others.
    """

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self._patterns: Shares[str] = Shares()
        self._logs: dict[str, Shares[Log]] = {}  # by pattern
        # By bucket, when the newest message that was dropped before its expiry had been published.
        self._dropped_at: dict[int, float] = {}

    @property
    def size(self) -> int:
        return self._patterns.total

    def append(self, log: Log, keep: int, expiry: float, kind: str, data: bytes, pattern: str = "") -> None:
        """Number a message, and store it among the last `keep`."""
        log.cursor = Cursor(log.cursor.epoch, log.cursor.number + 1)
        if not log.length:
            log.pattern = pattern
        change = log.store(expiry, kind, data) if keep else 0
        while log.length > keep:
            change -= self._drop_early(log)
        if change:
            self._resize(log, change)

    def shrink(self) -> Iterator[str]:
        """Drop messages until the rest fit, and yield the name of each room that this empties."""
        while self._patterns.total > self._max_size:
            log = self._logs[self._patterns.largest()].largest()
            self._resize(log, -self._drop_early(log))
            if not log.length:
                yield log.name

    def expire(self, log: Log, now: float) -> None:
        while log.next_expiry <= now:
            self._resize(log, -log.drop_oldest())

    def cursor_at(self, log: Log, moment: float) -> Cursor:
        count = log.count_since(moment)
        if count == log.length and self._dropped_at.get(log.bucket, -math.inf) >= moment:
            return Cursor("", 0)
        return Cursor(log.cursor.epoch, log.cursor.number - count)

    def _drop_early(self, log: Log) -> int:
        published = log.next_expiry - log.ttl
        if published > self._dropped_at.get(log.bucket, -math.inf):
            self._dropped_at[log.bucket] = min(published, time.monotonic())  # its `ttl` may have been lowered
        return log.drop_oldest()

    def _resize(self, log: Log, change: int) -> None:
        if log.pattern not in self._logs:
            self._logs[log.pattern] = Shares()
        self._logs[log.pattern].add(log, change)
        self._patterns.add(log.pattern, change)
