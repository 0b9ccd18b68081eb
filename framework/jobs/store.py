"""What the backplane keeps of jobs. Each method here is one atomic operation of the hub's or of Redis's.

A job's items are one string of bytes, with a line of JSON for each. A place in a job is an offset in that.

A running job has one *attempt* at a time, and the worker that runs it is its *owner*. An owner holds one
lease for all its jobs, and each renewal of that is a *beat*. When a lease lapses, each of its jobs is
interrupted, or waits for a new owner if it has attempts left. Leases have a clock of their own, which runs
only while some worker beats, so that an outage of the backplane costs nobody a job.

Each change is announced in a reserved room, as the job's id, the size of its items, and the items just added.
An announcement without items tells followers to read the job.
"""

import asyncio
import hashlib
import math
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple, TypeVar

from framework.rooms.backplane import Backplane, BackplaneUnavailable
from framework.rooms.limits import INTERNAL_PREFIX

Result = TypeVar("Result")

_RETRY_PAUSE = 0.25


async def through_outages(
    operation: Callable[[], Awaitable[Result]], give_up_after: float = math.inf
) -> Result:
    """Try again for as long as the backplane is out of reach, so that an outage only delays a job."""
    deadline = time.monotonic() + give_up_after
    while True:
        try:
            return await operation()
        except BackplaneUnavailable:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(_RETRY_PAUSE)


def channel_of(room: str) -> str:
    """The reserved room in which the jobs of `room` are announced. The backplane files them under it too."""
    return f"{INTERNAL_PREFIX}jobs {hashlib.blake2b(room.encode(), digest_size=16).hexdigest()}"


class Write(NamedTuple):
    """Items to store at `offset`, and then a `step` to take, if it is not empty.

    The step "seal" means that the attempt is about to commit, after which a cancel comes too late.
    "done", "failed" (with its `error`) and "interrupted" end the attempt.
    """

    id: bytes
    attempt: int
    offset: int
    data: bytes
    step: bytes
    error: bytes


class Page(NamedTuple):
    """`size` is that of all the job's items. `data` is some of them, and may end in the middle of one."""

    id: bytes
    name: bytes
    status: bytes
    error: bytes
    size: int
    data: bytes


class JobStore:
    """Every method may raise `BackplaneUnavailable`, and may then be tried again."""

    def __init__(self, backplane: Backplane) -> None:
        self._run = backplane.jobs

    async def check(self, room: str, key: bytes, size: int) -> bytes:
        """What `start` would answer now, for a job whose arguments have `size` bytes."""
        return bytes(await self._run("check", channel_of(room).encode(), key, b"", size))

    async def start(
        self, room: str, key: bytes, once: bytes, id: bytes, name: str, request: bytes,
        attempts: int, keep: float, owner: bytes,
    ) -> bytes:  # fmt: skip
        """Answers "ok", "busy NAME" with the running job's name, "full" if jobs hold all the memory, or
        "repeat" if `key` or `once` has been seen.

        `key` is a digest of the `key=` that the app gave. `once` is the framework's own token for this start,
        which makes its retries harmless. Either may be empty. The job is kept `keep` seconds past its end.
        With no `owner`, the job waits for the next beat of a worker that has space for it.
        """
        job = id, name.encode(), request, attempts, round(keep * 1000), owner
        return bytes(await self._run("start", channel_of(room).encode(), key, once, *job))

    async def cancel(self, room: str, name: str, once: bytes) -> None:
        await self._run("cancel", channel_of(room).encode(), name.encode(), once)

    async def write(self, owner: bytes, writes: Iterable[Write]) -> list[bytes]:
        """Answers "ok" for each, or "full" if the memory for jobs has run out, which fails that job.

        An attempt that has lost its job is told that job's status.
        """
        return list(await self._run("write", owner, *(field for write in writes for field in write)))

    async def read(self, room: str, id: bytes, offset: int) -> Page | None:
        """A job of that room, or with no `id` its latest."""
        fields = await self._run("read", channel_of(room).encode(), id, offset)
        return Page(*fields) if fields else None

    async def load(self, owner: bytes, id: bytes, attempt: int) -> tuple[str, bytes, bytes] | None:
        """The name, the request and the items with which an attempt begins, unless it has lost its job."""
        fields = await self._run("load", owner, id, attempt)
        return (fields[0].decode(), fields[1], fields[2]) if fields else None

    async def beat(self, owner: bytes, space: int, names: Iterable[str]) -> set[tuple[bytes, int]]:
        """Renew a lease, take up to `space` waiting jobs of those `names`, and list the owner's attempts."""
        attempts: bytes = await self._run("beat", owner, space, *(name.encode() for name in names))
        return {(id, int(number)) for id, number in (each.split(b".") for each in attempts.split())}
