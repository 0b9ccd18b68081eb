"""For a protocol that carries many rooms over one socket, and has something to say ahead of their events."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod

from framework.rooms.events import Announcements, RoomEvent
from framework.rooms.feed import Feed
from framework.rooms.listener import Departure
from framework.rooms.seat import Seat
from framework.websocket.websocket import WebSocket


class Guest(ABC):
    """Stands for its `socket` in `room.join`, `leave`, `update` and `publish(exclude=)`.

    The socket gets envelopes of every type, as frames that all sockets on its worker share. The methods
    here are called on the socket's loop, in the midst of a room's work, so they must not raise.
    """

    __slots__ = ()

    socket: WebSocket

    @abstractmethod
    def since(self, room: str) -> str | None:
        """Where to go on from. Each join asks, even one that changes nothing. Raising refuses it."""

    @abstractmethod
    def seated(self, seat: GuestSeat) -> None:
        """It has joined. The seat is paused: send what must come first, then call `seat.start()`."""

    @abstractmethod
    def missed(self, seat: GuestSeat) -> None:
        """The socket has just been sent a `gap`, and the seat is paused again until `seat.start()`."""

    @abstractmethod
    def unseated(self, seat: GuestSeat, why: Departure) -> None:
        """A seat that `seated` was given is out of its room.

        Unless it was paused, a socket that is "removed" has been sent its member's `leave`, and one whose
        room has "ended" an `end`.
        """


class GuestSeat(Seat):
    """While it is paused, messages wait in the room's history, and joins and leaves are not kept for it.

    So send `presence_json()` and call `start()` with no `await` between them.
    """

    __slots__ = ("_guest", "_seated", "_started")

    def __init__(self, feed: Feed, guest: Guest, member: str | None, meta: str) -> None:
        super().__init__(feed, guest, member, meta, envelope=True)
        self._takes_updates = True
        self._guest = guest
        self._seated = False
        self._started = asyncio.Event()

    @property
    def room(self) -> str:
        return self._feed.name

    @property
    def announces(self) -> bool:
        """False in a room with `announce=False`, where a list of who is present would only go stale."""
        return self._feed.options.announce

    @property
    def newest_cursor(self) -> str:
        """Where the room stands, for all that is known here. The seat will pass it, or have a gap first."""
        return str(self._feed.newest_for(self))

    def presence_json(self) -> str:
        """`[[member, meta], ...]`. If the guest's member is not in it yet, that comes as a `join`."""
        return self._feed.roster.presence_json()

    async def join(self, since: str | None) -> None:
        guest = self._guest
        if await self.take(guest.socket, since) and self in self._feed:
            self._seated = True
            guest.seated(self)

    def start(self) -> None:
        if self in self._feed:
            self._started.set()
            super().start()

    def deliver(self, event: RoomEvent) -> None:
        super().deliver(event)
        if event.type == "gap" and event.position and self._held is None:
            self._held = []
            self._started.clear()
            self._feed.hold_back(self, event.position)
            self._guest.missed(self)

    def announce(self, announcements: Announcements) -> None:
        if self._held is not None:
            pass
        elif announcements.events[0].type == "gap":
            self.deliver(announcements.events[0])
        else:
            super().announce(announcements)

    def departed(self, why: Departure) -> None:
        super().departed(why)
        if self._seated:
            self._guest.unseated(self, why)

    async def wait_until_ready(self) -> None:
        await super().wait_until_ready()
        await self._started.wait()
