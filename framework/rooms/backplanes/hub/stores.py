"""What the hub remembers besides messages and presence. Each store has a bound."""

import math
from asyncio import TimerHandle
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from typing import NamedTuple

from msgspec import Struct

from framework.loop import EventLoop
from framework.rooms.backplane import KEY_LIFE, Cursor
from framework.rooms.backplanes import bounds
from framework.rooms.backplanes.hub.shares import FairStore, Shares

_EXPIRING_OVERHEAD = 1200  # the bytes of an entry itself, with its timer
_ALLOWANCE_PER_USE = 4096


class _Published(Struct, gc=False):
    time: float
    cursor: Cursor


class Keys:
    """The cursor of each publish that had a key. The bucket of rooms with the most keys loses first."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._published: dict[bytes, _Published] = {}
        self._queues: dict[int, deque[bytes]] = {}  # by bucket, its keys, oldest first
        self._shares: Shares[int] = Shares()
        self._evicted_at: dict[int, float] = {}  # by bucket, when its newest evicted key had been stored

    def __bool__(self) -> bool:
        return bool(self._published)

    def get(self, bucket: int, key: bytes, now: float) -> Cursor | None:
        if (first := self._published.get(key)) and first.time + KEY_LIFE <= now:
            self._expire(bucket, now)  # so that the key is not in its queue twice if it is used again
            return None
        return first.cursor if first else None

    def add(self, bucket: int, key: bytes, cursor: Cursor, now: float) -> None:
        self._published[key] = _Published(now, cursor)
        if bucket not in self._queues:
            self._queues[bucket] = deque()
        self._queues[bucket].append(key)
        self._shares.add(bucket, 1)
        if self._shares.total > self._limit:
            bucket = self._shares.largest()
            self._evicted_at[bucket] = self._drop(
                bucket, 1 + len(self._queues[bucket]) // bounds.EVICTION_STEP
            )

    def may_have_forgotten(self, bucket: int, age: float, now: float) -> bool:
        """Whether a key that was stored in the last `age` seconds may be gone."""
        return age >= KEY_LIFE or self._evicted_at.get(bucket, -math.inf) >= now - age

    def expire(self, now: float) -> None:
        for bucket in list(self._queues):
            self._expire(bucket, now)

    def _expire(self, bucket: int, now: float) -> None:
        queue = self._queues[bucket]
        while queue and self._published[queue[0]].time + KEY_LIFE <= now:
            self._drop(bucket, 1)

    def _drop(self, bucket: int, count: int) -> float:
        """Drop a bucket's oldest keys, and return when the last of them had been stored."""
        queue = self._queues[bucket]
        dropped = [self._published.pop(queue.popleft()) for _ in range(count)]
        self._shares.add(bucket, -count)
        if not queue:
            del self._queues[bucket]
        return dropped[-1].time


class RecentOperations:
    """The `once` digests of the latest operations. They never expire, as a relay may repeat at any time."""

    def __init__(self) -> None:
        self._digests: OrderedDict[bytes, None] = OrderedDict()

    def __contains__(self, digest: bytes) -> bool:
        return digest in self._digests

    def add(self, digest: bytes) -> bool:
        """Record an operation, and return whether it is new. One with an empty digest is always new."""
        if digest in self._digests:
            return False
        if digest:
            self._digests[digest] = None
        if len(self._digests) > bounds.MAX_ONCE:
            self._digests.popitem(last=False)
        return True


class _Expiring(NamedTuple):
    size: int
    timer: TimerHandle
    forget: Callable[[], object]


class ExpiringStore:
    """Keeps things for a while after their sockets have gone: members in their grace, and empty rooms.

    In a deploy all sockets leave at once, and all that they had must fit. So besides `base_size`, the store
    has space for each subscription and member that the hub has held at one time.
    """

    def __init__(self, loop: EventLoop, base_size: int) -> None:
        self._loop = loop
        self._base_size = base_size
        self._store: FairStore[Hashable, Hashable, _Expiring] = FairStore(
            base_size, lambda _, entry: entry.size, self._evicted
        )

    def allow_for(self, in_use: int) -> None:
        """The hub now holds this many subscriptions and members."""
        self._store.max_size = max(self._store.max_size, self._base_size + in_use * _ALLOWANCE_PER_USE)

    def keep(
        self, owner: Hashable, key: Hashable, size: int, seconds: float, forget: Callable[[], object]
    ) -> None:
        """Call `forget` after `seconds`, or earlier if the `size` bytes that it frees are needed."""
        self.discard(owner, key)
        timer = self._loop.call_later(seconds, self._expire, owner, key)
        self._store.put(owner, key, _Expiring(size + _EXPIRING_OVERHEAD, timer, forget))

    def discard(self, owner: Hashable, key: Hashable) -> None:
        if entry := self._store.pop(owner, key):
            entry.timer.cancel()

    def _expire(self, owner: Hashable, key: Hashable) -> None:
        if entry := self._store.pop(owner, key):
            entry.forget()

    def _evicted(self, entry: _Expiring) -> None:
        entry.timer.cancel()
        entry.forget()
