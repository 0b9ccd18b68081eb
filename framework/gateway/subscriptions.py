"""A gateway client's subscriptions to rooms.

A subscription is a membership that exists before the room's handler runs, so that a removal or a refresh
reaches a handler that is still deciding. Each run of the handler is a *check*. It passes if the handler joins
and returns; then the client is sent the room's state, and the room's events flow.

A subscription is *paused* whenever it is not known that the peer may hear what comes next: at first, and
after each refresh and each gap, until a check has passed. Messages wait in the feed meanwhile.
"""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass

from msgspec import Raw

from framework.gateway import wire
from framework.gateway.peer import Peer
from framework.gateway.protocol import GatewayProtocol
from framework.gateway.recorder import Recorder
from framework.gateway.registry import HandlerRegistry
from framework.http.errors import HTTPException
from framework.rooms.admission import find_start, first_admission, forget_admission
from framework.rooms.backplane import NOWHERE, BackplaneUnavailable, Cursor
from framework.rooms.events import Announcements, RoomEvent
from framework.rooms.limits import id_json
from framework.rooms.membership import HeldEvents, Membership, deciding
from framework.rooms.room import Room
from framework.rooms.subscriber import Departure, Subscriber

REMOVED = "You have been removed from the room."

_MAX_HELD = 512  # events that one pause keeps

RunAgain = Callable[["Subscription"], Awaitable[object]]


@dataclass(slots=True)
class _Pause:
    """No message after `cursor` is sent until a check that began after this pause has passed.

    `held` has the events that history does not keep. It is `None` if they are not being kept, in which case
    the client needs the whole state and the list of who is present.
    """

    cursor: Cursor
    held: HeldEvents | None
    is_checking: bool = False


class _EndedSubscription(Subscriber):
    """What lets a peer follow a room's job after `room.end()`, which a job often calls.

    It waits in the room's feed, where it gets no events but still learns of each refresh.
    """

    def __init__(self, subscription: "Subscription") -> None:
        self.feed, self.members = subscription.feed, (subscription.member, subscription.user)
        self.time, self.is_stale = time.monotonic(), False
        self.feed.attach(self)

    def refresh(self, cursor: Cursor) -> None:
        self.is_stale = True


class Subscriptions:
    """Those of one socket."""

    __slots__ = (
        "protocol", "recorder", "handlers", "client", "by_room", "is_suspended", "_failed", "ended",
        "_rooms_at_close", "_changed",
    )  # fmt: skip

    def __init__(self, protocol: GatewayProtocol, recorder: Recorder, handlers: HandlerRegistry) -> None:
        self.protocol, self.recorder, self.handlers = protocol, recorder, handlers
        self.client = ""  # a digest of the secret that all of a tab's connections have, if its hello gave one
        self.by_room: dict[str, Subscription] = {}
        self.is_suspended = False
        self._failed: tuple[str, ...] = ()  # rooms whose subscription ended with an error that may pass
        self.ended: dict[str, _EndedSubscription] = {}
        self._rooms_at_close: dict[str, Room] | None = None
        self._changed: asyncio.Event | None = None  # while a job's follower waits for a room's handler

    def rooms(self) -> dict[str, Room]:
        """They stay listed when the socket closes, as a call that has begun may yet ask for its room."""
        joined = {name: each.room for name, each in self.by_room.items() if each.has_joined}
        return self._rooms_at_close or joined

    def room(self, name: str) -> Room:
        if (subscription := self.by_room.get(name)) and subscription.has_joined:
            return subscription.room
        if self._rooms_at_close and name in self._rooms_at_close:
            return self._rooms_at_close[name]
        if name in self._failed:
            detail = f"The subscription to {name!r:.80} has failed for now."
            raise HTTPException(503, detail, {"retry-after": "1"})
        raise HTTPException(403, f"You are not subscribed to {name!r:.80}.")

    async def wait_for_check(self, name: str) -> None:
        """Wait while the subscription to that room is paused."""
        while (subscription := self.by_room.get(name)) and subscription.paused_at:
            self._changed = self._changed or asyncio.Event()
            await self._changed.wait()

    def notify_followers(self) -> None:
        if self._changed:
            self._changed.set()
            self._changed = None

    def add(self, peer: Peer, request: wire.Subscribe, run_again: RunAgain) -> "Subscription":
        self.cancel(request.room)
        if len(self.by_room) >= (limit := self.handlers.max_subscriptions):
            raise HTTPException(429, f"A socket may have {limit} subscriptions at once.")
        subscription = Subscription(self, peer, request, run_again)
        if self._rooms_at_close is None:
            self.by_room[request.room] = subscription
        if self.is_suspended:
            subscription.disconnect(returning=True)
        else:
            subscription.watch(self.protocol.connection)
        return subscription

    def cancel(self, name: str) -> None:
        """The client no longer wants that room, or has asked for it anew."""
        self._failed = tuple(each for each in self._failed if each != name)
        self._forget_ended(name)
        if subscription := self.by_room.get(name):
            self.end(subscription)

    def end(self, subscription: "Subscription", error: HTTPException | None = None) -> None:
        """A client that believes itself subscribed is told of the `error`."""
        name = subscription.room.name
        if self.by_room.get(name) is not subscription:
            return
        del self.by_room[name]
        if error and (error.status_code >= 500 or error.status_code in (408, 429)):
            self.note_failure(name)
        elif error:
            forget_admission(subscription.feed, subscription.admitted_as)
        if error and subscription.is_confirmed:
            message = wire.Unsubscribed(name, error.status_code, error.detail, wire.traceback_of(error))
            self.protocol.send(wire.encode(message))
        subscription.feed.remove(subscription)
        self.notify_followers()

    def room_ends(self, subscription: "Subscription") -> None:
        if self.handlers.app.jobs:
            self.ended[subscription.room.name] = _EndedSubscription(subscription)
            if len(self.ended) > self.handlers.max_subscriptions:
                self._forget_ended(next(iter(self.ended)))

    def _forget_ended(self, name: str) -> None:
        if ended := self.ended.pop(name, None):
            ended.feed.remove(ended)

    def note_failure(self, name: str) -> None:
        """The client will subscribe again, so its calls to that room are not refused for good meanwhile."""
        self.cancel(name)
        self._failed = (*self._failed, name)[-self.handlers.max_subscriptions :]

    def suspend(self) -> None:
        """Stop all events, since the client is to resume on a new connection. Its members stay present."""
        self.is_suspended = True
        for subscription in self.by_room.values():
            subscription.disconnect(returning=True)

    def close(self) -> None:
        """The socket has closed. Each membership leaves its room by itself."""
        self._rooms_at_close, self.by_room = self.rooms(), {}
        for name in list(self.ended):
            self._forget_ended(name)


class Subscription(Membership):
    """One peer's, to one room. `run_again` runs the room's handler as a piece of work of its own."""

    __slots__ = (
        "request", "room", "has_joined", "_all", "_run_again", "_rechecks", "_pauses", "_first_event",
        "_check_began", "_checked_at", "_is_admitted", "_was_dismissed", "_state_digest", "_waiting",
    )  # fmt: skip

    def __init__(self, all: Subscriptions, peer: Peer, request: wire.Subscribe, run_again: RunAgain) -> None:
        self.request, self.room = request, Room(request.room, all.handlers.app.rooms)
        self._all, self._run_again = all, run_again
        user, rooms = None if peer.id is None else id_json(peer.id), all.handlers.app.rooms.here()
        super().__init__(rooms.open_feed(request.room, self.room.options), peer, request.since)
        self.user, self._rechecks = user, rooms.rechecks
        self.has_joined = False
        # There are at most two: one that is being checked, and one for whatever has happened since.
        self._pauses: tuple[_Pause, ...] = (_Pause(NOWHERE, None),)
        self._first_event: RoomEvent | None = None  # a gap or a cursor, to follow the first state
        self._check_began = 0.0
        self._checked_at = NOWHERE  # where the room stood when the latest check began
        self._is_admitted = False  # whether the latest check has called `join`
        self._was_dismissed = False  # whether the app has ended it, by `remove` or `leave`
        self._state_digest = b""  # of the state that the client was last sent
        self._waiting: asyncio.Task[None] | None = None  # for the client to read, before the next check

    @property
    def paused_at(self) -> Cursor | None:
        return self._pauses[0].cursor if self._pauses else None

    @property
    def is_confirmed(self) -> bool:
        """Whether the client has been told that it is subscribed."""
        return bool(self._state_digest)

    @property
    def admitted_as(self) -> str:
        """Who has the private history. Peers may share a member, so an anonymous one is its client."""
        return self.user or (self._all.client and f"client {self._all.client}")

    def _meta_key(self) -> str | None:
        return self.member and f"meta {self._all.client} {self.user} {self.member}"

    # A check

    async def check(self, run_handler: Callable[[Room], Awaitable[bytes]]) -> bytes:
        """Run the room's handler, and return its state. Raises if the peer may not be in the room."""
        await self.feed.wait_in_sync(self)  # from then on, no removal or refresh can be missed
        self._pauses[0].is_checking, self._is_admitted = True, False
        self._check_began, self._checked_at = time.monotonic(), self.feed.newest_for(self)
        deciding.set(self)
        try:
            state = await run_handler(self.room)
        finally:
            deciding.set(None)
        if not self._is_admitted:
            raise HTTPException(403, f"You may not subscribe to {self.room.name!r:.80}.")
        if self._pauses[0].held is None and self.member is not None and self.feed.options.announce:
            await self.feed.backplane.sync()  # after which the peer itself is among those present
        if self._was_dismissed:
            raise HTTPException(403, REMOVED)
        return state

    async def join(self, member: str | None, meta: str) -> None:
        if self in self.feed and not self.has_joined:
            await self._take_place(member, meta)
        elif self in self.feed and self._pauses and self._pauses[0].held is None:
            # After a gap the backplane may have lost the first admission, so store it again.
            with suppress(BackplaneUnavailable):
                await first_admission(self.feed, self.admitted_as, self.feed.cursor_of(self))
        if self._was_dismissed:
            raise HTTPException(403, REMOVED)
        self._is_admitted = True

    async def _take_place(self, member: str | None, meta: str) -> None:
        """The peer begins where the room stood as its handler began, since that may have read the state."""
        feed, self.member, self.meta = self.feed, member, meta
        feed.memberships[self.holder] = self
        now = self._checked_at if self._checked_at.epoch == feed.position.epoch else feed.position
        await self._restore_meta()
        cursor, self._first_event = await find_start(feed, self.admitted_as, self._since, now)
        if feed.removals.include(feed.name, (member, self.user), since=self._check_began):
            feed.remove(self, "removed")
        if feed.place(self, cursor):
            self.has_joined = True
            self._checked_at = max(cursor, now) if cursor.epoch == now.epoch else now

    def resume(self, state: bytes) -> None:
        """The check has passed. The state and who is present go first, and then the room's events flow.

        A client that resumes holds the state back until it has had the messages up to the state's `at`.
        """
        if self not in self.feed:
            return
        digest, held = hashlib.blake2b(state, digest_size=16).digest(), self._pauses[0].held
        is_news, self._state_digest = held is None or digest != self._state_digest, digest
        self._send_held(held)
        if is_news:
            presence = self.feed.roster.presence_json() if self.feed.options.announce else "[]"
            message = wire.State(self.room.name, str(self._checked_at), Raw(state), Raw(presence))
            self._all.protocol.send(wire.encode(message))
        if first_event := self._first_event:
            self._first_event = None
            self.deliver(first_event)
        self._pauses = self._pauses[1:]
        self.feed.start(self)  # as far as the next pause, if there is one
        if self._pauses and self in self.feed:
            self._check_again()
        self._all.notify_followers()

    def _check_again(self) -> None:
        """A client that has yet to read the last state is not sent another until it has."""

        async def wait_for_client() -> None:
            await self.wait_until_ready()
            self._waiting = None
            self._rechecks.add(self.room.name, self._recheck)

        if self._all.protocol.connection.channel.writable:
            self._rechecks.add(self.room.name, self._recheck)
        else:
            self._waiting = asyncio.create_task(wait_for_client(), context=Context())

    async def _recheck(self) -> None:
        if self in self.feed:
            await self._run_again(self)

    # As a subscriber

    def refresh(self, cursor: Cursor) -> None:
        """Refreshes are merged: a check that has yet to begin covers them all."""
        if not self._pauses or self._pauses[-1].is_checking:
            self._pauses += (_Pause(cursor, HeldEvents()),)
            self.feed.pause(self)
            if len(self._pauses) == 1:
                self._check_again()

    def deliver(self, event: RoomEvent) -> None:
        if not event.position and self._pauses:
            if (held := self._pauses[-1].held) is not None:
                held.add(event)
        elif self.is_confirmed:
            if event.type == "end":
                self._all.room_ends(self)
            self._send(event)
            if event.type == "gap" and event.position:
                self._pause_at_gap(event.position)

    def _pause_at_gap(self, cursor: Cursor) -> None:
        reason = "It missed events that it cannot be given, and gets the room's state anew."
        self._all.recorder.add("gap", reason, self.room.name)
        self.refresh(cursor)
        for pause in self._pauses:
            pause.cursor = cursor
        self._pauses[-1].held = None

    def announce(self, announcements: Announcements) -> None:
        if not self._pauses:
            self._send_announcements(announcements)
        elif (held := self._pauses[-1].held) is not None and len(held) < _MAX_HELD:
            held.append(announcements)
        else:
            self._pauses[-1].held = None

    def _send_announcements(self, announcements: Announcements) -> None:
        if announcements.events[0].type == "gap":
            self.deliver(announcements.events[0])
        elif self.connection:
            announcements.with_updates.push_to(self.connection)

    def departed(self, why: Departure) -> None:
        super().departed(why)
        name, self._was_dismissed = self.room.name, why in ("left", "removed")
        self._rechecks.discard(name, self._recheck)
        if waiting := self._waiting:
            self._waiting = None
            waiting.cancel()
        if why == "removed":
            forget_admission(self.feed, self.admitted_as)
        if why == "ended":
            self._all.recorder.add("closed", "The room has ended.", name)
            self._all.end(self)
        elif why != "closed" and self._all.by_room.get(name) is self:
            if self.is_confirmed:  # otherwise its handler is still running, and will be refused
                self._all.recorder.add("refused", "It was put out by room.remove or room.leave.", name)
            self._all.end(self, HTTPException(403, REMOVED))
