"""One room on one loop: takes the backplane's pushes and gives each subscriber every message once, in order.

A subscriber is in one of three states:

- *Waiting*: it keeps the feed open, but has no place in the room yet, and gets no events.
- *Live*: it stands where the feed does, and gets each message as it comes.
- *Behind*: it stands at a cursor of its own. A task gives it what it lacks, as fast as it takes it.

Resuming, a lost push, a slow reader and a pause for a refresh all just leave a subscriber behind.

A cursor is an epoch and a number. The epoch changes whenever the backplane has lost its count of messages.

While the backplane is out of reach, a removal or a refresh may be missed. When it is back, it sends those
removals, and then a snapshot of the room: its cursor, its members and its count of refreshes. Nothing is
delivered until that snapshot has come.
"""

import asyncio
import itertools
import secrets
from contextlib import suppress
from contextvars import Context

from framework.rooms import backplane as pushes
from framework.rooms.access import RecentRemovals
from framework.rooms.backplane import NOWHERE, Backplane, BackplaneUnavailable, Cursor, Messages, Push
from framework.rooms.events import RoomEvent, cursor_event
from framework.rooms.options import RoomOptions
from framework.rooms.presence import Announcer, Change, LocalPresence, Roster
from framework.rooms.replay import Replay
from framework.rooms.subscriber import Departure, LiveSubscribers, Subscriber

_RETRY_DELAY = 0.2

_tokens = itertools.count()


class Feed:
    """`position` is the cursor of the latest message that this loop has heard of."""

    __slots__ = (
        "name", "options", "position", "backplane", "removals", "memberships", "roster", "in_sync",
        "refreshes", "_by_tag", "_presence", "_fetch_slots", "_feeds", "_token", "_missed_refresh", "_ended",
        "_has_failed", "_was_used", "_waiting", "_behind", "_live", "_catching_up", "_replay", "_announcer",
        "_changed",
    )  # fmt: skip

    def __init__(
        self,
        name: str,
        options: RoomOptions,
        backplane: Backplane,
        removals: RecentRemovals,
        fetch_slots: asyncio.Semaphore,
        feeds: dict[str, "Feed"],
    ) -> None:
        self.name = name
        self.options = options
        self.position = NOWHERE
        self.backplane, self.removals = backplane, removals
        self.memberships: dict[object, Subscriber] = {}  # by the socket or the peer that has joined
        self.roster = Roster()
        self._by_tag: dict[str, Subscriber] = {}
        self._presence = LocalPresence(name, backplane, options.leave_grace)
        self._fetch_slots = fetch_slots
        self._feeds = feeds  # those of this loop, which it leaves with its last subscriber
        self._token = next(_tokens)
        self.in_sync = False  # whether a snapshot has come since the backplane was last out of reach
        self.refreshes = 0  # how many the room has had in this epoch
        self._missed_refresh = False  # whether the next snapshot counts as one, whatever its count says
        self._ended = False
        self._has_failed = False  # whether the backplane has said that it cannot subscribe for now
        self._was_used = False  # whether it has given out a cursor, with which a client may come back
        self._waiting: dict[Subscriber, None] = {}
        self._behind: dict[Subscriber, Cursor] = {}
        self._live = LiveSubscribers()
        self._catching_up: dict[Subscriber, asyncio.Task[None]] = {}
        self._replay: Replay | None = None  # only while someone is not live
        self._announcer = Announcer(name, self._cursors) if options.announce else None
        self._changed: asyncio.Event | None = None  # only while someone waits
        backplane.subscribe(name, options, self._token)

    def __contains__(self, subscriber: Subscriber) -> bool:
        return subscriber in self._live.all or subscriber in self._behind or subscriber in self._waiting

    @property
    def subscriber_count(self) -> int:
        return len(self._live.all) + len(self._behind)

    # Taking a subscriber in

    def attach(self, subscriber: Subscriber) -> None:
        """Keep the feed open for a subscriber that has no place yet."""
        self._waiting[subscriber] = None

    async def wait_in_sync(self, subscriber: Subscriber) -> None:
        """For a subscriber that has no place yet, wait until the room's pushes are known to arrive."""
        while not self.in_sync and subscriber in self._waiting:
            if self._has_failed or not self.backplane.available:
                raise BackplaneUnavailable
            await self._wait_for_change()

    def place(self, subscriber: Subscriber, cursor: Cursor) -> bool:
        """Put a waiting subscriber in the room. Returns False if it has been removed meanwhile."""
        if subscriber not in self._waiting:
            return False
        del self._waiting[subscriber]
        self._behind[subscriber] = cursor
        self._was_used = True
        self._presence.put(subscriber)
        return True

    # Subscribers

    def start(self, subscriber: Subscriber) -> None:
        """Let messages flow to a subscriber, as far as its `paused_at` allows."""
        if subscriber in self._catching_up or not (cursor := self._behind.get(subscriber)):
            return
        if cursor == self.position:
            self._go_live(subscriber)
        else:
            self.hold_back(subscriber, cursor)

    def pause(self, subscriber: Subscriber) -> None:
        """Call this when a subscriber has set its `paused_at`."""
        if subscriber in self._live.all:
            self._live.discard(subscriber)
            self._behind[subscriber] = self.position

    def hold_back(self, subscriber: Subscriber, cursor: Cursor) -> None:
        """Let a subscriber go on from `cursor` at its own pace."""
        if subscriber in self and subscriber not in self._catching_up:
            self._live.discard(subscriber)
            self._behind[subscriber] = cursor
            self._catching_up[subscriber] = asyncio.create_task(self._catch_up(subscriber), context=Context())

    def remove(self, subscriber: Subscriber, why: Departure = "left", min_grace: float = 0.0) -> None:
        if subscriber not in self:
            return
        self._waiting.pop(subscriber, None)
        self._behind.pop(subscriber, None)
        self._live.discard(subscriber)
        if task := self._catching_up.pop(subscriber, None):
            task.cancel()
        self._by_tag.pop(subscriber.tag, None)
        grace = 0.0 if why == "removed" else max(self.options.leave_grace, min_grace)
        self._presence.discard(subscriber, grace)
        if not (self._live.all or self._behind or self._waiting):
            self.backplane.unsubscribe(self.name, self._was_used)
            del self._feeds[self.name]
            self._announcer = None  # it refers to this feed, and the cycle would keep both in memory
            self._wake()  # someone may be waiting for a snapshot, which will now never come
        subscriber.departed(why)

    def expel(self, subscriber: Subscriber) -> None:
        """Carry out a `room.remove`. A subscriber that has a member is sent that member's `leave`."""
        if subscriber.member is not None:
            payload = subscriber.member.encode()
            subscriber.deliver(RoomEvent("leave", self.name, self.cursor_of(subscriber), payload=payload))
        self.remove(subscriber, "removed")

    def close(self) -> None:
        for subscriber in self._everyone():
            self.remove(subscriber)

    def cursor_of(self, subscriber: Subscriber) -> Cursor:
        return self._behind.get(subscriber, self.position)

    def newest_for(self, subscriber: Subscriber) -> Cursor:
        """Where the room stands. A subscriber may know of more than the feed does, from another worker."""
        cursor = self.cursor_of(subscriber)
        return max(cursor, self.position) if cursor.epoch == self.position.epoch else self.position

    def meta_changed(self, subscriber: Subscriber) -> None:
        if subscriber not in self._waiting:
            self._presence.put(subscriber)

    def add_tag(self, subscriber: Subscriber) -> str:
        """Make a random tag. A message that excludes `subscriber` carries it, also in history."""
        self._by_tag[tag := secrets.token_hex(8)] = subscriber
        return tag

    def _go_live(self, subscriber: Subscriber) -> None:
        if subscriber.paused_at is None:
            del self._behind[subscriber]
            self._live.add(subscriber)
            if self._ended:
                self._end_for([subscriber])

    def _everyone(self) -> list[Subscriber]:
        return [*self._waiting, *self._behind, *self._live.all]

    def _cursors(self) -> list[tuple[Subscriber, Cursor]]:
        return [*zip(self._live.all, itertools.repeat(self.position)), *self._behind.items()]

    # Pushes

    def receive(self, push: Push) -> None:
        match push:
            case Messages():
                self.broadcast(push)
            case pushes.Snapshot(token=self._token):  # any other answers an earlier subscription
                self._apply_snapshot(push)
            case pushes.SubscribeFailed():
                self._has_failed = True
                self._wake()
            case pushes.Removal(_, member):
                for subscriber in self._presence.of(member):
                    self.expel(subscriber)
            case pushes.Interrupted():
                self.in_sync = False
                self._wake()
            case pushes.RemovalsLost():
                self._missed_refresh = True
                for subscriber in self._everyone():
                    subscriber.removals_lost()
            case _ if not self.in_sync:
                pass  # the snapshot that is on its way covers it
            case pushes.Refresh(_, count):
                self.refreshes = count
                self._refresh()
            case pushes.Presence(_, member, present, meta):
                self._announce(self.roster.set(member, meta) if present else self.roster.discard(member))
            case pushes.Ephemeral(_, kind, data, exclude):
                event, excluded = RoomEvent("message", self.name, None, kind, data), self._by_tag.get(exclude)
                for subscriber in [*self._live.all, *self._behind]:
                    if subscriber is not excluded:
                        subscriber.deliver(event)
            case pushes.Ended():
                self._set_ended(True)

    def _refresh(self) -> None:
        """Pause each subscriber where the refresh happened, or at its own cursor if that is unknown."""
        for subscriber in self._everyone():
            subscriber.refresh(self.position if self.in_sync else self.cursor_of(subscriber))

    def _apply_snapshot(self, snapshot: pushes.Snapshot) -> None:
        self.in_sync = False
        self._missed_refresh |= snapshot.refreshes != self.refreshes
        if self._missed_refresh and snapshot.cursor.epoch == self.position.epoch:
            self._refresh()
        self._move_to(snapshot.cursor)
        self.in_sync, self.refreshes = True, snapshot.refreshes
        self._has_failed = self._missed_refresh = False
        for membership in self.memberships.values():
            membership.store_meta()
        self._announce(self.roster.replace(snapshot.members))
        self._set_ended(snapshot.ended)
        self._wake()

    def broadcast(self, push: Messages) -> None:
        if not self.position.epoch:  # the first snapshot has yet to come, and covers them
            return
        if push.start != self.position:
            self._move_to(push.start)
        if not self.in_sync:
            self._hold_back_all()
        if self._announcer and self._announcer.pending:
            self._announcer.send_some()  # so that a member is seen to join before it speaks
        events: list[RoomEvent] = []
        for number, (kind, data, exclude) in enumerate(push.messages, push.start.number + 1):
            event = RoomEvent("message", self.name, Cursor(push.start.epoch, number), kind, data, exclude)
            if exclude in self._by_tag:  # it goes by itself, after those that came before it
                self._deliver(events)
                self._deliver([event], self._by_tag.get(exclude))
                events = []
            else:
                events.append(event)
        self._deliver(events)

    def _deliver(self, events: list[RoomEvent], excluded: Subscriber | None = None) -> None:
        if not (events and (cursor := events[-1].position)):
            return
        self.position, self._ended = cursor, False
        self._live.deliver(events, excluded)
        if excluded and excluded in self._live.all:
            excluded.deliver(cursor_event(self.name, cursor))
        if self._behind or self._waiting:
            self._open_replay().remember(events)
            self._wake()
        else:
            self._replay = None

    def _move_to(self, cursor: Cursor) -> None:
        """If that is not where the feed stands, pushes were lost, and everyone has catching up to do."""
        if cursor == self.position:
            return
        if cursor.epoch != self.position.epoch:
            # The backplane has lost its data, and perhaps a refresh with it. Subscribers that have a place
            # will get a gap, which runs their handlers again. Those still waiting are refreshed here instead.
            self.refreshes = 0
            for subscriber in list(self._waiting):
                subscriber.refresh(self.position)
        self._hold_back_all()
        self.position = cursor
        if self._replay:
            self._replay.forget_recent()

    def _hold_back_all(self) -> None:
        for subscriber in list(self._live.all):
            self.hold_back(subscriber, self.position)

    def _announce(self, changes: list[Change]) -> None:
        if self._announcer:
            self._announcer.add(changes)

    def _set_ended(self, ended: bool) -> None:
        self._ended = ended
        if ended:
            self._end_for(list(self._live.all))

    def _end_for(self, subscribers: list[Subscriber]) -> None:
        event = RoomEvent("end", self.name, self.position)
        for subscriber in subscribers:
            subscriber.deliver(event)
            self.remove(subscriber, "ended")

    def _wake(self) -> None:
        if self._changed:
            self._changed.set()
            self._changed = None

    async def _wait_for_change(self) -> None:
        self._changed = self._changed or asyncio.Event()
        await self._changed.wait()

    # Catching up

    def _open_replay(self) -> Replay:
        self._replay = self._replay or Replay(self.name, self.backplane, self._fetch_slots)
        return self._replay

    async def _catch_up(self, subscriber: Subscriber) -> None:
        await asyncio.sleep(0)  # an eager task factory would run this before `hold_back` has stored the task
        await subscriber.wait_until_ready()
        while start := self._lacks_after(subscriber):
            if not self.in_sync:
                await self._wait_for_change()
                continue
            for event in await self._open_replay().after(start):
                if not self._give(subscriber, event):
                    break
                await subscriber.wait_until_ready()
            if self._lacks_after(subscriber) == start:  # wait for pushes, or for the backplane
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RETRY_DELAY):
                        await self._wait_for_change()
                await subscriber.wait_until_ready()
        if self._catching_up.pop(subscriber, None):
            self._go_live(subscriber)
        if not (self._behind or self._waiting):
            self._replay = None

    def _lacks_after(self, subscriber: Subscriber) -> Cursor | None:
        """The subscriber's cursor, unless it has reached the feed's position or its own pause."""
        cursor, pause = self.cursor_of(subscriber), subscriber.paused_at
        is_paused = pause and pause.epoch == cursor.epoch and pause.number <= cursor.number
        return None if is_paused or cursor == self.position else cursor

    def _give(self, subscriber: Subscriber, event: RoomEvent) -> bool:
        """History may be ahead of the pushes. A subscriber waits for those, as one of them may remove it."""
        if not (cursor := event.position) or subscriber not in self._behind or not self.in_sync:
            return False
        if event.type == "message":
            for limit in self.position, subscriber.paused_at:
                if limit and (cursor.epoch != limit.epoch or cursor.number > limit.number):
                    return False
        self._behind[subscriber] = cursor
        is_excluded = event.exclude and event.exclude == subscriber.tag
        subscriber.deliver(cursor_event(self.name, cursor) if is_excluded else event)
        return True
