"""What a feed needs of whoever it gives a room's events to."""

from typing import Literal, Protocol

from framework.rooms.events import Announcements, RoomEvent
from framework.websocket.connection import WebSocketConnection

Departure = Literal["left", "removed", "ended"]  # by its own wish or its socket's close, `remove`, or `end`


class Listener(Protocol):
    member: str | None  # as JSON
    meta: str  # the same, or empty
    envelope: bool
    connection: WebSocketConnection | None  # if it has one, messages go straight there while it is live

    def deliver(self, event: RoomEvent) -> None:
        """An event without a cursor may be dropped."""

    def announce(self, announcements: Announcements) -> None: ...

    def departed(self, why: Departure) -> None:
        """It is out of the room, and will be given nothing more."""

    async def wait_until_ready(self) -> None:
        """Wait until the listener has dealt with most of what it was given."""
