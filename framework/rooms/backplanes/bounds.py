"""How much a backplane keeps. The hub and Redis have the same bounds, which scale with --room-history-size.

Messages, keys and remembered values each have a budget of their own, so none can push out another. Within a
budget, the largest consumer loses its oldest entry first.
"""

# The bytes that each thing counts for, besides its text.
MESSAGE_OVERHEAD = 200
ROOM_OVERHEAD = 1200
VALUE_OVERHEAD = 200
KEY_COST = 300

MIN_KEYS = 1000
MAX_ONCE = 50_000  # digests of the outbox's latest operations
MAX_RATE_COUNTERS = 100_000

SIGNAL_BACKLOG = 1024**2  # signals are dropped while this many bytes wait between a worker and the backplane
EMPTY_ROOM_LIFE = 30.0  # so that a quiet room keeps its epoch while its only members reconnect

# Some things must be known about a room even after it is forgotten, such as when it last lost a key. They are
# kept for a fixed number of buckets, chosen by a hash of the room's name, so their size has a bound.
BUCKETS = 4096


def max_keys(history_size: int) -> int:
    return max(history_size // 2 // KEY_COST, MIN_KEYS)


def max_values_size(history_size: int) -> int:
    """The bytes for what `Backplane.remember` stores, in all rooms together."""
    return max(history_size // 2, 1024**2)
