"""How much a backplane keeps. The hub and Redis have the same bounds, which scale with --room-history-size.

Messages, keys and remembered values each have a budget of their own, so none can push out another. Within a
budget, the largest consumer loses its oldest entry first.
"""

from collections.abc import Iterable

# The bytes that each thing counts for, besides its text.
MESSAGE_OVERHEAD = 200
ROOM_OVERHEAD = 1200
VALUE_OVERHEAD = 200
KEY_COST = 300

MIN_KEYS = 1000
MAX_ONCE = 50_000  # digests of the outbox's latest operations
MAX_RATE_COUNTERS = 100_000

EPHEMERAL_BACKLOG = 1024**2  # bytes waiting to or from a worker, past which ephemeral messages are dropped
EMPTY_ROOM_LIFE = 30.0  # so that a quiet room keeps its epoch while its only members reconnect

# Whether a room has lost keys must be known even after the room is forgotten. So keys are counted for a fixed
# number of buckets, chosen by a hash of the room's name, and what is known of each bucket is kept for good.
BUCKETS = 4096

# Finding the largest consumer costs more than dropping an entry. So it loses one entry, and one more for each
# so many that it has.
EVICTION_STEP = 64

# Jobs have a budget of their own too, as large as that of messages.
JOB_OVERHEAD = 1000
JOB_ANNOUNCED_SIZE = 32 * 1024  # bytes of items that an announcement carries; followers read any more
JOB_LEASE = 5.0  # seconds without a beat after which a worker loses its jobs
JOB_CLOCK_STEP = 1.0  # the most that the clock of leases moves on from one beat to the next
JOB_CLAIMS = 250  # the most waiting jobs that one beat takes
JOB_UNKNOWN_LIFE = 60.0  # seconds that a job waits for a worker that has its function


def max_jobs_size(history_size: int) -> int:
    return max(history_size, 1024**2)


def max_keys(history_size: int) -> int:
    return max(history_size // 2 // KEY_COST, MIN_KEYS)


def max_values_size(history_size: int) -> int:
    """The bytes for what `Backplane.remember` stores, in all rooms together."""
    return max(history_size // 2, 1024**2)


def data_size(arguments: Iterable[object]) -> int:
    """Roughly the bytes that an operation's arguments take on the way to a backplane."""
    return sum([len(each) for each in arguments if isinstance(each, (str, bytes))])
