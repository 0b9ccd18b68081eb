"""A gateway client's subscriptions to rooms.

A subscription is a `Membership` that exists before the room's handler runs, so that a removal or a refresh
reaches a handler that is still deciding. Each run of the handler is a *check*. It passes if the handler joins
and returns; then the client is sent the room's state, and the room's events flow.
"""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from contextvars import Context

from msgspec import Raw

from framework.gateway import wire
from framework.gateway.peer import Peer
from framework.gateway.protocol import GatewayProtocol
from framework.http.errors import HTTPException
from framework.rooms.limits import id_json
from framework.rooms.membership import REMOVED, Membership, deciding
from framework.rooms.registry import RoomRegistry
from framework.rooms.room import Room
from framework.rooms.subscriber import Departure

RunAgain = Callable[["PeerSubscription"], Awaitable[object]]


class Subscriptions:
    """Those of one socket, by room. `run_again` runs a room's handler as a piece of work of its own."""

    __slots__ = (
        "peer", "protocol", "registry", "run_again", "client", "is_suspended", "_limit", "_by_room",
        "_failed",
    )  # fmt: skip

    def __init__(
        self, peer: Peer, protocol: GatewayProtocol, registry: RoomRegistry, limit: int, run_again: RunAgain
    ) -> None:
        self.peer, self.protocol, self.registry, self.run_again = peer, protocol, registry, run_again
        self.client = ""  # the same for all the connections of one tab, if its hello has said so
        self.is_suspended = False
        self._limit = limit
        self._by_room: dict[str, PeerSubscription] = {}
        self._failed: tuple[str, ...] = ()  # rooms whose subscription ended with an error that may pass

    def set_client(self, secret: str | None) -> None:
        self.client = hashlib.blake2b(secret.encode(), digest_size=12).hexdigest() if secret else ""

    def rooms(self) -> list[Room]:
        """They stay listed when the socket closes, as a call that has begun may yet ask for its room."""
        return [each.room for each in self._by_room.values() if each.membership.has_joined]

    def room(self, name: str) -> Room:
        if (subscription := self._by_room.get(name)) and subscription.membership.has_joined:
            return subscription.room
        if name in self._failed:
            detail = f"The subscription to {name!r:.80} has failed for now."
            raise HTTPException(503, detail, {"retry-after": "1"})
        raise HTTPException(403, f"You are not subscribed to {name!r:.80}.")

    def add(self, request: wire.Subscribe) -> "PeerSubscription":
        self.cancel(request.room)
        if len(self._by_room) >= self._limit:
            raise HTTPException(429, f"A socket may have {self._limit} subscriptions at once.")
        subscription = self._by_room[request.room] = PeerSubscription(self, request)
        if self.is_suspended:
            subscription.membership.disconnect(returning=True)
        else:
            subscription.membership.watch(self.protocol.connection)
        return subscription

    def cancel(self, name: str) -> None:
        """The client no longer wants that room, or has asked for it anew."""
        self._failed = tuple(each for each in self._failed if each != name)
        if subscription := self._by_room.get(name):
            self.end(subscription)

    def end(self, subscription: "PeerSubscription", error: HTTPException | None = None) -> None:
        """A client that believes itself subscribed is told of the `error`."""
        name = subscription.room.name
        if self._by_room.get(name) is not subscription:
            return
        del self._by_room[name]
        if error and (error.status_code >= 500 or error.status_code in (408, 429)):
            self.note_failure(name)
        if error and subscription.is_confirmed:
            self.protocol.send(wire.encode(wire.Unsubscribed(name, error.status_code, error.detail)))
        subscription.close()

    def note_failure(self, name: str) -> None:
        """The client will subscribe again, so its calls to that room are not refused for good meanwhile."""
        self.cancel(name)
        self._failed = (*self._failed, name)[-self._limit :]

    def suspend(self) -> None:
        """Stop all events, since the client is to resume on a new connection. Its members stay present."""
        self.is_suspended = True
        for subscription in self._by_room.values():
            subscription.membership.disconnect(returning=True)


class PeerSubscription:
    __slots__ = ("request", "room", "membership", "_all", "_rechecks", "_state_digest", "_waiting")

    def __init__(self, all: Subscriptions, request: wire.Subscribe) -> None:
        self.request = request
        self.room = Room(request.room, all.registry)
        rooms = all.registry.here()
        self.membership = Membership(
            rooms,
            request.room,
            self.room.options,
            all.peer,
            request.since,
            user=None if all.peer.id is None else id_json(all.peer.id),
            client=all.client,
            on_pause=self._paused,
            on_end=self._ended,
        )
        self._all, self._rechecks = all, rooms.rechecks
        self._state_digest = b""  # of the state that the client was last sent
        self._waiting: asyncio.Task[None] | None = None

    @property
    def is_confirmed(self) -> bool:
        return bool(self._state_digest)

    async def check(self, run_handler: Callable[[Room], Awaitable[bytes]]) -> bytes:
        """Run the room's handler, and return its state. Raises if the peer may not be in the room."""
        membership = self.membership
        await membership.begin_check()
        deciding.set(membership)
        try:
            state = await run_handler(self.room)
        finally:
            deciding.set(None)
        if not membership.is_admitted:
            raise HTTPException(403, f"You may not subscribe to {self.room.name!r:.80}.")
        if membership.needs_state and membership.member is not None and self.room.options.announce:
            await membership.feed.backplane.sync()  # after which the peer itself is among those present
        if membership.was_dismissed:
            raise HTTPException(403, REMOVED)
        return state

    def send_state(self, state: bytes) -> None:
        """The check has passed. The state and who is present go first, and then the room's events flow."""
        membership, digest = self.membership, hashlib.blake2b(state, digest_size=16).digest()
        if not membership.is_active:
            return
        is_news = membership.needs_state or digest != self._state_digest
        self._state_digest = digest
        membership.send_held()
        if is_news:
            presence = membership.feed.roster.presence_json() if self.room.options.announce else "[]"
            message = wire.State(self.room.name, str(membership.checked_at), Raw(state), Raw(presence))
            self._all.protocol.send(wire.encode(message))
        membership.resume()

    def close(self) -> None:
        self.membership.leave()
        self._rechecks.discard(self.room.name, self._recheck)
        if self._waiting:
            self._waiting.cancel()

    def _paused(self) -> None:
        if self._all.protocol.connection.channel.writable:
            self._rechecks.add(self.room.name, self._recheck)
        else:
            self._waiting = asyncio.create_task(self._wait_for_client(), context=Context())

    async def _wait_for_client(self) -> None:
        """A client that has yet to read the last state is not sent another until it has."""
        await self.membership.wait_until_ready()
        self._waiting = None
        self._rechecks.add(self.room.name, self._recheck)

    async def _recheck(self) -> None:
        if self.membership.is_active:
            await self._all.run_again(self)

    def _ended(self, why: Departure) -> None:
        self._all.end(self, None if why == "ended" else HTTPException(403, REMOVED))
