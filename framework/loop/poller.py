"""What the loop asks of the operating system: which descriptors are ready, and a way to be woken."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

# The values are epoll's, so that its results need no translation.
READ = 0x001
WRITE = 0x004
BROKEN = 0x018  # EPOLLERR | EPOLLHUP, reported whatever was asked for
PEER_DONE = 0x2000  # EPOLLRDHUP: the peer's FIN has arrived, possibly behind unread data
EDGE = 0x8000_0000  # EPOLLET: a wish, which a level-triggered poller ignores

Watcher = Callable[[int], None]


class Poller(ABC):
    """A table of watched descriptors. Only `wake` may be called from another thread."""

    def __init__(self) -> None:
        self.watchers: dict[int, Watcher] = {}
        self._interests: dict[int, int] = {}
        self._closed = False
        # Keeps `wake` off a descriptor that `close` has freed. Reentrant, as signal handlers wake too.
        self._lock = threading.RLock()
        self._open_table()

    def register(self, fd: int, events: int, watcher: Watcher) -> None:
        """Call `watcher` with the ready events whenever `fd` has any of `events`."""
        self._add(fd, events)
        self._interests[fd] = events
        self.watchers[fd] = watcher

    def modify(self, fd: int, events: int) -> None:
        if events != self._interests[fd]:
            self._change(fd, events)
            self._interests[fd] = events

    def unregister(self, fd: int) -> None:
        """Call this before closing `fd`: while a duplicate lives, a closed descriptor keeps reporting."""
        del self.watchers[fd], self._interests[fd]
        try:
            self._remove(fd)
        except OSError:
            pass  # It was closed first. If it lingers in the kernel's table, the spin guard clears it.

    def rebuild(self) -> None:
        """Move every registration to a new kernel table, leaving stale entries behind."""
        self._close_table()
        self._open_table()
        for fd, events in self._interests.items():
            with suppress(OSError):  # closed without being unregistered
                self._add(fd, events)

    def wake(self) -> None:
        """Make the current or the next `poll` return."""
        with self._lock:
            if not self._closed:
                self._signal()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._close_table()
            self._close_signal()
        self.watchers.clear()

    @abstractmethod
    def poll(self, timeout: float) -> list[tuple[int, int]]:
        """Wait up to `timeout` seconds. Returns descriptors, not all of them watched, and their events."""

    @abstractmethod
    def _open_table(self) -> None: ...

    @abstractmethod
    def _close_table(self) -> None: ...

    @abstractmethod
    def _add(self, fd: int, events: int) -> None: ...

    @abstractmethod
    def _change(self, fd: int, events: int) -> None: ...

    @abstractmethod
    def _remove(self, fd: int) -> None: ...

    @abstractmethod
    def _signal(self) -> None: ...

    @abstractmethod
    def _close_signal(self) -> None: ...
