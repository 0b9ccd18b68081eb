"""The base class of channels that own a socket, which registers that socket with the loop's poller."""

import socket
from abc import abstractmethod
from typing import Any

from framework.channel.channel import Channel, Initializer
from framework.loop.poller import EDGE, PEER_DONE, READ

READING = READ | PEER_DONE | EDGE  # what a channel normally asks of the poller

# The most reads, writes or accepts that one channel makes in a turn of the loop, so that others get to run.
TURN_LIMIT = 16


class PolledChannel(Channel):
    """Pausing reads makes no system call. The poller's interest changes only if input arrives meanwhile."""

    __slots__ = ("socket", "_interest", "_local_address")

    def __init__(self, sock: socket.socket, initializer: Initializer, remote_address: Any = None) -> None:
        super().__init__(initializer, remote_address)
        self.socket = sock
        self._interest = 0
        self._local_address: Any = None

    @property
    def local_address(self) -> Any:
        if self._local_address is None and not self.closed:
            self._local_address = self.socket.getsockname()
        return self._local_address

    def set_interest(self, events: int, wanted: bool) -> None:
        """Start or stop asking the poller for `events`."""
        interest = self._interest | events if wanted else self._interest & ~events
        if interest != self._interest and not self.closed:
            self._interest = interest
            self.loop.poller.modify(self.socket.fileno(), interest)

    def _open(self) -> None:
        self.socket.setblocking(False)
        self.loop.poller.register(self.socket.fileno(), READING, self._ready)
        self._interest = READING

    def _read_on(self) -> None:
        self._ready(0)  # an edge-triggered poller will not report the waiting input a second time

    def _release(self, attached: bool) -> None:
        if self._interest:
            self.loop.poller.unregister(self.socket.fileno())
        self.socket.close()

    @abstractmethod
    def _ready(self, events: int) -> None:
        """Act on the poller's events. With none, read any input that is waiting."""
