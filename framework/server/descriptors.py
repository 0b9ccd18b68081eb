"""How a process's file descriptors are shared out, so that clients can never take the last of them."""

import resource
from contextlib import suppress

from framework.server.settings import Settings

_MACOS_MAXIMUM = 10240
_BOSS_RESERVE = 32  # for its loop, its listeners, health checks, and a batch that it takes back
_PER_WORKER = 16  # for the links to a worker, and for starting its successor


def raise_limit() -> None:
    """macOS reports a hard limit that it does not grant, so smaller ones are tried in turn."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (hard, 2**20, 2**16, _MACOS_MAXIMUM):
        with suppress(ValueError, OSError):
            if wanted == hard or wanted > soft:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return


def worker_capacity(settings: Settings) -> int:
    """The connections that a worker serves: the limit, less some for the app's files and for saying 503."""
    limit = _limit()
    return (limit - min(limit // 4, 1024)) // _sharers(settings)


def worker_ceiling(settings: Settings) -> int:
    """The connections that a worker is given, with those that are owed a 503."""
    limit = _limit()
    kept = limit // 8 if settings.worker_type == "process" else limit * 7 // 32
    return (limit - min(kept, 512)) // _sharers(settings)


def boss_capacity(settings: Settings) -> int:
    """The connections that the boss may hold on their way to workers."""
    free = _limit() - _BOSS_RESERVE - _PER_WORKER * settings.workers
    if settings.worker_type == "thread":
        free -= worker_ceiling(settings) * settings.workers
    return max(free // 2, 1)


def _limit() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return limit if limit > 0 else 2**20


def _sharers(settings: Settings) -> int:
    return settings.workers if settings.worker_type == "thread" else 1
