"""The portable poller: level-triggered, on whatever `selectors` picks (kqueue on macOS and BSD)."""

import os
import selectors
from contextlib import suppress

from framework.loop.poller import READ, WRITE, Poller

FROM_SELECTOR = {
    selectors.EVENT_READ: READ,
    selectors.EVENT_WRITE: WRITE,
    selectors.EVENT_READ | selectors.EVENT_WRITE: READ | WRITE,
}
_TO_SELECTOR = {ours: theirs for theirs, ours in FROM_SELECTOR.items()}


class SelectorPoller(Poller):
    def __init__(self) -> None:
        self._wake_reader, self._wake_writer = os.pipe()
        os.set_blocking(self._wake_writer, False)
        try:
            super().__init__()
        except OSError:
            self._close_signal()
            raise

    def poll(self, timeout: float) -> list[tuple[int, int]]:
        ready = []
        for key, events in self._selector.select(timeout):
            if key.fd == self._wake_reader:
                os.read(key.fd, 4096)
            ready.append((key.fd, FROM_SELECTOR.get(events, 0)))
        return ready

    def _open_table(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._wake_reader, selectors.EVENT_READ)

    def _close_table(self) -> None:
        self._selector.close()

    def _add(self, fd: int, events: int) -> None:
        # A selector cannot hold a descriptor with no events, so such a one stays out of it.
        if wanted := _TO_SELECTOR.get(events & (READ | WRITE)):
            self._selector.register(fd, wanted)

    def _change(self, fd: int, events: int) -> None:
        self._remove(fd)
        self._add(fd, events)

    def _remove(self, fd: int) -> None:
        with suppress(KeyError):
            self._selector.unregister(fd)

    def _signal(self) -> None:
        with suppress(BlockingIOError):  # a full pipe wakes the loop just as well
            os.write(self._wake_writer, b"\0")

    def _close_signal(self) -> None:
        os.close(self._wake_reader)
        os.close(self._wake_writer)
