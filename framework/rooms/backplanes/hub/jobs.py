"""The hub's record of jobs. `framework.jobs.store` explains each operation; lua/jobs.lua does it in Redis."""

import heapq
import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import islice

from framework.rooms.backplane import KEY_LIFE, PAGE_SIZE
from framework.rooms.backplanes import bounds
from framework.rooms.backplanes.hub.stores import RecentOperations

_RUNNING = b"running"


@dataclass(slots=True)
class _Job:
    id: bytes
    room: bytes
    name: bytes
    arguments: bytes
    attempts: int
    retention_ms: int  # for how long the job is kept once it has finished
    status: bytes = _RUNNING
    error: bytes = b""
    attempt: int = 0
    owner: bytes = b""
    is_sealed: bool = False  # true once its attempt is about to commit, after which a cancel comes too late
    items: bytearray = field(default_factory=bytearray)

    @property
    def size(self) -> int:
        return bounds.JOB_OVERHEAD + len(self.arguments) + len(self.items) + len(self.error)


class HubJobs:
    """`announce(room, data)` publishes to those who follow a room's jobs."""

    def __init__(
        self, max_size: int, operations: RecentOperations, announce: Callable[[str, bytes], None]
    ) -> None:
        self._max_size, self._size = max_size, 0
        self._finished_size = 0  # the part of `_size` that forgetting the finished jobs would free
        self._operations = operations
        self._publish = announce
        self._jobs: dict[bytes, _Job] = {}
        self._latest: dict[bytes, _Job] = {}  # by room
        self._keys: OrderedDict[bytes, float] = OrderedDict()  # each with its expiry
        self._owned: dict[bytes, dict[bytes, _Job]] = {}  # by owner and id
        self._leases: dict[bytes, float] = {}  # by owner, when its lease ends, as a time on `_clock`
        self._waiting: dict[bytes, float] = {}  # by id, the time on `_clock` since which a job has no owner
        self._finished: list[tuple[float, bytes]] = []  # a heap of expiry and id
        # Leases are timed by this clock, in seconds. It advances only when a worker renews its lease with
        # `beat`, and by a limited step, so an outage in which no worker can renew costs nobody a job.
        self._clock, self._last_beat = 0.0, 0.0

    def check(self, room: bytes, key: bytes, once: bytes, size: int) -> bytes:
        if key in self._keys or once in self._operations:
            return b"repeat"
        if room in self._latest and self._latest[room].status == _RUNNING:
            return b"busy " + self._latest[room].name
        return b"ok" if self._would_fit(bounds.JOB_OVERHEAD + size) else b"full"

    def start(
        self, room: bytes, key: bytes, once: bytes, id: bytes, name: bytes, arguments: bytes,
        attempts: int, retention_ms: int, owner: bytes,
    ) -> bytes:  # fmt: skip
        if (verdict := self.check(room, key, once, len(arguments))) != b"ok":
            return verdict
        self._operations.add(once)
        job = self._jobs[id] = self._latest[room] = _Job(id, room, name, arguments, attempts, retention_ms)
        if key:
            self._keys[key] = time.monotonic() + KEY_LIFE
            self._size += bounds.JOB_OVERHEAD
        self._grow(job.size)
        if owner:
            self._give(job, owner)
        else:
            self._waiting[id] = self._clock
        self._announce(job)
        return verdict

    def cancel(self, room: bytes, name: bytes, once: bytes) -> None:
        if not self._operations.add(once):
            return
        job = self._latest.get(room)
        if job and job.name == name and job.status == _RUNNING and not job.is_sealed:
            self._finish(job, b"cancelled")

    def write(self, owner: bytes, *writes: bytes | int) -> list[bytes]:
        """`writes` holds the six fields of each `framework.jobs.store.Write`, one write after another."""
        return [self._write(owner, *writes[at : at + 6]) for at in range(0, len(writes), 6)]  # type: ignore[arg-type]

    def read(self, room: bytes, id: bytes, offset: int) -> list[bytes | int]:
        job = self._jobs.get(id) if id else self._latest.get(room)
        if not job or job.room != room:
            return []
        data = bytes(job.items[offset : offset + PAGE_SIZE])
        return [job.id, job.name, job.status, job.error, len(job.items), data]

    def load(self, owner: bytes, id: bytes, attempt: int) -> list[bytes]:
        job = self._held(owner, id, attempt)
        return [job.name, job.arguments, bytes(job.items)] if job else []

    def beat(self, owner: bytes, space: int, *names: bytes) -> bytes:
        """Renew a worker's lease, and give it up to `space` waiting jobs whose names are among `names`.

        This also deals with whatever has expired. It returns "ID.ATTEMPT" for each job that the worker owns.
        """
        now = time.monotonic()
        self._clock += min(now - self._last_beat, bounds.JOB_CLOCK_STEP)
        self._last_beat = now
        self._leases[owner] = self._clock + bounds.JOB_LEASE
        for lapsed in [each for each, end in self._leases.items() if end <= self._clock]:
            del self._leases[lapsed]
            for job in list(self._owned.get(lapsed, {}).values()):
                self._hand_over(job)
        for id, since in list(islice(self._waiting.items(), bounds.JOB_CLAIMS)):
            if space > 0 and self._jobs[id].name in names:
                space -= 1
                del self._waiting[id]
                self._give(self._jobs[id], owner)
            elif space > 0 and since + bounds.JOB_UNKNOWN_LIFE <= self._clock:
                self._finish(self._jobs[id], b"interrupted")
        while self._finished and self._finished[0][0] <= now:
            self._forget_next()
        while self._keys and next(iter(self._keys.values())) <= now:
            self._keys.popitem(last=False)
            self._size -= bounds.JOB_OVERHEAD
        return b" ".join(b"%b.%d" % (id, job.attempt) for id, job in self._owned.get(owner, {}).items())

    def _held(self, owner: bytes, id: bytes, attempt: int) -> _Job | None:
        """The fence: the job, if this attempt is still the one that may write to it."""
        job = self._jobs.get(id)
        return job if job and job.owner == owner and job.attempt == attempt else None

    def _write(
        self, owner: bytes, id: bytes, attempt: int, offset: int, data: bytes, step: bytes, error: bytes
    ) -> bytes:
        if not (job := self._held(owner, id, attempt)):
            return self._jobs[id].status if id in self._jobs else b"interrupted"
        if data := data[len(job.items) - offset :]:  # without what an earlier try has stored
            if not self._would_fit(len(data)):
                self._finish(job, b"failed")
                return b"full"
            job.items += data
            self._grow(len(data))
            self._announce(job, data if len(data) <= bounds.JOB_ANNOUNCED_SIZE else b"")
        if step == b"seal":
            job.is_sealed = True
        elif step == b"interrupted":
            self._hand_over(job)
        elif step:
            self._finish(job, step, error)
        return b"ok"

    def _give(self, job: _Job, owner: bytes) -> None:
        job.owner, job.attempt = owner, job.attempt + 1
        self._owned.setdefault(owner, {})[job.id] = job
        self._leases[owner] = self._clock + bounds.JOB_LEASE

    def _take_back(self, job: _Job) -> None:
        if owned := self._owned.get(job.owner):
            del owned[job.id]
            if not owned:
                del self._owned[job.owner]
        job.owner, job.is_sealed = b"", False

    def _hand_over(self, job: _Job) -> None:
        if job.attempt < job.attempts:
            self._take_back(job)
            self._waiting[job.id] = self._clock
        else:
            self._finish(job, b"interrupted")

    def _finish(self, job: _Job, status: bytes, error: bytes = b"") -> None:
        self._take_back(job)
        self._waiting.pop(job.id, None)
        self._size += len(error) - len(job.arguments)
        job.status, job.error, job.arguments = status, error, b""
        self._finished_size += job.size
        heapq.heappush(self._finished, (time.monotonic() + job.retention_ms / 1000, job.id))
        self._announce(job)

    def _announce(self, job: _Job, data: bytes = b"") -> None:
        self._publish(job.room.decode(), b"%b %d %b" % (job.id, len(job.items), data))

    def _would_fit(self, size: int) -> bool:
        """Only finished jobs are forgotten early, so a running job never loses an item."""
        return self._size - self._finished_size + size <= self._max_size

    def _grow(self, size: int) -> None:
        self._size += size
        while self._size > self._max_size and self._finished:
            self._forget_next()

    def _forget_next(self) -> None:
        job = self._jobs.pop(heapq.heappop(self._finished)[1])
        self._size -= job.size
        self._finished_size -= job.size
        if self._latest.get(job.room) is job:
            del self._latest[job.room]
