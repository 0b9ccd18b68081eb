"""The pace at which a worker process takes connections from the boss."""

import socket

from framework.channel import StreamChannel
from framework.server.ipc import handoff, link
from framework.server.worker.worker import Worker, initialize_child

# One more batch is taken for each such interval since the last. It is longer than a batch of handshakes
# takes, so the time that a crowd itself uses does not earn it a faster pace.
_TIME_PER_BATCH = 0.03
_MOST_BATCHES = 8


class ConnectionReceiver:
    """Takes a batch of connections, and then lets waiting tasks run, so that a crowd does not delay them.

    The longer those tasks took, the more batches are taken next. Once work is queueing there is no pause at
    all, or an overload would pile up in the kernel's queue, where it can be neither seen nor refused.
    """

    def __init__(self, worker: Worker, sock: socket.socket) -> None:
        self._worker, self._socket = worker, sock
        self._ready = True
        self._last = 0.0  # when connections were last taken

    def receive(self, events: int) -> None:
        if not (self._ready or self._worker.is_overloaded):
            return
        loop, self._ready = self._worker.loop, False
        loop.call_soon(self._resume)
        waited, self._last = loop.now - self._last, loop.now
        for _ in range(min(1 + int(waited / _TIME_PER_BATCH), _MOST_BATCHES)):
            batch = handoff.receive(self._socket, self._acknowledge)
            for sock, address in batch:
                StreamChannel(sock, initialize_child, address).attach(loop)
            if len(batch) < handoff.BATCH_SIZE:
                return

    def _resume(self) -> None:
        self._ready = True

    def _acknowledge(self, count: int) -> None:
        self._worker.link.write(link.Taken(count))
        self._worker.link.flush()
