"""A stream for log handlers that a slow reader of standard error or output cannot block.

`write` puts text in a bounded queue, and the thread of a `QueueListener` writes it out. This is a stream and
not a `QueueHandler`, so that an app's own handler can use it and still run its filters and formatter in the
caller's context, where a request's context variables are.
"""

import atexit
import fcntl
import logging
import os
import select
import threading
import time
from contextlib import suppress
from logging.handlers import QueueListener
from queue import SimpleQueue
from typing import Any

from framework.counters import count

logger = logging.getLogger("framework.server")

_MAX_QUEUED = 4 * 1024**2  # characters
_BATCH_TIME = 0.01  # how long the thread waits for more text, unless someone is flushing
_FLUSH_TIME_PER_SECOND = 0.05
_EXIT_TIME = 2.0


class LogStream(QueueListener):
    queue: SimpleQueue[str]

    def __init__(self, descriptor: int, encoding: str) -> None:
        self._descriptor, self._encoding = descriptor, encoding
        self._begin()
        os.register_at_fork(after_in_child=self._begin)  # a forked child does not inherit the thread
        atexit.register(self._wait_until_written, _EXIT_TIME)

    def _begin(self) -> None:
        QueueListener.__init__(self, SimpleQueue())
        # The lock is reentrant, because a signal handler or a finalizer may log while its thread holds it.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._unwritten = 0  # characters that are queued or being written
        self._dropped = self._flushers = 0
        self._second_started = self._flush_time = 0.0
        self.start()

    def write(self, text: str, records: int = 1) -> None:
        with self._lock:
            if self._unwritten > _MAX_QUEUED:
                self._dropped += records
                count("dropped_logs", by=records)
            else:
                self._unwritten += len(text)
                self.queue.put(text)

    def flush(self) -> None:
        """Wait for the thread, so that the line before a crash gets out, but only briefly in each second."""
        if (now := time.monotonic()) > self._second_started + 1:
            self._second_started, self._flush_time = now, 0.0
        if self._flush_time < _FLUSH_TIME_PER_SECOND:
            self._wait_until_written(_FLUSH_TIME_PER_SECOND - self._flush_time)
            self._flush_time += time.monotonic() - now

    def _wait_until_written(self, seconds: float) -> None:
        with self._changed:
            self._flushers += 1
            self._changed.notify_all()
            try:
                self._changed.wait_for(lambda: not self._unwritten, seconds)
            finally:
                self._flushers -= 1

    def dequeue(self, block: bool) -> Any:
        """Takes many lines at once, since waking for each would keep taking the GIL from the event loop."""
        first = self.queue.get()
        with self._changed:
            self._changed.wait_for(lambda: self._flushers, _BATCH_TIME)
        return first + "".join([self.queue.get() for _ in range(self.queue.qsize())])

    def handle(self, record: Any) -> None:
        with suppress(OSError):  # the reader has gone or the disk is full, and there is nowhere to say so
            self._write_whole(record.encode(self._encoding, "backslashreplace"))
        with self._changed:
            self._unwritten -= len(record)
            dropped, self._dropped = self._dropped, 0
            self._changed.notify_all()
        if dropped:
            logger.warning("%d log records were dropped, as the log was not read in time.", dropped)

    def _write_whole(self, data: bytes) -> None:
        """A pipe may interleave long writes of different processes, so the workers hold a lock on it."""
        with suppress(OSError):  # not every kind of file can be locked
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
        try:
            rest = memoryview(data)
            while rest:
                try:
                    rest = rest[os.write(self._descriptor, rest) :]
                except BlockingIOError:  # another process that shares the descriptor made it non-blocking
                    select.select([], [self._descriptor], [])
        finally:
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)
