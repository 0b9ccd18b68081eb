"""Counts of things that happen in any layer and on any thread, for the metrics to collect.

A key is a metric's name and its labels' values. None may come from a client, which could make any number.
"""

import threading
from collections import Counter

_lock = threading.RLock()  # a signal handler may log, and so count, while its thread is in here
_counts: Counter[tuple[str, ...]] = Counter()
wanted = False  # a hot path may test this, and save itself the call


def count(*key: str, by: int = 1) -> None:
    if wanted:
        with _lock:
            _counts[key] += by


def start_counting() -> None:
    global wanted
    wanted = True


def take_counts() -> list[tuple[tuple[str, ...], float]]:
    """What this process has counted since the last call."""
    global _counts
    with _lock:
        taken, _counts = _counts, Counter()
    return list(taken.items())
