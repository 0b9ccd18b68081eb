"""Rooms' messages in memory, numbered, and bounded by count, by age and by their total size."""

import math
import secrets
import sys
from collections import defaultdict

from framework.rooms.backplane import NOWHERE, PAGE_SIZE, Cursor, Message, Page
from framework.rooms.backplanes.bounds import EVICTION_STEP, MESSAGE_OVERHEAD, ROOM_OVERHEAD
from framework.rooms.backplanes.hub.shares import Shares

# This takes a dropped message's place in the list, so that its data is freed before the list is shortened.
_DROPPED = 0.0, ("", b"", "")


class Log:
    """One room's stored messages, and the cursor of its latest message.

    A cursor is an epoch and a message's number. The epoch is random, and a room that is forgotten and made
    again gets a new one, so an old cursor is never mistaken for a place among the new messages.
    """

    __slots__ = ("name", "cursor", "pattern", "ttl", "length", "dropped_at", "_messages")

    def __init__(self, name: str) -> None:
        self.name = name
        self.cursor = Cursor(secrets.token_hex(6), 0)
        # This is the pattern of names, such as "chat:*", that gave the room its options. `History` adds up
        # the sizes of all the rooms that have the same pattern.
        self.pattern = ""
        self.ttl = 0.0
        self.length = 0
        self.dropped_at = -math.inf  # when the newest message that is gone had been published
        # Each entry is a time of expiry and a message. Only the last `length` entries are stored messages,
        # and any before them are `_DROPPED`. A deque would be large when empty, and slow to index.
        self._messages: list[tuple[float, Message]] = []

    @property
    def overhead(self) -> int:
        return ROOM_OVERHEAD + sys.getsizeof(self.name) - sys.getsizeof("")

    @property
    def next_expiry(self) -> float:
        return self._messages[-self.length][0] if self.length else math.inf

    def page(self, after: Cursor, count: int) -> Page:
        epoch, last = self.cursor.epoch, self.cursor.number
        oldest = last - self.length
        start = after.number if after.epoch == epoch and oldest <= after.number <= last else oldest
        index = len(self._messages) - (last - start)
        messages, size = [], 0
        for _, message in self._messages[index : index + count]:
            messages.append(message)
            if (size := size + len(message[1])) >= PAGE_SIZE:
                break
        return Page(Cursor(epoch, start), messages)

    def cursor_at(self, moment: float) -> Cursor:
        """Return the cursor from which to read all that was published since `moment`.

        If some of that may have been dropped, return `NOWHERE`, a cursor that gives its reader a `gap` event.
        """
        count = 0
        while count < self.length and self._messages[-1 - count][0] >= moment + self.ttl:
            count += 1
        if count == self.length and self.dropped_at >= moment:
            return NOWHERE
        return Cursor(self.cursor.epoch, self.cursor.number - count)

    def store(self, expiry: float, message: Message) -> int:
        """Returns the bytes that this adds."""
        self._messages.append((expiry, message))
        self.length += 1
        return len(message[1]) + MESSAGE_OVERHEAD + (self.overhead if self.length == 1 else 0)

    def drop_oldest(self) -> int:
        """Returns the bytes that this frees."""
        messages = self._messages
        (expiry, (_, data, _)), messages[-self.length] = messages[-self.length], _DROPPED
        self.dropped_at = expiry - self.ttl
        self.length -= 1
        if len(messages) >= 2 * self.length:
            del messages[: len(messages) - self.length]
        return len(data) + MESSAGE_OVERHEAD + (0 if self.length else self.overhead)


class History:
    """Keeps all logs within one size.

    Past that size, it takes the pattern whose rooms hold the most, and drops the oldest messages of that
    pattern's largest room. So neither one huge room nor a great many small ones can push out the others.
    """

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self._patterns: Shares[str] = Shares()
        self._logs: dict[str, Shares[Log]] = defaultdict(Shares)  # by pattern

    @property
    def size(self) -> int:
        return self._patterns.total

    def append(self, log: Log, keep: int, expiry: float, message: Message, pattern: str = "") -> list[Log]:
        """Number a message, and store it among the last `keep`. Returns the logs emptied to make space."""
        log.cursor = Cursor(log.cursor.epoch, log.cursor.number + 1)
        if not log.length:
            log.pattern = pattern
        change = log.store(expiry, message) if keep else 0
        while log.length > keep:
            change -= log.drop_oldest()
        if change:
            self._resize(log, change)
        emptied = []
        while self._patterns.total > self._max_size:
            log = self._logs[self._patterns.largest()].largest()
            # Finding the largest log costs more than dropping a message, so a long log loses several at once.
            self._resize(log, -sum(log.drop_oldest() for _ in range(1 + log.length // EVICTION_STEP)))
            if not log.length:
                emptied.append(log)
        return emptied

    def expire(self, log: Log, now: float) -> None:
        while log.next_expiry <= now:
            self._resize(log, -log.drop_oldest())

    def _resize(self, log: Log, change: int) -> None:
        self._logs[log.pattern].add(log, change)
        self._patterns.add(log.pattern, change)
