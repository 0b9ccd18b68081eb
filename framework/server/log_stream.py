"""Standard error or output for logging, which a reader that stalls cannot block.

Records go into a bounded queue, and a thread writes them. `flush` waits for that thread, so that the line
before a crash is out, but only for a small share of each second. Past the bound, records are dropped.
"""

import atexit
import fcntl
import logging
import os
import select
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from framework.counters import count

logger = logging.getLogger("framework.server")

_QUEUE_SIZE = 4 * 1024**2  # characters
_GATHERING_TIME = 0.01  # for records that nobody flushes, so that one write takes many
_WAIT_PER_SECOND = 0.05
_STALL_TIME = 1.0  # a reader that has taken nothing for this long is not waited for, even at exit
_EXIT_TIME = 3.0


class LogStream:
    def __init__(self, descriptor: int, encoding: str) -> None:
        self._descriptor, self._encoding = descriptor, encoding
        self._reset()
        with self._lock:
            self._wake()  # now, since no thread can be started once Python is exiting
        os.register_at_fork(after_in_child=self._reset)  # a child has neither our thread nor our queue
        atexit.register(self.drain)

    def _reset(self) -> None:
        self._lock = threading.RLock()  # a signal handler or a finalizer may log while its thread is in here
        self._wanted, self._written = threading.Condition(self._lock), threading.Condition(self._lock)
        self._records: list[str] = []
        self._size = 0  # of those, and of any that are being written
        self._dropped = self._flushing = 0
        self._progress = self._second = self._waited = 0.0
        self._thread: threading.Thread | None = None

    def write(self, record: str) -> None:
        with self._lock:
            if self._size > _QUEUE_SIZE:
                self._dropped += 1
                count("dropped_logs")
                return
            idle = not self._size
            self._records.append(record)
            self._size += len(record)
            if idle:
                self._wake()

    def flush(self) -> None:
        if (now := time.monotonic()) > self._second + 1:
            self._second, self._waited = now, 0.0
        if self._waited < _WAIT_PER_SECOND:
            self._wait(_WAIT_PER_SECOND - self._waited)
            self._waited += time.monotonic() - now

    def drain(self) -> None:
        """Before an exit, wait for as long as the reader keeps reading, within reason."""
        deadline = time.monotonic() + _EXIT_TIME
        while self._wait(_WAIT_PER_SECOND) and time.monotonic() < deadline:
            pass

    def _wake(self) -> None:
        self._progress = time.monotonic()
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="log", daemon=True)
            self._thread.start()
        self._wanted.notify()

    def _wait(self, seconds: float) -> bool:
        """Returns whether it is worth waiting longer."""
        with self._lock:
            if time.monotonic() - self._progress > _STALL_TIME or self._thread is threading.current_thread():
                return False
            self._flushing += 1
            self._wanted.notify()
            try:
                return not self._written.wait_for(lambda: not self._size, seconds)
            finally:
                self._flushing -= 1

    def _run(self) -> None:
        while True:
            with self._lock:
                self._wanted.wait_for(lambda: self._records)
                self._wanted.wait_for(lambda: self._flushing, _GATHERING_TIME)
                records, self._records = self._records, []
            for piece in _pieces(records):
                with suppress(OSError):  # the reader has gone, or the disk is full, and we cannot say so
                    self._put(piece.encode(self._encoding, "backslashreplace"))
                with self._lock:
                    self._size -= len(piece)
                    self._progress = time.monotonic()
            with self._lock:
                dropped, self._dropped = self._dropped, 0
                self._written.notify_all()
            if dropped:
                logger.warning("%d log records were dropped, as the log was not read in time.", dropped)

    def _put(self, data: bytes) -> None:
        """A pipe keeps only short writes whole, so the processes that share it take turns."""
        with suppress(OSError):  # not every kind of file can be locked
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
        try:
            while data:
                try:
                    data = data[os.write(self._descriptor, data) :]
                except BlockingIOError:  # whoever shares the descriptor has made it non-blocking
                    select.select([], [self._descriptor], [])
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)


def _pieces(records: list[str]) -> Iterator[str]:
    """Whole records, in writes short enough that an app's `print` cannot land in the middle of one."""
    start = size = 0
    for index, record in enumerate(records):
        if size and size + len(record) > select.PIPE_BUF:
            yield "".join(records[start:index])
            start, size = index, 0
        size += len(record)
    yield "".join(records[start:])
