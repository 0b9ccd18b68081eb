"""Counters that any layer and any thread can increment, and that the metrics collect.

A key is a metric's name followed by its label values, as in `count("messages", "sent")`. Never use a value
that a client chose, since the client could then create any number of keys.
"""

import threading
from collections import Counter

_lock = threading.RLock()  # reentrant, because a signal handler may count while its thread holds the lock
_counts: Counter[tuple[str, ...]] = Counter()
enabled = False  # whether metrics are on; a hot path can test this to avoid calling `count`


def count(*key: str, by: int = 1) -> None:
    if enabled:
        with _lock:
            _counts[key] += by


def start_counting() -> None:
    global enabled
    enabled = True


def take_counts() -> list[tuple[tuple[str, ...], float]]:
    """Return what this process has counted since the last call, and start again from zero."""
    global _counts
    with _lock:
        taken, _counts = _counts, Counter()
    return list(taken.items())
