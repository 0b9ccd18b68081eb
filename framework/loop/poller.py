"""Pollers tell the loop which file descriptors are ready, and let other threads wake it.

`EpollPoller` is for Linux. `SelectorPoller` works on any Unix, and uses kqueue on macOS and BSD.
"""

import os
import select
import selectors
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

# The event flags have epoll's values, so that its results need no translation.
READ = 0x001
WRITE = 0x004
BROKEN = 0x018  # EPOLLERR | EPOLLHUP. These are reported even if they were not asked for.
PEER_DONE = 0x2000  # EPOLLRDHUP. The peer's FIN has arrived, though data before it may still be unread.
EDGE = 0x8000_0000  # EPOLLET. Asks for edge-triggered events; `SelectorPoller` ignores it.

FROM_SELECTOR = {
    selectors.EVENT_READ: READ,
    selectors.EVENT_WRITE: WRITE,
    selectors.EVENT_READ | selectors.EVENT_WRITE: READ | WRITE,
}
_TO_SELECTOR = {ours: theirs for theirs, ours in FROM_SELECTOR.items()}


class _SelectorTable:
    """Gives a selector from the standard library the same methods as a `select.epoll` object."""

    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self.close = self._selector.close

    def register(self, fd: int, events: int) -> None:
        # A selector cannot hold a descriptor that has no events, so that descriptor is left out.
        if wanted := _TO_SELECTOR.get(events & (READ | WRITE)):
            self._selector.register(fd, wanted)

    def modify(self, fd: int, events: int) -> None:
        self.unregister(fd)
        self.register(fd, events)

    def unregister(self, fd: int) -> None:
        with suppress(KeyError):
            self._selector.unregister(fd)

    def poll(self, timeout: float) -> list[tuple[int, int]]:
        return [(key.fd, FROM_SELECTOR.get(events, 0)) for key, events in self._selector.select(timeout)]


class Poller(ABC):
    """The descriptors that a loop watches, each with a callback. Only `wake` is safe from other threads."""

    def __init__(self, *wake_fds: int) -> None:
        """`wake_fds` are owned by the poller. `_signal` must make the first of them readable."""
        self.watchers: dict[int, Callable[[int], None]] = {}
        self._interests = {wake_fds[0]: READ | EDGE}
        self._wake_fds = wake_fds
        # The lock stops `wake` from writing to a descriptor that `close` has freed. It is reentrant
        # because a signal handler may call `wake` while its own thread holds it.
        self._lock = threading.RLock()
        try:
            self._fill_new_table()
        except OSError:
            self._close_wake_fds()
            raise

    def register(self, fd: int, events: int, watcher: Callable[[int], None]) -> None:
        """Call `watcher` with the ready events whenever `fd` has any of `events`."""
        self._table.register(fd, events)
        self._interests[fd] = events
        self.watchers[fd] = watcher

    def modify(self, fd: int, events: int) -> None:
        if events != self._interests[fd]:
            self._table.modify(fd, events)
            self._interests[fd] = events

    def unregister(self, fd: int) -> None:
        """Call this before closing `fd`. epoll keeps reporting a closed descriptor that has a duplicate."""
        del self.watchers[fd], self._interests[fd]
        try:
            self._table.unregister(fd)
        except OSError:
            pass  # It was closed first. If it keeps waking the loop, the loop will call `rebuild`.

    def poll(self, timeout: float) -> list[tuple[int, int]]:
        """Wait up to `timeout` seconds, and return `(fd, events)` pairs. An `fd` may have no watcher."""
        return self._table.poll(timeout)

    def rebuild(self) -> None:
        """Move every registration to a new kernel table, which drops the entries of closed descriptors."""
        self._table.close()
        self._fill_new_table()

    def wake(self) -> None:
        """Make the current or the next `poll` return."""
        with self._lock:
            if self._wake_fds:
                self._signal()

    def close(self) -> None:
        with self._lock:
            self._table.close()
            self._close_wake_fds()
        self.watchers.clear()

    def _fill_new_table(self) -> None:
        self._table = self._new_table()
        for fd, events in self._interests.items():
            with suppress(OSError):  # it was closed without being unregistered
                self._table.register(fd, events)

    def _close_wake_fds(self) -> None:
        wake_fds, self._wake_fds = self._wake_fds, ()
        for fd in wake_fds:
            os.close(fd)

    @abstractmethod
    def _new_table(self) -> "select.epoll | _SelectorTable": ...

    @abstractmethod
    def _signal(self) -> None: ...


class EpollPoller(Poller):
    """Is woken through an eventfd. Every write to one is a new edge, so it never has to be read."""

    def __init__(self) -> None:
        if not hasattr(select, "epoll"):
            raise ValueError("The 'epoll' poller needs Linux. Use the 'selector' poller on this system.")
        super().__init__(os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK))

    def _new_table(self) -> "select.epoll":
        return select.epoll()

    def _signal(self) -> None:
        os.eventfd_write(self._wake_fds[0], 1)


class SelectorPoller(Poller):
    """Is always level-triggered, and is woken through a pipe."""

    def __init__(self) -> None:
        self._wake_reader, self._wake_writer = os.pipe()
        os.set_blocking(self._wake_writer, False)
        super().__init__(self._wake_reader, self._wake_writer)

    def poll(self, timeout: float) -> list[tuple[int, int]]:
        ready = self._table.poll(timeout)
        if (self._wake_reader, READ) in ready:
            os.read(self._wake_reader, 4096)
        return ready

    def _new_table(self) -> _SelectorTable:
        return _SelectorTable()

    def _signal(self) -> None:
        with suppress(BlockingIOError):  # a full pipe wakes the loop just as well
            os.write(self._wake_writer, b"\0")
