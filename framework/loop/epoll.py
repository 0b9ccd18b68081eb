"""The Linux poller: edge-triggered where asked, and woken through an eventfd."""

import os
import select

from framework.loop.poller import EDGE, READ, Poller


class EpollPoller(Poller):
    def __init__(self) -> None:
        if not hasattr(select, "epoll"):
            raise ValueError("The 'epoll' poller needs Linux. Use the 'selector' poller on this system.")
        self._eventfd = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        try:
            super().__init__()
        except OSError:
            self._close_signal()
            raise

    def poll(self, timeout: float) -> list[tuple[int, int]]:
        return self._epoll.poll(timeout)

    def _open_table(self) -> None:
        self._epoll = select.epoll()
        # Every write to an eventfd is a new edge, so it never has to be read.
        self._epoll.register(self._eventfd, READ | EDGE)

    def _close_table(self) -> None:
        self._epoll.close()

    def _add(self, fd: int, events: int) -> None:
        self._epoll.register(fd, events)

    def _change(self, fd: int, events: int) -> None:
        self._epoll.modify(fd, events)

    def _remove(self, fd: int) -> None:
        self._epoll.unregister(fd)

    def _signal(self) -> None:
        os.eventfd_write(self._eventfd, 1)

    def _close_signal(self) -> None:
        os.close(self._eventfd)
