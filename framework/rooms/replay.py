"""Where a subscriber that is behind finds what it lacks: among recent messages, or in history."""

import asyncio
import itertools
from collections import deque
from weakref import WeakValueDictionary

from framework.counters import count
from framework.rooms.backplane import PAGE_COUNT, Backplane, BackplaneUnavailable, Cursor
from framework.rooms.events import RoomEvent

_RECENT_LIMIT = 4 * 1024**2


class _EventPage(list[RoomEvent]):
    """Consecutive events. Unlike a plain list it can be weakly referenced, and so cached while it is read."""


class Replay:
    """After a deploy or an outage many subscribers need the same page, so each page is fetched only once."""

    def __init__(self, room: str, backplane: Backplane, fetch_slots: asyncio.Semaphore) -> None:
        self._room = room
        self._backplane = backplane
        self._fetch_slots = fetch_slots
        self._recent: deque[RoomEvent] = deque()  # with no holes, up to the feed's position
        self._recent_size = 0
        self._fetches: dict[Cursor, asyncio.Task[_EventPage]] = {}
        self._pages: WeakValueDictionary[Cursor, _EventPage] = WeakValueDictionary()

    def remember(self, events: list[RoomEvent]) -> None:
        self._recent += events
        self._recent_size += (size := sum(event.size for event in events))
        while self._recent_size - size > _RECENT_LIMIT:
            self._recent_size -= self._recent.popleft().size

    def forget_recent(self) -> None:
        self._recent.clear()
        self._recent_size = 0

    async def after(self, cursor: Cursor) -> list[RoomEvent]:
        """The events after `cursor`, perhaps led by a gap. Empty if the backplane is out of reach."""
        if events := self._recent_after(cursor) or self._pages.get(cursor):
            return events
        if cursor not in self._fetches:
            self._fetches[cursor] = asyncio.create_task(self._fetch(cursor))
        events = await asyncio.shield(self._fetches[cursor])
        found = self._recent_after(cursor) or events
        if found and found[0].type == "gap":
            count("gaps")
        return found

    def _recent_after(self, cursor: Cursor) -> list[RoomEvent]:
        last = self._recent[-1].position if self._recent else None
        if last and last.epoch == cursor.epoch and 0 < last.number - cursor.number <= len(self._recent):
            return list(itertools.islice(reversed(self._recent), last.number - cursor.number))[::-1]
        return []

    async def _fetch(self, cursor: Cursor) -> _EventPage:
        try:
            await asyncio.sleep(0)  # an eager task factory would run this before `after` has stored the task
            async with self._fetch_slots:
                page = await self._backplane.history(self._room, cursor, PAGE_COUNT)
        except BackplaneUnavailable:
            return _EventPage()
        finally:
            del self._fetches[cursor]
        epoch, first = page.start.epoch, page.start.number
        events = _EventPage(
            RoomEvent("message", self._room, Cursor(epoch, number), *message)
            for number, message in enumerate(page.messages, first + 1)
        )
        if page.start == cursor:
            self._pages[cursor] = events
        else:
            events.insert(0, RoomEvent("gap", self._room, page.start))
        return events
