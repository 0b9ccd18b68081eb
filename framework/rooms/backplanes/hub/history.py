"""Rooms' messages in memory, numbered and bounded by count, by age and by their total size."""

import itertools
import secrets
from collections import OrderedDict, deque
from typing import NamedTuple

from framework.rooms.backplane import ENTRY_OVERHEAD, PAGE_COUNT, PAGE_SIZE, Cursor, Page, RoomOptions


class _Stored(NamedTuple):
    expires: float
    size: int
    kind: str
    data: bytes


class Log:
    """One room's place, and the messages that lead up to it."""

    __slots__ = ("cursor", "messages")

    def __init__(self) -> None:
        self.cursor = Cursor(secrets.token_hex(6), 0)
        self.messages: deque[_Stored] = deque()

    @property
    def next_expiry(self) -> float | None:
        return self.messages[0].expires if self.messages else None

    def page(self, after: Cursor) -> Page:
        epoch, last = self.cursor
        oldest = last - len(self.messages)
        start = after.number if after.epoch == epoch and oldest <= after.number <= last else oldest
        messages, size = [], 0
        for stored in itertools.islice(self.messages, start - oldest, start - oldest + PAGE_COUNT):
            messages.append((stored.kind, stored.data))
            if (size := size + len(stored.data)) >= PAGE_SIZE:
                break
        return Page(Cursor(epoch, start), messages)


class History:
    """Past `max_size`, the room that was published to longest ago loses its oldest messages."""

    def __init__(self, max_size: int) -> None:
        self.size = 0
        self._max_size = max_size
        self._rooms: OrderedDict[str, Log] = OrderedDict()  # those that hold messages

    def append(
        self, room: str, log: Log, options: RoomOptions, kind: str, data: bytes, now: float
    ) -> list[str]:
        """Number a message and store it. Returns the rooms that were emptied to make space."""
        log.cursor = Cursor(log.cursor.epoch, log.cursor.number + 1)
        stored = _Stored(now + options.ttl, len(data) + len(room.encode()) + ENTRY_OVERHEAD, kind, data)
        keep = options.history if stored.size <= self._max_size else 0
        if keep:
            log.messages.append(stored)
            self.size += stored.size
            self._rooms[room] = log
            self._rooms.move_to_end(room)
        while len(log.messages) > keep:
            self._drop_oldest(room, log)
        emptied = []
        while self.size > self._max_size:
            name, victim = next(iter(self._rooms.items()))
            self._drop_oldest(name, victim)
            if not victim.messages:
                emptied.append(name)
        return emptied

    def expire(self, room: str, log: Log, now: float) -> None:
        while log.messages and log.messages[0].expires <= now:
            self._drop_oldest(room, log)

    def _drop_oldest(self, room: str, log: Log) -> None:
        self.size -= log.messages.popleft().size
        if not log.messages:
            del self._rooms[room]
