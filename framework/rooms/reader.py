"""What `room.subscribe()` returns: a room's events, for the app's own code to iterate."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Self

from framework.rooms.admission import find_start, forget_admission, since_for
from framework.rooms.backplane import BackplaneUnavailable
from framework.rooms.events import Announcements, RoomEvent
from framework.rooms.feed import Feed
from framework.rooms.subscriber import Departure, Subscriber

_MAX_UNREAD = 1024**2  # bytes. Past this a reader is held back, and past half of it gets no unordered message


class RoomReader(Subscriber):
    """A room's events, as an async iterator. A reader that falls behind is served from history.

    A removal of `user` ends it. So does one that came before it opened, but after the time `checked_at`.
    """

    def __init__(
        self, open_feed: Callable[[], Feed], since: str | None, user: str | None = None, checked_at: float = 0
    ) -> None:
        self.user, self._checked_at = user, checked_at
        self._open_feed = open_feed
        self._since = since
        self._feed: Feed | None = None  # while it is in the room
        self._entered = self._is_in_doubt = False
        self._events: deque[RoomEvent] = deque()
        self._size = 0
        self._arrived, self._has_space = asyncio.Event(), asyncio.Event()
        self._has_space.set()

    async def __aenter__(self) -> Self:
        self._feed = feed = self._open_feed()
        feed.attach(self)
        try:
            await feed.wait_in_sync(self)
            since = since_for(feed.name, self._since)
            cursor, first_event = await find_start(feed, self.user, since, feed.position)
            if feed.removals.include(feed.name, [self.user], self._checked_at):
                feed.expel(self)
        except BaseException:
            feed.remove(self)
            raise
        if feed.place(self, cursor) and first_event:
            self.deliver(first_event)
        self._entered = True
        feed.start(self)
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._feed:
            self._feed.remove(self)
        self._entered = False

    def __aiter__(self) -> AsyncIterator[RoomEvent]:
        return self if self._entered else self._enter_and_iterate()

    async def __anext__(self) -> RoomEvent:
        while not self._events:
            if self._is_in_doubt:
                raise BackplaneUnavailable("A removal from the room may have been missed. Subscribe again.")
            if not self._feed:
                raise StopAsyncIteration
            self._arrived.clear()
            await self._arrived.wait()
        event = self._events.popleft()
        self._size -= event.size
        if self._size <= _MAX_UNREAD // 2:
            self._has_space.set()
        return event

    def deliver(self, event: RoomEvent) -> None:
        if not event.position and self._size + event.size > _MAX_UNREAD // 2 and self._events:
            return
        self._events.append(event)
        self._size += event.size
        self._arrived.set()
        if self._size > _MAX_UNREAD and self._feed and event.position:
            self._has_space.clear()
            self._feed.hold_back(self, event.position)

    def announce(self, announcements: Announcements) -> None:
        for event in announcements.events:
            if self._size <= 2 * _MAX_UNREAD:
                self.deliver(event)
            elif self._events[-1].type != "gap":  # presence has no history to fall back on
                self.deliver(RoomEvent("gap", event.room, event.position))

    def removals_lost(self) -> None:
        if self.user and self._feed:
            self._is_in_doubt = True
            self._feed.remove(self)

    def departed(self, why: Departure) -> None:
        if why == "removed" and self._feed:
            forget_admission(self._feed, self.user)
        self._feed = None
        self._arrived.set()

    async def wait_until_ready(self) -> None:
        await self._has_space.wait()

    async def _enter_and_iterate(self) -> AsyncIterator[RoomEvent]:
        async with self:
            async for event in self:
                yield event
