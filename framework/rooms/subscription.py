"""A room's events for code to iterate."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import Self

from framework.rooms.events import RoomEvent
from framework.rooms.feed import Feed

_SUBSCRIPTION_LIMIT = 1024**2


class Subscription:
    """A room's events, as an async iterator. A reader that falls behind is served from history."""

    member: str | None = None

    def __init__(self, open_feed: Callable[[], Feed], since: str | None) -> None:
        self._open_feed = open_feed
        self._since = since
        self._feed: Feed | None = None
        self._events: deque[RoomEvent] = deque()
        self._size = 0
        self._arrived, self._has_space = asyncio.Event(), asyncio.Event()
        self._has_space.set()

    async def __aenter__(self) -> Self:
        feed = self._open_feed()
        await feed.add(self, self._since)
        feed.start(self)
        self._feed = feed
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._feed:
            self._feed.remove(self)
        self._feed = None
        self._arrived.set()

    def __aiter__(self) -> AsyncIterator[RoomEvent]:
        return self if self._feed else self._enter_and_iterate()

    async def __anext__(self) -> RoomEvent:
        while not self._events:
            if not self._feed:
                raise StopAsyncIteration
            self._arrived.clear()
            await self._arrived.wait()
        event = self._events.popleft()
        self._size -= event.size
        if self._size <= _SUBSCRIPTION_LIMIT // 2:
            self._has_space.set()
        return event

    def deliver(self, event: RoomEvent) -> None:
        if event.type in ("join", "leave") and self._size > 2 * _SUBSCRIPTION_LIMIT:
            if self._events[-1].type == "gap":
                return
            event = RoomEvent("gap", event.room, event.position)  # presence has no history to fall back on
        self._events.append(event)
        self._size += event.size
        self._arrived.set()
        if self._size > _SUBSCRIPTION_LIMIT and self._feed:
            self._has_space.clear()
            self._feed.hold_back(self, event.position)

    async def wait_until_ready(self) -> None:
        await self._has_space.wait()

    async def _enter_and_iterate(self) -> AsyncIterator[RoomEvent]:
        async with self:
            async for event in self:
                yield event
