"""One room on one loop: takes the backplane's pushes and gives each listener every message once, in order.

A listener is live when it stands where the feed does, and then gets each message as it comes. Otherwise
it is catching up: a task of its own gives it what it lacks, as fast as it takes it, from the feed's recent
messages or from history. Resuming, a lost push and a slow subscriber are all that same state.
"""

import asyncio
import itertools
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from enum import Enum, auto
from urllib.parse import parse_qsl

from framework.rooms.audience import Audience, Listener
from framework.rooms.backplane import (
    Backplane,
    BackplaneUnavailable,
    Cursor,
    Entry,
    Page,
    Presence,
    Push,
    RoomOptions,
    Snapshot,
)
from framework.rooms.events import EventType, RoomEvent

START, NOW = "start", "now"

_RECENT_LIMIT = 4 * 1024**2
_RETRY_DELAY = 0.2

_tokens = itertools.count()


class _Standing(Enum):
    ARRIVING = auto()
    LIVE = auto()


class Feed:
    def __init__(self, name: str, options: RoomOptions, backplane: Backplane, on_empty: Callable[[], object]):
        self.name = name
        self.position = Cursor("", 0)
        self.sockets: dict[object, Callable[[], None]] = {}  # those that have joined, and how each leaves
        self._options = options
        self._backplane = backplane
        self._on_empty = on_empty
        self._token = next(_tokens)
        self._listeners: dict[Listener, Cursor | _Standing] = {}  # a cursor for one that is catching up
        self._live = Audience()
        self._catching_up: dict[Listener, asyncio.Task[None]] = {}
        self._recent: deque[RoomEvent] = deque()  # up to `position`; kept only while someone is not live
        self._recent_size = 0
        self._pages: dict[Cursor, asyncio.Task[Page | None]] = {}
        self._roster: set[str] = set()
        self._tabs: Counter[str] = Counter()  # this loop's listeners for each member
        self._changed = asyncio.Event()
        backplane.subscribe(name, options, self._token)

    @property
    def members(self) -> list[str]:
        return list(self._roster.union(self._tabs))

    # Listeners

    async def add(self, listener: Listener, since: str | None) -> Cursor:
        """Take a listener in, and return where it stands. It gets no message before `start`."""
        if since and "=" in since:  # the cursors of several rooms
            since = dict(parse_qsl(since)).get(self.name, since)
        self._listeners[listener] = _Standing.ARRIVING
        try:
            while not self.position.epoch:
                if not self._backplane.available:
                    raise BackplaneUnavailable
                await self._changed.wait()
            if since == START:
                cursor = (await self._backplane.history(self.name, Cursor("", 0))).start
            else:
                cursor = Cursor.parse(since) if since and since != NOW else self.position
        except BaseException:
            self.remove(listener)
            raise
        if listener in self._listeners:
            self._listeners[listener] = cursor
            if since in (START, NOW):
                listener.deliver(RoomEvent("join", self.name, cursor))
            if listener.member is not None:
                self._count_tab(listener.member, 1)
        return cursor

    def start(self, listener: Listener) -> None:
        if (cursor := self._listeners.get(listener)) == self.position:
            self._go_live(listener)
        elif isinstance(cursor, Cursor):
            self.hold_back(listener, cursor)

    def hold_back(self, listener: Listener, cursor: Cursor) -> None:
        """Let a listener go on from `cursor` at its own pace."""
        if listener in self._listeners and listener not in self._catching_up:
            if self._listeners[listener] is _Standing.LIVE:
                self._live.remove(listener)
            self._listeners[listener] = cursor
            self._catching_up[listener] = asyncio.create_task(self._catch_up(listener), context=Context())

    def remove(self, listener: Listener) -> None:
        if not (standing := self._listeners.pop(listener, None)):
            return
        if standing is _Standing.LIVE:
            self._live.remove(listener)
        if task := self._catching_up.pop(listener, None):
            task.cancel()
        if standing is not _Standing.ARRIVING and listener.member is not None:
            self._count_tab(listener.member, -1)
        if not self._listeners:
            self._backplane.unsubscribe(self.name)
            self._on_empty()

    def close(self) -> None:
        for listener in list(self._listeners):
            self.remove(listener)

    def _count_tab(self, member: str, change: int) -> None:
        self._tabs[member] += change
        if not self._tabs[member]:
            del self._tabs[member]
            self._backplane.exit(self.name, member)
        elif self._tabs[member] == change:
            self._backplane.enter(self.name, member, self._options.leave_grace)

    def _go_live(self, listener: Listener) -> None:
        self._listeners[listener] = _Standing.LIVE
        self._live.add(listener)

    # Pushes

    def receive(self, push: Push) -> None:
        if isinstance(push, Snapshot):
            if push.token == self._token:  # or else it answers an earlier subscription
                self._synchronise(push)
        elif not self.position.epoch:
            pass  # it is older than the snapshot that is on its way
        elif isinstance(push, Presence):
            self._announce(push.member, push.present)
        else:
            self._broadcast(push)

    def wake(self) -> None:
        self._changed.set()
        self._changed.clear()

    def _broadcast(self, entry: Entry) -> None:
        self._move_to(Cursor(entry.cursor.epoch, entry.cursor.number - 1))
        event = RoomEvent("message", self.name, entry.cursor, entry.kind, entry.data)
        self.position = entry.cursor
        self._live.deliver(event)
        if len(self._live) < len(self._listeners):
            self._remember(event)
        elif self._recent:
            self._forget_recent()

    def _synchronise(self, snapshot: Snapshot) -> None:
        self._move_to(snapshot.cursor)
        for member in self._roster.symmetric_difference(snapshot.members):
            self._announce(member, member not in self._roster)
        self.wake()

    def _move_to(self, cursor: Cursor) -> None:
        """If that is not where we stand, pushes were lost, and everyone has catching up to do."""
        if cursor != self.position:
            for listener in list(self._live):
                self.hold_back(listener, self.position)
            self.position = cursor
            self._forget_recent()

    def _announce(self, member: str, present: bool) -> None:
        if present == (member in self._roster):
            return
        (self._roster.add if present else self._roster.discard)(member)
        kind: EventType = "join" if present else "leave"
        events: dict[Cursor, RoomEvent] = {}
        for listener, standing in list(self._listeners.items()):
            # Each is told its own cursor: a later one would make it skip messages if it resumed from there.
            if isinstance(cursor := self.position if standing is _Standing.LIVE else standing, Cursor):
                if cursor not in events:
                    events[cursor] = RoomEvent(kind, self.name, cursor, payload=member.encode())
                listener.deliver(events[cursor])

    def _remember(self, event: RoomEvent) -> None:
        self._recent.append(event)
        self._recent_size += event.size
        while self._recent_size - event.size > _RECENT_LIMIT:
            self._recent_size -= self._recent.popleft().size
        self.wake()

    def _forget_recent(self) -> None:
        self._recent.clear()
        self._recent_size = 0

    # Catching up

    async def _catch_up(self, listener: Listener) -> None:
        await listener.wait_until_ready()
        while isinstance(cursor := self._listeners.get(listener), Cursor) and cursor != self.position:
            events = self._recent_after(cursor) or await self._history_after(cursor)
            for event in events:
                if listener not in self._listeners:
                    return
                self._listeners[listener] = event.position
                listener.deliver(event)
                await listener.wait_until_ready()
            if not events:  # the listener is ahead of our pushes, or the backplane is away
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RETRY_DELAY):
                        await self._changed.wait()
        if self._catching_up.pop(listener, None):
            self._go_live(listener)

    def _recent_after(self, cursor: Cursor) -> list[RoomEvent]:
        lacking = self.position.number - cursor.number
        if cursor.epoch != self.position.epoch or not 0 < lacking <= len(self._recent):
            return []
        return list(itertools.islice(reversed(self._recent), lacking))[::-1]

    async def _history_after(self, cursor: Cursor) -> list[RoomEvent]:
        if cursor not in self._pages:  # after a deploy or an outage, many ask for the same page at once
            self._pages[cursor] = asyncio.create_task(self._fetch(cursor))
        if not (page := await asyncio.shield(self._pages[cursor])):
            return []
        epoch, first = page.start
        events = [
            RoomEvent("message", self.name, Cursor(epoch, number), kind, data)
            for number, (kind, data) in enumerate(page.messages, first + 1)
        ]
        if page.start == cursor:
            return events
        return self._recent_after(cursor) or [RoomEvent("gap", self.name, page.start), *events]

    async def _fetch(self, cursor: Cursor) -> Page | None:
        try:
            return await self._backplane.history(self.name, cursor)
        except BackplaneUnavailable:
            return None
        finally:
            del self._pages[cursor]
