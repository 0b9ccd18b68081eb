"""The listeners that get a room's messages as they come."""

from collections.abc import Iterator
from typing import Protocol

from framework.rooms.events import RoomEvent
from framework.rooms.sockets import SocketListener
from framework.websocket.group import SocketGroup


class Listener(Protocol):
    member: str | None

    def deliver(self, event: RoomEvent) -> None: ...

    async def wait_until_ready(self) -> None:
        """Wait until the listener has dealt with most of what it was given."""


class Audience:
    """Sockets are in two groups, by whether they take envelopes, and a message is framed once for each."""

    __slots__ = ("_sockets", "_groups", "_others")

    def __init__(self) -> None:
        self._sockets: dict[Listener, None] = {}
        self._groups: dict[bool, SocketGroup] = {}
        self._others: dict[Listener, None] = {}

    def __len__(self) -> int:
        return len(self._others) + len(self._sockets)

    def __iter__(self) -> Iterator[Listener]:
        yield from self._others
        yield from self._sockets

    def add(self, listener: Listener) -> None:
        if isinstance(listener, SocketListener):
            self._sockets[listener] = None
            if listener.envelope not in self._groups:
                self._groups[listener.envelope] = SocketGroup()
            self._groups[listener.envelope].add(listener.connection)
        else:
            self._others[listener] = None

    def remove(self, listener: Listener) -> None:
        if isinstance(listener, SocketListener):
            del self._sockets[listener]
            self._groups[listener.envelope].discard(listener.connection)
        else:
            del self._others[listener]

    def deliver(self, event: RoomEvent) -> None:
        for envelope, group in self._groups.items():
            if group:
                group.broadcast(event.envelope if envelope else event.bare)
        for listener in list(self._others):  # a copy, as a listener may leave as it is delivered to
            listener.deliver(event)
