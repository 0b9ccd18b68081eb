"""One room on one loop: takes the backplane's pushes and gives each listener every message once, in order.

A listener is arriving until the feed knows where the room stands. It is live when it stands where the feed
does, and then gets each message as it comes. Otherwise it is behind: once started, a task of its own gives
it what it lacks, as fast as it takes it. Resuming, a lost push and a slow subscriber are all that same state.
"""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from urllib.parse import parse_qsl

from framework.rooms import backplane as pushes
from framework.rooms.audience import Audience
from framework.rooms.backplane import Backplane, BackplaneUnavailable, Cursor, Entry, Push, RoomOptions
from framework.rooms.events import RoomEvent
from framework.rooms.exclusions import Exclusions
from framework.rooms.listener import Departure, Listener
from framework.rooms.presence import Announcer, Change, Roster, Tabs
from framework.rooms.replay import Replay

START, NOW = "start", "now"

_NOWHERE = Cursor("", 0)
_RETRY_DELAY = 0.2

_tokens = itertools.count()


class Feed:
    __slots__ = (
        "name", "options", "position", "seats", "roster", "exclusions", "_tabs", "_backplane", "_fetch_slots",
        "_on_empty", "_token", "_ended", "_refused", "_arriving", "_behind", "_live", "_catching_up",
        "_replay", "_announcer", "_changed",
    )  # fmt: skip

    def __init__(
        self,
        name: str,
        options: RoomOptions,
        backplane: Backplane,
        fetch_slots: asyncio.Semaphore,
        on_empty: Callable[[], object],
    ) -> None:
        self.name = name
        self.options = options
        self.position = _NOWHERE
        self.seats: dict[object, Listener] = {}  # by the socket, or the guest, that joined
        self.roster = Roster()
        self._tabs = Tabs(name, backplane, options.leave_grace)
        self.exclusions = Exclusions()
        self._backplane = backplane
        self._fetch_slots = fetch_slots
        self._on_empty = on_empty
        self._token = next(_tokens)
        self._ended = self._refused = False
        self._arriving: dict[Listener, None] = {}
        self._behind: dict[Listener, Cursor] = {}
        self._live = Audience()
        self._catching_up: dict[Listener, asyncio.Task[None]] = {}
        self._replay: Replay | None = None  # only while someone is not live
        self._announcer = Announcer(name, self._places) if options.announce else None
        self._changed = asyncio.Event()
        backplane.subscribe(name, options, self._token)

    def __contains__(self, listener: Listener) -> bool:
        return listener in self._live.listeners or listener in self._behind or listener in self._arriving

    # Listeners

    async def add(self, listener: Listener, since: str | None) -> Cursor:
        """Take a listener in, and return where it stands. It gets no message before `start`.

        It may have been removed again by the time that this returns.
        """
        if since and "=" in since:  # cursors by room, and under no name what to do in any other
            cursors = dict(parse_qsl(since))
            since = cursors.get(self.name) or cursors.get("", NOW)
        self._arriving[listener] = None
        try:
            while not self.position.epoch and listener in self._arriving:
                if self._refused or not self._backplane.available:
                    raise BackplaneUnavailable
                await self._changed.wait()
            if since == START:
                cursor = (await self._backplane.history(self.name, _NOWHERE, 0)).start
            else:
                cursor = Cursor.parse(since) if since and since != NOW else self.position
        except BaseException:
            self.remove(listener)
            raise
        if listener in self._arriving:
            del self._arriving[listener]
            self._behind[listener] = cursor
            if since in (START, NOW):
                listener.deliver(RoomEvent("join", self.name, cursor))
            self._tabs.put(listener)
        return cursor

    def start(self, listener: Listener) -> None:
        if listener in self._catching_up:
            return
        if (cursor := self._behind.get(listener)) == self.position:
            self._go_live(listener)
        elif cursor:
            self.hold_back(listener, cursor)

    def hold_back(self, listener: Listener, cursor: Cursor) -> None:
        """Let a listener go on from `cursor` at its own pace."""
        if listener in self and listener not in self._catching_up:
            self._live.discard(listener)
            self._behind[listener] = cursor
            self._catching_up[listener] = asyncio.create_task(self._catch_up(listener), context=Context())

    def remove(self, listener: Listener, why: Departure = "left", min_grace: float = 0.0) -> None:
        if listener not in self:
            return
        self._arriving.pop(listener, None)
        self._behind.pop(listener, None)
        self._live.discard(listener)
        if task := self._catching_up.pop(listener, None):
            task.cancel()
        self.exclusions.forget(listener)
        self._tabs.discard(listener, 0.0 if why == "removed" else max(self.options.leave_grace, min_grace))
        if not (self._live.listeners or self._behind or self._arriving):
            self._backplane.unsubscribe(self.name)
            self._on_empty()
            self.wake()  # an `add` may be waiting for a snapshot, which will now never come
        listener.departed(why)

    def close(self) -> None:
        for listener in [*self._arriving, *self._behind, *self._live.listeners]:
            self.remove(listener)

    def newest_for(self, listener: Listener) -> Cursor:
        """A listener may know of more than the feed does, from history or from another worker."""
        place = self._behind.get(listener, self.position)
        return max(place, self.position) if place.epoch == self.position.epoch else self.position

    def update(self, listener: Listener, meta: str) -> None:
        listener.meta = meta
        if listener not in self._arriving:
            self._tabs.put(listener)

    def skip(self, listener: Listener, cursor: Cursor) -> None:
        """The message at `cursor` excludes `listener`, which matters if it must get that from history."""
        place = self.position if listener in self._live.listeners else self._behind.get(listener)
        if place and (place.epoch != cursor.epoch or place.number < cursor.number):
            self.exclusions.note(listener, cursor)

    def _go_live(self, listener: Listener) -> None:
        del self._behind[listener]
        self._live.add(listener)
        if self._ended:
            self._dismiss(listener, RoomEvent("end", self.name, self.position))

    def _dismiss(self, listener: Listener, last: RoomEvent) -> None:
        listener.deliver(last)
        self.remove(listener, "ended" if last.type == "end" else "removed")

    def _places(self) -> list[tuple[Listener, Cursor]]:
        return [*zip(self._live.listeners, itertools.repeat(self.position)), *self._behind.items()]

    # Pushes

    def receive(self, push: Push) -> None:
        if type(push) is Entry and self.position.epoch:
            self._broadcast(push.cursor, push.kind, push.data, self.exclusions.by_tag.get(push.exclude))
            return
        match push:
            case pushes.Snapshot(token=self._token):  # any other answers an earlier subscription
                self._move_to(push.cursor)
                self._announce(self.roster.replace(push.members))
                self._set_ended(push.ended)
                self.wake()
            case pushes.Refusal():
                self._refused = True
                self.wake()
            case _ if not self.position.epoch:
                pass  # it is older than the snapshot that is on its way
            case pushes.Presence(_, member, present, meta):
                self._announce(self.roster.set(member, meta) if present else self.roster.discard(member))
            case pushes.Signal(_, kind, data):
                self.signal(kind, data, exclude=None)
            case pushes.Removal(_, member):
                for listener in self._tabs.of(member):
                    cursor = self._behind.get(listener, self.position)
                    self._dismiss(listener, RoomEvent("leave", self.name, cursor, payload=member.encode()))
            case pushes.Ended():
                self._set_ended(True)

    def signal(self, kind: str, data: bytes, exclude: Listener | None) -> None:
        event = RoomEvent("message", self.name, None, kind, data)
        for listener in [*self._live.listeners, *self._behind]:
            if listener is not exclude:
                listener.deliver(event)

    def wake(self) -> None:
        self._changed.set()
        self._changed.clear()

    def _broadcast(self, cursor: Cursor, kind: str, data: bytes, excluded: Listener | None) -> None:
        position = self.position
        if cursor.number != position.number + 1 or cursor.epoch != position.epoch:
            self._move_to(Cursor(cursor.epoch, cursor.number - 1))
        if self._announcer and self._announcer.pending:
            self._announcer.send_some()  # so that a member is seen to join before it speaks
        event = RoomEvent("message", self.name, cursor, kind, data)
        self.position, self._ended = cursor, False
        self._live.deliver(event, excluded)
        if excluded and excluded in self._live.listeners:
            self.exclusions.take(excluded, cursor)
            excluded.deliver(RoomEvent("join", self.name, cursor))  # which only brings the cursor
        elif excluded:
            self.skip(excluded, cursor)
        if self._behind or self._arriving:
            self._open_replay().remember(event)
            self.wake()
        else:
            self._replay = None

    def _move_to(self, cursor: Cursor) -> None:
        """If that is not where we stand, pushes were lost, and everyone has catching up to do."""
        if cursor != self.position:
            for listener in list(self._live.listeners):
                self.hold_back(listener, self.position)
            self.position = cursor
            self._forget_recent()

    def _announce(self, changes: list[Change]) -> None:
        if self._announcer:
            self._announcer.add(changes)

    def _set_ended(self, ended: bool) -> None:
        self._ended = ended
        if ended:
            last = RoomEvent("end", self.name, self.position)
            for listener in list(self._live.listeners):
                self._dismiss(listener, last)

    # Catching up

    def _open_replay(self) -> Replay:
        self._replay = self._replay or Replay(self.name, self._backplane, self._fetch_slots)
        return self._replay

    def _forget_recent(self) -> None:
        if self._replay:
            self._replay.forget_recent()

    async def _catch_up(self, listener: Listener) -> None:
        await listener.wait_until_ready()
        while (start := self._behind.get(listener)) and start != self.position:
            for event in await self._open_replay().after(start):
                if not self._give(listener, event):
                    break
                await listener.wait_until_ready()
            if self._behind.get(listener) == start != self.position:  # wait for pushes, or for the backplane
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RETRY_DELAY):
                        await self._changed.wait()
                await listener.wait_until_ready()
        if self._catching_up.pop(listener, None):
            self._go_live(listener)
        if not (self._behind or self._arriving):
            self._replay = None

    def _give(self, listener: Listener, event: RoomEvent) -> bool:
        """History may be ahead of our pushes. A listener waits for those, as one of them may remove it."""
        if not (cursor := event.position) or listener not in self._behind:
            return False
        if event.type == "message":
            if cursor.epoch != self.position.epoch or cursor.number > self.position.number:
                return False
            if self.exclusions.take(listener, cursor):
                event = RoomEvent("join", self.name, cursor)
        self._behind[listener] = cursor
        listener.deliver(event)
        return True
