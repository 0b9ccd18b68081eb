"""The listeners that get a room's messages as they come, and how one message reaches thousands."""

from collections.abc import Iterator
from typing import Protocol

from framework.channel import StreamChannel
from framework.channel.stream import write_to_all
from framework.rooms.events import RoomEvent
from framework.rooms.sockets import SocketListener


class Listener(Protocol):
    member: str | None

    def deliver(self, event: RoomEvent) -> None: ...

    async def wait_until_ready(self) -> None:
        """Wait until the listener has dealt with most of what it was given."""


class Audience:
    """A broadcast costs what it touches, so sockets are grouped by format and only their channels visited."""

    __slots__ = ("_sockets", "_others")

    def __init__(self) -> None:
        self._sockets: dict[int, dict[StreamChannel, SocketListener]] = {}
        self._others: dict[Listener, None] = {}

    def __len__(self) -> int:
        return len(self._others) + sum(map(len, self._sockets.values()))

    def __iter__(self) -> Iterator[Listener]:
        yield from self._others
        for group in self._sockets.values():
            yield from group.values()

    def add(self, listener: Listener) -> None:
        if isinstance(listener, SocketListener):
            self._sockets.setdefault(listener.format, {})[listener.channel] = listener
        else:
            self._others[listener] = None

    def remove(self, listener: Listener) -> None:
        if isinstance(listener, SocketListener):
            del self._sockets[listener.format][listener.channel]
        else:
            del self._others[listener]

    def deliver(self, event: RoomEvent) -> None:
        """It works on copies throughout, as a listener may leave as it is delivered to."""
        for group in filter(None, list(self._sockets.values())):
            first = next(iter(group.values()))
            message = first.message(event)
            frame = first.codec.shared_frame(message)
            if frame is message.compressed_frame:
                for socket in group.values():
                    socket.codec.shared_frame(message)  # so that its own compressor starts afresh
            for channel in write_to_all(list(group), frame):
                if channel in group:
                    group[channel].deliver(event)
        for listener in list(self._others):
            listener.deliver(event)
