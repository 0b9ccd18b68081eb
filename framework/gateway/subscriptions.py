"""A gateway client's subscriptions to rooms.

A subscription is a membership that exists before the room's handler runs, so that a removal or a refresh
reaches a handler that is still deciding. Each run of the handler is a *check*. It passes if the handler joins
and returns; then the client is sent the room's state, and the room's events flow.
"""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from contextvars import Context

from msgspec import Raw

from framework.gateway import wire
from framework.gateway.peer import Peer
from framework.gateway.protocol import GatewayProtocol
from framework.gateway.recorder import Recorder
from framework.gateway.registry import HandlerRegistry
from framework.http.errors import HTTPException
from framework.rooms.backplane import BackplaneUnavailable, Cursor
from framework.rooms.events import RoomEvent
from framework.rooms.limits import id_json
from framework.rooms.membership import REMOVED, PeerMembership, deciding
from framework.rooms.room import Room
from framework.rooms.subscriber import Departure, Subscriber

RunAgain = Callable[["PeerSubscription"], Awaitable[object]]


class _EndedSubscription(Subscriber):
    """What lets a peer follow a room's job after `room.end()`, which a job often calls.

    It waits in the room's feed, where it gets no events but still learns of each refresh.
    """

    def __init__(self, subscription: "PeerSubscription") -> None:
        self.feed, self.members = subscription.feed, (subscription.member, subscription.user)
        self.time, self.is_stale = time.monotonic(), False
        self.feed.attach(self)

    def refresh(self, cursor: Cursor) -> None:
        self.is_stale = True

    def deliver(self, event: RoomEvent) -> None:
        pass

    async def wait_until_ready(self) -> None:
        pass


class Subscriptions:
    """Those of one socket."""

    __slots__ = (
        "protocol", "recorder", "handlers", "client", "by_room", "is_suspended", "_failed", "_ended",
        "_rooms_at_close", "_changed",
    )  # fmt: skip

    def __init__(self, protocol: GatewayProtocol, recorder: Recorder, handlers: HandlerRegistry) -> None:
        self.protocol, self.recorder, self.handlers = protocol, recorder, handlers
        self.client = ""  # the same for all the connections of one tab, if its hello has said so
        self.by_room: dict[str, PeerSubscription] = {}
        self.is_suspended = False
        self._failed: tuple[str, ...] = ()  # rooms whose subscription ended with an error that may pass
        self._ended: dict[str, _EndedSubscription] = {}
        self._rooms_at_close: dict[str, Room] | None = None
        self._changed: asyncio.Event | None = None  # while a job's follower waits for a room's handler

    def set_client(self, secret: str | None) -> None:
        self.client = hashlib.blake2b(secret.encode(), digest_size=12).hexdigest() if secret else ""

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

    async def check_follower(self, name: str) -> None:
        """Return once it is known that the peer may hear the room's job, or raise if it may not.

        After a 503 the client subscribes again, so the room's handler decides anew.
        """
        while (subscription := self.by_room.get(name)) and subscription.is_pending:
            self._changed = self._changed or asyncio.Event()
            await self._changed.wait()
        if not (ended := self._ended.get(name)):
            self.room(name)
        elif self.handlers.app.rooms.here().removals.include(name, ended.members, since=ended.time):
            raise HTTPException(403, REMOVED)
        elif ended.is_stale:
            raise HTTPException(503, "The room was refreshed after its end.", {"retry-after": "0"})
        if (either := subscription or ended) and not either.feed.in_sync:  # a refresh may have been missed
            raise BackplaneUnavailable

    def notify_followers(self) -> None:
        if self._changed:
            self._changed.set()
            self._changed = None

    def add(self, peer: Peer, request: wire.Subscribe, run_again: RunAgain) -> "PeerSubscription":
        """`run_again` runs the room's handler as a piece of work of its own."""
        self.cancel(request.room)
        if len(self.by_room) >= (limit := self.handlers.max_subscriptions):
            raise HTTPException(429, f"A socket may have {limit} subscriptions at once.")
        subscription = PeerSubscription(self, peer, request, run_again)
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

    def end(self, subscription: "PeerSubscription", error: HTTPException | None = None) -> None:
        """A client that believes itself subscribed is told of the `error`."""
        name = subscription.room.name
        if self.by_room.get(name) is not subscription:
            return
        del self.by_room[name]
        if error and (error.status_code >= 500 or error.status_code in (408, 429)):
            self.note_failure(name)
        elif error:
            subscription.forget_admission()
        if error and subscription.is_confirmed:
            message = wire.Unsubscribed(name, error.status_code, error.detail, wire.traceback_of(error))
            self.protocol.send(wire.encode(message))
        subscription.leave()
        self.notify_followers()

    def room_ends(self, subscription: "PeerSubscription") -> None:
        if self.handlers.app.jobs:
            self._ended[subscription.room.name] = _EndedSubscription(subscription)
            if len(self._ended) > self.handlers.max_subscriptions:
                self._forget_ended(next(iter(self._ended)))

    def _forget_ended(self, name: str) -> None:
        if ended := self._ended.pop(name, None):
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
        for name in list(self._ended):
            self._forget_ended(name)


class PeerSubscription(PeerMembership):
    __slots__ = ("request", "room", "_all", "_run_again", "_rechecks", "_state_digest", "_waiting")

    def __init__(self, all: Subscriptions, peer: Peer, request: wire.Subscribe, run_again: RunAgain) -> None:
        self.request = request
        self.room = Room(request.room, all.handlers.app.rooms)
        rooms, user = all.handlers.app.rooms.here(), None if peer.id is None else id_json(peer.id)
        super().__init__(rooms, request.room, self.room.options, peer, request.since, user, all.client)
        self._all, self._run_again, self._rechecks = all, run_again, rooms.rechecks
        self._state_digest = b""  # of the state that the client was last sent
        self._waiting: asyncio.Task[None] | None = None

    @property
    def is_pending(self) -> bool:
        """Whether the room's events wait until its handler has run."""
        return self.paused_at is not None

    @property
    def is_confirmed(self) -> bool:
        return bool(self._state_digest)

    async def check(self, run_handler: Callable[[Room], Awaitable[bytes]]) -> bytes:
        """Run the room's handler, and return its state. Raises if the peer may not be in the room."""
        await self.begin_check()
        deciding.set(self)
        try:
            state = await run_handler(self.room)
        finally:
            deciding.set(None)
        if not self.is_admitted:
            raise HTTPException(403, f"You may not subscribe to {self.room.name!r:.80}.")
        if self.needs_state and self.member is not None and self.room.options.announce:
            await self.feed.backplane.sync()  # after which the peer itself is among those present
        if self.was_dismissed:
            raise HTTPException(403, REMOVED)
        return state

    def send_state(self, state: bytes) -> None:
        """The check has passed. The state and who is present go first, and then the room's events flow.

        A client that resumes holds the state back until it has had the messages up to the state's `at`.
        """
        if not self.is_active:
            return
        digest = hashlib.blake2b(state, digest_size=16).digest()
        is_news = self.needs_state or digest != self._state_digest
        self._state_digest = digest
        self.send_held()
        if is_news:
            presence = self.feed.roster.presence_json() if self.room.options.announce else "[]"
            message = wire.State(self.room.name, str(self.checked_at), Raw(state), Raw(presence))
            self._all.protocol.send(wire.encode(message))
        self.resume()
        self._all.notify_followers()

    def deliver(self, event: RoomEvent) -> None:
        if event.type == "end":
            self._all.room_ends(self)
        # A gap that comes before the first check has passed is queued, and `resume` brings it here again.
        elif event.type == "gap" and self._opening is None:
            reason = "It missed events that it cannot be given, and gets the room's state anew."
            self._all.recorder.add("gap", reason, self.room.name)
        super().deliver(event)

    def check_again(self) -> None:
        if self._all.protocol.connection.channel.writable:
            self._rechecks.add(self.room.name, self._recheck)
        else:
            self._waiting = asyncio.create_task(self._wait_for_client(), context=Context())

    def departed(self, why: Departure) -> None:
        super().departed(why)
        name = self.room.name
        self._rechecks.discard(name, self._recheck)
        if waiting := self._waiting:
            self._waiting = None
            waiting.cancel()
        if why == "ended":
            self._all.recorder.add("closed", "The room has ended.", name)
            self._all.end(self)
        elif why != "closed" and self._all.by_room.get(name) is self:
            if self.is_confirmed:  # otherwise its handler is still running, and will be refused
                self._all.recorder.add("refused", "It was put out by room.remove or room.leave.", name)
            self._all.end(self, HTTPException(403, REMOVED))

    async def _wait_for_client(self) -> None:
        """A client that has yet to read the last state is not sent another until it has."""
        await self.wait_until_ready()
        self._waiting = None
        self._rechecks.add(self.room.name, self._recheck)

    async def _recheck(self) -> None:
        if self.is_active:
            await self._run_again(self)
