"""What a worker and the hub say to each other, and the link that carries it.

These messages are part of the protocol between boss and worker, whose version is in
`framework.server.ipc.link`. The hub never looks inside the data of a room's message.
"""

import socket
from collections.abc import Callable
from typing import Any, Literal

from framework.channel.link import open_link
from framework.loop import EventLoop
from framework.rooms.backplane import Cursor, Ephemeral, Message, Messages, RoomPush, Tagged

_BATCH_COUNT, _BATCH_SIZE = 64, 32 * 1024
_MESSAGE_SIZE = 64  # what a room's message counts for in a batch, besides its data


class Call(Tagged):
    """Asks for the method of `Hub` that is named `operation`. Unless `id` is 0, its result is the reply."""

    id: int
    operation: str
    arguments: tuple[Any, ...]


class Publish(Tagged):
    """Its reply may be delayed, to slow the publisher. `Backplane.publish` explains the fields."""

    id: int
    room: str
    history: int
    ttl: float
    pattern: str
    message: Message
    key: bytes
    once: bytes
    retry_age: float | None


class Acquire(Tagged):
    """Its reply comes when the worker holds the lease."""

    id: int
    lease: str


class Reply(Tagged, omit_defaults=True):
    """The answer to the request with that `id`. A `Publish` gets a `cursor` or an `error`."""

    id: int
    cursor: Cursor | None = None
    error: Literal["ended", "unknown"] | None = None
    result: Any = None


ToHub = Call | Publish | Acquire | Ephemeral
FromHub = RoomPush | Reply


class BatchLink:
    """Sends the messages of one loop iteration together, since a batch costs little more than one message."""

    def __init__(
        self,
        loop: EventLoop,
        sock: socket.socket,
        inbound: Any,
        receive: Callable[[Any], None],
        closed: Callable[[], None],
    ) -> None:
        self._receive = receive
        self._batch: list[object] = []
        self._size = 0
        self._growing: dict[str, Messages] = {}  # by room, the batch's pushes that may take more messages
        self._flush_due = False
        self.channel = open_link(loop, sock, list[inbound], self._receive_batch, closed)

    def send(self, message: object, size: int = 0) -> None:
        """`size` is that of any data in the message, so that the channel soon knows how much is waiting."""
        if type(message) is Messages:
            self._growing[message.room] = message
        elif self._growing and type(message) is not Reply:  # a later message must not overtake this
            self._growing.clear()
        self._batch.append(message)
        self._size += size
        if len(self._batch) == _BATCH_COUNT or self._size > _BATCH_SIZE:
            self._write()
        elif not self._flush_due:
            self._flush_due = True
            self.channel.loop.after_turn(self._flush)

    def send_in_room(self, room: str, start: Cursor, message: Message) -> None:
        """Send the message that follows `start`, together with the room's earlier ones if they still wait."""
        size = len(message[1]) + _MESSAGE_SIZE
        if (push := self._growing.get(room)) and self._size + size <= _BATCH_SIZE:
            push.messages.append(message)
            self._size += size
        else:
            self.send(Messages(room, start, [message]), size)

    def close(self) -> None:
        self._write()
        self.channel.close()

    def _write(self) -> None:
        if self._batch:
            batch, self._batch, self._size = self._batch, [], 0
            self._growing.clear()
            self.channel.write(batch)

    def _flush(self) -> None:
        self._flush_due = False
        self._write()
        self.channel.flush()

    def _receive_batch(self, batch: list[Any]) -> None:
        for message in batch:
            self._receive(message)
        if len(batch) == _BATCH_COUNT:  # more may be waiting, so let other channels be read first
            self.channel.yield_turn()
