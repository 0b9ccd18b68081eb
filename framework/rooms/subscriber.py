"""Whoever a feed gives a room's events to, and how one message reaches many of them."""

from typing import Literal

from framework.rooms.backplane import Cursor
from framework.rooms.events import Announcements, RoomEvent
from framework.websocket.connection import WebSocketConnection
from framework.websocket.group import SocketGroup

Departure = Literal["left", "closed", "removed", "ended"]  # by `leave`, its socket, `remove` or `end`


class Subscriber:
    """A socket's membership of a room, a reader in the app's own code, or a user's inbox.

    The feed calls these methods in the middle of its work, on its own loop, so they must not raise.
    """

    __slots__ = ()

    member: str | None = None  # as JSON, if it is listed among those present
    meta: str = ""  # as JSON, or empty
    user: str | None = None  # the JSON of a `peer.id` or a reader's user, which `room.remove` matches too
    tag: str = ""  # names it among all workers, once a message has been published with `exclude=` for it
    connection: WebSocketConnection | None = None  # if set, live messages bypass `deliver` and go there
    envelope: bool = True  # whether that connection takes envelopes or bare data

    @property
    def paused_at(self) -> Cursor | None:
        """While this is set, the feed delivers no message that comes after that cursor."""
        return None

    def deliver(self, event: RoomEvent) -> None:
        """Take the next event. One without a cursor has `history=False`, and may be dropped."""

    async def wait_until_ready(self) -> None:
        """Wait until the subscriber has dealt with most of what it was given."""

    def announce(self, announcements: Announcements) -> None:
        """Members have joined or left, or their meta has changed."""

    def refresh(self, cursor: Cursor) -> None:
        """`room.refresh()` was called when the room stood at `cursor`."""

    def store_meta(self) -> None:
        """The backplane is back, and may lack the meta that `room.update` has set."""

    def removals_lost(self) -> None:
        """A `room.remove` may have been missed. A `refresh` or a gap follows, before any further message."""

    def departed(self, why: Departure) -> None:
        """The subscriber is out of the room, and will be given nothing more."""


class LiveSubscribers:
    """The subscribers that are up to date, and so get each message as it comes.

    Sockets are in two groups, by whether they take envelopes, and a message is framed once for each group.
    """

    __slots__ = ("all", "_groups", "_others")

    def __init__(self) -> None:
        self.all: dict[Subscriber, None] = {}
        self._groups: dict[bool, SocketGroup] = {}
        self._others: dict[Subscriber, None] = {}

    def add(self, subscriber: Subscriber) -> None:
        self.all[subscriber] = None
        if subscriber.connection:
            if subscriber.envelope not in self._groups:
                self._groups[subscriber.envelope] = SocketGroup()
            self._groups[subscriber.envelope].add(subscriber.connection)
        else:
            self._others[subscriber] = None

    def discard(self, subscriber: Subscriber) -> None:
        if subscriber in self.all:
            del self.all[subscriber]
            if subscriber.connection:
                self._groups[subscriber.envelope].discard(subscriber.connection)
            else:
                del self._others[subscriber]

    def deliver(self, events: list[RoomEvent], exclude: Subscriber | None) -> None:
        excluded = exclude.connection if exclude else None
        for envelope, group in self._groups.items():
            group.broadcast([event.envelope if envelope else event.bare for event in events], excluded)
        if self._others:
            for subscriber in self._others.keys() - {exclude}:
                for event in events:
                    if subscriber in self._others:  # it may have left or fallen behind
                        subscriber.deliver(event)
