"""The listeners that get a room's messages as they come."""

from framework.rooms.events import RoomEvent
from framework.rooms.listener import Listener
from framework.websocket.group import SocketGroup


class Audience:
    """Sockets are in two groups, by whether they take envelopes, and a message is framed once for each."""

    __slots__ = ("listeners", "_groups", "_others")

    def __init__(self) -> None:
        self.listeners: dict[Listener, None] = {}
        self._groups: dict[bool, SocketGroup] = {}
        self._others: dict[Listener, None] = {}

    def add(self, listener: Listener) -> None:
        self.listeners[listener] = None
        if listener.connection:
            if listener.envelope not in self._groups:
                self._groups[listener.envelope] = SocketGroup()
            self._groups[listener.envelope].add(listener.connection)
        else:
            self._others[listener] = None

    def discard(self, listener: Listener) -> None:
        if listener in self.listeners:
            del self.listeners[listener]
            if listener.connection:
                self._groups[listener.envelope].discard(listener.connection)
            else:
                del self._others[listener]

    def deliver(self, event: RoomEvent, exclude: Listener | None) -> None:
        excluded = exclude.connection if exclude else None
        for envelope, group in self._groups.items():
            group.broadcast(event.envelope if envelope else event.bare, excluded)
        if self._others:
            for listener in list(self._others):  # a copy, as a listener may leave as it is delivered to
                if listener is not exclude:
                    listener.deliver(event)
