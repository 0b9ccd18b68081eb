"""All that the server knows of a gateway's client. It lasts as long as the socket, and no longer."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from msgspec import Raw

from framework.gateway import wire
from framework.gateway.directory import CallRoute, Directory
from framework.gateway.inbox import Inbox
from framework.gateway.peer import Peer
from framework.gateway.protocol import GatewayProtocol, Operation
from framework.http.errors import HTTPException
from framework.rooms.backplane import options_for
from framework.rooms.guest import GuestSeat
from framework.rooms.listener import Departure
from framework.rooms.room import Room
from framework.websocket.connection import WebSocketConnection
from framework.websocket.websocket import WebSocket

REMOVED = HTTPException(403, "You have been removed from the room.")
_MILLISECONDS = 1e12  # as seconds, 30,000 years away


@dataclass(slots=True, eq=False)
class Subscription:
    request: wire.Subscribe
    room: Room
    seat: GuestSeat | None = None  # once the room's handler has joined
    admitted: bool = False  # whether the handler's latest run has joined
    state_at: str = ""  # where the room stood before its state was read
    confirmed: bool = False  # whether the client has been told that it is subscribed


class Session(Peer):
    """`prepare` makes the operation for a request, and `refresh` has a room's state read again."""

    __slots__ = (
        "socket", "directory", "protocol", "subscriptions", "expired", "_refresh", "_greeting", "_expires",
        "_expiry", "_inbox", "_recent",
    )  # fmt: skip

    def __init__(
        self,
        socket: WebSocket,
        connection: WebSocketConnection,
        directory: Directory,
        prepare: Callable[["Session", wire.Ask], Operation],
        refresh: Callable[["Session", Subscription], None],
    ) -> None:
        self.id = self.user = None
        self.socket = socket
        self.directory = directory
        self.protocol = GatewayProtocol(connection, lambda ask: prepare(self, ask), directory.max_calls)
        self.subscriptions: dict[str, Subscription] = {}
        self.expired = False
        self._refresh = refresh
        self._greeting = True  # until the connect handler has returned
        self._expires: float | None = None
        self._expiry: asyncio.TimerHandle | None = None
        self._inbox: Inbox | None = None
        self._recent: dict[CallRoute, deque[float]] | None = None  # when calls that have a rate were made

    # Identity

    def identify(self, id: Any, *, user: Any = None, expires: float | datetime | None = None) -> None:
        if not self._greeting:
            raise RuntimeError("A peer is identified in the connect handler, which runs on every connection.")
        if isinstance(expires, int | float) and _MILLISECONDS < expires < math.inf:
            raise ValueError(f"expires is a Unix time in seconds, and {expires} looks like milliseconds.")
        self.id, self.user = id, user
        self._expires = expires.timestamp() if isinstance(expires, datetime) else expires
        if self._expires is not None and self._expires <= time.time():
            raise HTTPException(401, "The credentials have expired.")

    async def welcome(self, hello: wire.Hello, began: float) -> dict[str, object]:
        """The answer to a hello that the connect handler, which `began` at that time, has accepted."""
        self._greeting = False
        limits = self.request.exchange.service.limits
        welcome: dict[str, object] = {"max_calls": self.directory.max_calls, "max_size": limits.ws_max_size}
        if self.id is not None and not self.protocol.connection.outcome:
            rooms, name = self.directory.registry.here(), self.directory.inbox_name(self.id)
            self._inbox = Inbox(rooms.open_feed(name, options_for(name, rooms.patterns)), self.protocol)
            cursor = await self._inbox.open(hello.since if hello.user == str(self.id) else None)
            # The handler may have let the user in just before a ban. On a new connection it decides again.
            if await self._inbox.has_disconnect_after(began, rooms.backplane):
                self._expire()
            welcome |= {"user": str(self.id), "cursor": str(cursor)}
        return welcome

    def begin(self) -> None:
        """The client has had its welcome."""
        if self._inbox:
            self._inbox.start()
        if self._expires is not None and not self.protocol.connection.outcome and not self.expired:
            self._expiry = asyncio.get_running_loop().call_later(self._expires - time.time(), self._expire)

    def close(self) -> None:
        """Seats leave by themselves. They stay listed, as a call that has begun may yet ask for its room."""
        if self._expiry:
            self._expiry.cancel()
        if self._inbox:
            self._inbox.close()

    def _expire(self) -> None:
        self.expired = True
        self.close()
        for subscription in self.subscriptions.values():
            if subscription.seat:
                subscription.seat.leave(returning=True)
        for operation in self.protocol.running():
            operation.cancel()
        self.protocol.leave()

    def check_rate(self, route: CallRoute, count: int, seconds: float) -> None:
        self._recent = self._recent or {}
        times, now = self._recent.setdefault(route, deque(maxlen=count)), asyncio.get_running_loop().time()
        if len(times) == count and (wait := times[0] + seconds - now) > 0:
            detail = f"{route.handler.name!r} may be called {count} times in {seconds:g} seconds."
            raise HTTPException(429, detail, {"retry-after": str(math.ceil(wait))})
        times.append(now)

    # Rooms

    @property
    def rooms(self) -> list[Room]:
        return [each.room for each in self.subscriptions.values() if each.seat]

    def room(self, name: str) -> Room:
        if (subscription := self.subscriptions.get(name)) and subscription.seat:
            return subscription.room
        raise HTTPException(403, f"You are not subscribed to {name!r:.80}.")

    def subscribe(self, request: wire.Subscribe) -> Subscription:
        self.unsubscribe(self.subscriptions.get(request.room))
        if len(self.subscriptions) >= (limit := self.directory.max_subscriptions):
            raise HTTPException(429, f"A socket may have {limit} subscriptions at once.")
        subscription = Subscription(request, Room(request.room, self.directory.registry))
        self.subscriptions[request.room] = subscription
        return subscription

    def is_current(self, subscription: Subscription) -> bool:
        return self.subscriptions.get(subscription.room.name) is subscription

    def send_state(self, subscription: Subscription, state: bytes) -> None:
        """The state and who is present go first, and then the room's events flow."""
        if not (seat := subscription.seat) or not self.is_current(subscription):
            return
        if self.expired:
            seat.leave(returning=True)
            return
        subscription.confirmed = True
        presence = Raw(seat.presence_json() if seat.announces else "[]")
        self.protocol.send(wire.encode(wire.State(seat.room, subscription.state_at, Raw(state), presence)))
        seat.start()

    def unsubscribe(self, subscription: Subscription | None, reason: HTTPException | None = None) -> None:
        """The client is told only if there is a `reason`."""
        if subscription and self.is_current(subscription):
            name = subscription.room.name
            del self.subscriptions[name]
            if reason and subscription.confirmed:
                self.protocol.send(wire.encode(wire.Unsubscribed(name, reason.status_code, reason.detail)))
            if subscription.seat:
                subscription.seat.leave()

    # As a guest of rooms

    def since(self, room: str) -> str | None:
        if subscription := self.subscriptions.get(room):
            subscription.admitted = True
            return subscription.request.since
        raise RuntimeError(
            f"A peer joins only the room that its client has asked for, and not {room!r}. "
            "Join in that room's handler, and have the client subscribe to it."
        )

    def seated(self, seat: GuestSeat) -> None:
        if subscription := self.subscriptions.get(seat.room):
            subscription.seat, subscription.state_at = seat, seat.newest_cursor
        else:
            seat.leave()

    def missed(self, seat: GuestSeat) -> None:
        subscription = self.subscriptions[seat.room]
        subscription.state_at = seat.newest_cursor
        self._refresh(self, subscription)

    def unseated(self, seat: GuestSeat, why: Departure) -> None:
        subscription = self.subscriptions.get(seat.room)
        is_going = why == "left" and (self.expired or self.protocol.connection.outcome)
        if subscription and subscription.seat is seat and not is_going:
            self.unsubscribe(subscription, None if why == "ended" else REMOVED)
