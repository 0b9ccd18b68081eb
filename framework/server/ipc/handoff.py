"""Passing accepted connections to a worker process, without losing one or serving one twice.

A batch of descriptors travels as one datagram, and one batch is in flight at a time. The boss keeps
its copies until the worker acknowledges them, which it does before reading: whatever was not
acknowledged is untouched, and can go to another worker. The boss also keeps the worker's end of the
socket, so it can take a batch back from a worker that hangs. Whoever receives the datagram owns it.
"""

import os
import selectors
import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from framework.channel import StreamChannel
from framework.loop import EventLoop

BATCH_SIZE = 16
_DATAGRAM_SIZE = 2048  # the most that macOS allows; a full batch of the longest addresses fits
_RETRY_DELAY = 0.1  # seconds
_TIME_PER_BATCH = 0.03  # seconds
_MOST_BATCHES = 32
_NEXT_BATCH_WAIT = 0.005  # seconds

_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder().decode


class Sender:
    """The boss's side of the hand-off to one worker."""

    def __init__(self, loop: EventLoop) -> None:
        self._loop = loop
        self._socket, self.worker_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        self.worker_end.setblocking(False)
        self._queue: list[StreamChannel] = []
        self._in_flight: list[StreamChannel] = []
        self.waiting_since = 0.0  # when the worker last made progress on what is `pending`

    @property
    def pending(self) -> int:
        return len(self._queue) + len(self._in_flight)

    def add(self, child: StreamChannel) -> None:
        if not (self._queue or self._in_flight):
            self.waiting_since = self._loop.now
            self._loop.after_turn(self._send)
        self._queue.append(child)

    def acknowledge(self, count: int) -> list[StreamChannel]:
        """Record that the worker took `count` connections of the batch in flight, and send the next batch.

        A worker that is out of descriptors takes fewer than it was sent. The rest of the batch and the whole
        queue are then returned, to be given to another worker.
        """
        taken, refused, self._in_flight = self._in_flight[:count], self._in_flight[count:], []
        for child in taken:
            child.abort()  # closes only our copy
        self.waiting_since = self._loop.now
        if refused:
            return refused + self.recall()
        self._send()
        return []

    def recall(self) -> list[StreamChannel]:
        """Take back every connection that the worker has not picked up."""
        recalled, self._queue = self._queue, []
        with suppress(OSError):  # no batch is in flight, or the worker has already received it
            _, copies, _, _ = socket.recv_fds(self.worker_end, _DATAGRAM_SIZE, BATCH_SIZE)
            for fd in copies:
                os.close(fd)
            recalled, self._in_flight = self._in_flight + recalled, []
        return recalled

    def close(self) -> list[StreamChannel]:
        """Call this when the worker is dead. Returns the connections that it never acknowledged."""
        self._socket.close()
        self.worker_end.close()
        unserved, self._in_flight, self._queue = self._in_flight + self._queue, [], []
        return unserved

    def _send(self) -> None:
        if self._queue and not self._in_flight:
            batch = self._queue[:BATCH_SIZE]
            addresses = [child.remote_address for child in batch]
            peers = [each[:2] if isinstance(each, tuple) else None for each in addresses]
            data = _encode((batch[0].socket.family, peers))  # they all came from one listener
            try:
                socket.send_fds(self._socket, [data], [child.socket.fileno() for child in batch])
            except OSError:  # the kernel is short of resources
                self._loop.call_later(_RETRY_DELAY, self._send)
            else:
                self._in_flight, self._queue = batch, self._queue[BATCH_SIZE:]


class Receiver:
    """The worker's side of the hand-off. It calls `acknowledge` with the size of each batch that it takes.

    It takes one batch in a turn of the loop, so that a crowd does not delay the connections that are open.
    A slow turn earns one more batch for each `_TIME_PER_BATCH`. That is longer than a batch of handshakes
    takes, so the time that a crowd itself uses does not earn it a faster pace.

    The boss sends a further batch only once it has the acknowledgement, so the receiver waits a moment for
    it. Otherwise a slow worker would fall behind, and read requests whose clients had already given up.
    """

    def __init__(self, sock: socket.socket, acknowledge: Callable[[int], None]) -> None:
        self._socket, self._acknowledge = sock, acknowledge
        self._selector = selectors.PollSelector()
        self._selector.register(sock, selectors.EVENT_READ)
        self._last_turn = 0.0

    def take(self, now: float) -> Iterator[tuple[socket.socket, Any]]:
        """The connections for the turn that began at `now`, with their peers' addresses."""
        earned, self._last_turn = int((now - self._last_turn) / _TIME_PER_BATCH), now
        yield from (batch := self._take_batch())
        for _ in range(min(earned, _MOST_BATCHES - 1)):
            if len(batch) < BATCH_SIZE or not self._selector.select(_NEXT_BATCH_WAIT):
                return
            yield from (batch := self._take_batch())

    def _take_batch(self) -> list[tuple[socket.socket, Any]]:
        try:
            data, fds, _, _ = socket.recv_fds(self._socket, _DATAGRAM_SIZE, BATCH_SIZE)
        except BlockingIOError:
            return []  # the boss has taken it back
        self._acknowledge(len(fds))  # fewer than were sent, if this process is out of descriptors
        family, peers = _decode(data)
        for fd in fds:
            os.set_inheritable(fd, False)
        return [
            (socket.socket(family, socket.SOCK_STREAM, 0, fd), peer and tuple(peer))
            for fd, peer in zip(fds, peers, strict=False)
        ]
