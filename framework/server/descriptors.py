"""File descriptors: limits that stop clients from taking the last one, and keeping sockets out of forks."""

import os
import resource
from contextlib import suppress
from weakref import WeakSet

from framework.channel.polled import PolledChannel
from framework.loop import EventLoop
from framework.server.settings import Settings

_MACOS_MAXIMUM = 10240
_BOSS_RESERVE = 32  # for the boss's loop, its listeners, health checks, and a batch recalled from a worker
_PER_WORKER = 16  # in the boss, for the links to one worker and for starting its successor

_loops: WeakSet[EventLoop] = WeakSet()  # those given to `close_in_forks`


def raise_limit() -> None:
    """Raise the soft limit to the hard one. macOS refuses its own hard limit, so smaller ones are tried."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard, 2**20, 2**16, _MACOS_MAXIMUM):
        with suppress(ValueError, OSError):
            if wanted == hard or wanted > soft:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return


def worker_capacity(settings: Settings) -> int:
    """How many connections a worker serves. The rest of its limit is for the app's files and for refusals."""
    limit = _limit()
    return (limit - min(limit // 4, 1024)) // _sharers(settings)


def worker_ceiling(settings: Settings) -> int:
    """How many connections the boss gives a worker. Those beyond `worker_capacity` are answered with 503."""
    limit = _limit()
    kept = limit // 8 if settings.worker_type == "process" else limit * 7 // 32
    return (limit - min(kept, 512)) // _sharers(settings)


def boss_capacity(settings: Settings) -> int:
    """How many connections the boss may hold while they are on their way to workers."""
    free = _limit() - _BOSS_RESERVE - _PER_WORKER * settings.workers
    if settings.worker_type == "thread":
        free -= worker_ceiling(settings) * settings.workers
    return max(free // 2, 1)


def _limit() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return limit if limit > 0 else 2**20


def _sharers(settings: Settings) -> int:
    return settings.workers if settings.worker_type == "thread" else 1


def close_in_forks(loop: EventLoop) -> None:
    """Keep `loop`'s sockets out of any process that the app forks, such as a `ProcessPoolExecutor`'s.

    A connection ends only when its last descriptor is closed. A copy in a child would keep it open after we
    have closed ours, and the client's next request on it would never be answered.
    """
    _loops.add(loop)


def _close_copies() -> None:
    """Point each socket's descriptor at /dev/null.

    Closing it would free its number for reuse, while the child still has a socket object that may close it.
    """
    with open(os.devnull) as nothing:
        for loop in _loops:
            for channel in loop.channels:
                if isinstance(channel, PolledChannel) and channel.socket.fileno() >= 0:
                    os.dup2(nothing.fileno(), channel.socket.fileno(), inheritable=False)


os.register_at_fork(after_in_child=_close_copies)
