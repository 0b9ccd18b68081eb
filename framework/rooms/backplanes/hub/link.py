"""The link between a worker and the hub. A turn's messages travel together, as one costs as much as many."""

import socket
from collections.abc import Callable
from typing import Any

from framework.channel.link import open_link
from framework.loop import EventLoop

_BATCH_COUNT, _BATCH_SIZE = 64, 32 * 1024


class BatchLink:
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
        self._flush_due = False
        self.channel = open_link(loop, sock, list[inbound], self._receive_batch, closed)

    def send(self, message: object, size: int = 0) -> None:
        """`size` is that of any data in it, so that the channel soon knows how much is waiting."""
        self._batch.append(message)
        self._size += size
        if len(self._batch) == _BATCH_COUNT or self._size > _BATCH_SIZE:
            self._write()
        elif not self._flush_due:
            self._flush_due = True
            self.channel.loop.after_turn(self._flush)

    def close(self) -> None:
        self._write()
        self.channel.close()

    def _write(self) -> None:
        if self._batch:
            batch, self._batch, self._size = self._batch, [], 0
            self.channel.write(batch)

    def _flush(self) -> None:
        self._flush_due = False
        self._write()
        self.channel.flush()

    def _receive_batch(self, batch: list[Any]) -> None:
        for message in batch:
            self._receive(message)
        if len(batch) == _BATCH_COUNT:  # more may be waiting, and so may other channels
            self.channel.yield_turn()
