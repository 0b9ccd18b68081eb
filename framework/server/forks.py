"""Keeping the server's sockets out of processes that the app forks, such as a `ProcessPoolExecutor`'s.

A connection ends only when its last descriptor is closed. A copy in a child would keep it open after we
have closed ours, and the client's next request on it would never be answered.
"""

import os
from weakref import WeakSet

from framework.channel.polled import PolledChannel
from framework.loop import EventLoop

_loops: WeakSet[EventLoop] = WeakSet()


def close_in_forks(loop: EventLoop) -> None:
    _loops.add(loop)


def _close_copies() -> None:
    """Each number stays in use, as the child still has a socket object that may close it one day."""
    with open(os.devnull) as nothing:
        for loop in _loops:
            for channel in loop.channels:
                if isinstance(channel, PolledChannel) and channel.socket.fileno() >= 0:
                    os.dup2(nothing.fileno(), channel.socket.fileno(), inheritable=False)


os.register_at_fork(after_in_child=_close_copies)
