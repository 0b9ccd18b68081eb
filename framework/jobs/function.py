"""What `@app.job` makes of a function, and the effects that start and cancel its jobs."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal

from framework.effects import Effect, current_invocation, hold
from framework.http.errors import HTTPException
from framework.jobs.definition import Definition
from framework.jobs.following import JobEvent, events
from framework.jobs.store import JobStore, through_outages
from framework.jobs.worker import JobWorker
from framework.rooms.backplane import RETRY_TIME
from framework.rooms.limits import check_public_name, digest_key
from framework.rooms.loop_rooms import LoopRooms
from framework.rooms.registry import RoomRegistry
from framework.runner import Runner
from framework.web.binding.markers import Dependency, DependencyOverrides
from framework.web.functions import name_of


class CannotStartYet(HTTPException):
    """The room has a job running, or there is no space for one more. The outbox tries again later."""


class Jobs:
    """An app's jobs.

    `timer_stores` has a function for each `Database`. A timer is set in the first, and deleted from all.
    """

    def __init__(
        self,
        overrides: DependencyOverrides,
        registry: RoomRegistry,
        timer_stores: Sequence[Callable[[Any], Awaitable[None]]],
    ) -> None:
        self._overrides, self.registry, self.timer_stores = overrides, registry, timer_stores
        self.definitions: dict[str, Definition] = {}
        self.workers: dict[LoopRooms, JobWorker] = {}

    def add(
        self, function: Callable[..., Any], name: str, resume: bool, attempts: int, keep: float,
        max_size: int, guards: Collection[Dependency],
    ) -> "JobFunction":  # fmt: skip
        definition = Definition(self._overrides, function, name, resume, attempts, keep, max_size, guards)
        if (other := self.definitions.setdefault(definition.name, definition)) is not definition:
            raise ValueError(
                f"{name_of(other.function)} is already the job {other.name!r}. Give one a name=."
            )
        return JobFunction(self, definition)

    @property
    def has_space(self) -> bool:
        """Whether the worker that asks would run one more job itself."""
        return bool((worker := self.workers.get(self.registry.here())) and worker.space > 0)

    @asynccontextmanager
    async def running(self, runner: Runner) -> AsyncIterator[None]:
        rooms = self.registry.here()
        worker = self.workers[rooms] = JobWorker(runner, self.registry, self.definitions)
        try:
            async with worker.running():
                yield
        finally:
            del self.workers[rooms]


class JobFunction:
    """`item_type` is the annotation of an item, or `None` for a job that has only a status."""

    def __init__(self, jobs: Jobs, definition: Definition) -> None:
        self.name, self.item_type, self.function = definition.name, definition.item_type, definition.function
        self._jobs, self._definition = jobs, definition

    def __repr__(self) -> str:
        return f"<job {self.name!r}>"

    async def start(
        self,
        room: str,
        arguments: dict[str, Any] | None = None,
        *,
        key: str | None = None,
        at: datetime | float | None = None,
        now: bool = False,
    ) -> None:
        """Start a job in `room`, or raise a 409 if one is running there. A repeat of a `key` starts nothing.

        `at`, an aware `datetime` or a Unix time, sets a timer in the app's `Database`, or moves it.
        Like a publish, this is held until the handler's transaction commits, unless it is done `now`.
        """
        request = self._definition.request(check_public_name(room), {} if arguments is None else arguments)
        effect = JobEffect(
            self._jobs, "start", self.name, room, request, digest_key(f"{self.name} {room}", key)
        )
        if at is not None:
            effect.at = self._moment(at)
        elif not await self._jobs.registry.run(partial(effect.check, () if now else _held_cancels(room))):
            return
        if now or not hold(effect):
            await effect.apply()

    async def cancel(self, room: str, *, now: bool = False) -> None:
        """Cancel this function's job in `room`, on whichever worker, and its timer. There need be neither."""
        effect = JobEffect(self._jobs, "cancel", self.name, check_public_name(room))
        if now or not hold(effect):
            await effect.apply()

    def follow(self, room: str, since: str | None = None) -> AsyncIterator[JobEvent]:
        """Each item of the room's latest job, or each after the cursor `since`, and then its end."""
        return events(self._jobs.registry.here(), check_public_name(room), since)

    def _moment(self, at: datetime | float) -> datetime:
        if not self._jobs.timer_stores:
            raise RuntimeError(
                "at= keeps its timer in a database, and this app has none. "
                "Add one with framework.sql.Database(app, url)."
            )
        if not isinstance(at, datetime):
            return datetime.fromtimestamp(at, UTC)
        if at.utcoffset() is None:
            raise ValueError(f"at= needs a time zone, which {at} lacks. Use datetime.now(UTC), for example.")
        return at.astimezone(UTC)


def _held_cancels(room: str) -> list[str]:
    """The names of the jobs that this transaction will have cancelled by the time of a new start."""
    held = invocation.held if (invocation := current_invocation.get()) else ()
    effects = (each for each in held if isinstance(each, JobEffect))
    return [each.name for each in effects if each.action == "cancel" and each.room == room]


@dataclass(slots=True)
class JobEffect(Effect):
    """`request` is an encoded `JobRequest`, and `key` the digest of the caller's key, if any.

    `once` identifies this effect. The backplane ignores a second operation that has the same value.
    """

    jobs: Jobs
    action: Literal["start", "cancel"]
    name: str
    room: str
    request: bytes = b""
    key: bytes = b""
    once: bytes = b""
    at: datetime | None = None
    revokes: bool = False

    @property
    def size(self) -> int:
        return len(self.request)

    async def check(self, cancelled: Collection[str], rooms: LoopRooms) -> bool:
        """Refuse a start while its handler can still roll back. Returns false if it is a repeat.

        A running job is no obstacle if its name is among those that the transaction has `cancelled`.
        """
        verdict = await JobStore(rooms.backplane).check(self.room, self.key, self.size)
        if not any(verdict == f"busy {name}".encode() for name in cancelled) and not self._accept(verdict):
            return False
        if (worker := self.jobs.workers.get(rooms)) and worker.space <= 0 and not worker.is_leaving:
            detail = f"This worker is running {worker.runner.max_jobs:,} jobs, which is its --max-jobs."
            raise HTTPException(503, detail, {"retry-after": "1"})
        return True

    async def apply(self) -> None:
        """Make it happen now, outside any transaction."""
        if self.at:
            await self.jobs.timer_stores[0](self)
            return
        try:
            for delete_timer in self.jobs.timer_stores if self.action == "cancel" else ():
                await delete_timer(self)
        finally:  # a running job is stopped even while the database is down
            await self.jobs.registry.run(self.apply_to)

    async def apply_to(self, rooms: LoopRooms, is_timer: bool = False) -> None:
        """The backplane's part. A worker with space runs the job itself, and any other leaves it waiting."""
        store = JobStore(rooms.backplane)
        if self.action == "cancel":
            await store.cancel(self.room, self.name, self.once)
            return
        definition, id = self.jobs.definitions[self.name], secrets.token_hex(8).encode()
        identity = self.room, self.key, self.once, id
        start = partial(store.start, *identity, self.name, self.request, definition.attempts, definition.keep)
        if not (worker := self.jobs.workers.get(rooms)) or worker.space <= 0:
            if is_timer:  # it is safe in the database, which a job that waits on the hub is not
                raise CannotStartYet(503, "This worker has no space for another job.")
            self._accept(await start(b""))
            return
        worker.starting += 1
        try:
            if self._accept(await start(worker.owner)):
                worker.take_on(id, 1, (self.name, self.request, b""))
        finally:
            worker.starting -= 1

    async def release(self) -> None:
        """The commit cannot be undone, so the answer waits for a backplane that is out of reach."""
        self.once = secrets.token_bytes(16)
        await through_outages(self.apply, give_up_after=RETRY_TIME)

    def _accept(self, verdict: bytes) -> bool:
        """Raise if the backplane has refused a start, and otherwise return whether it is new."""
        if verdict.startswith(b"busy"):
            raise CannotStartYet(409, f"{self.room!r:.80} has a job running.")
        if verdict == b"full":
            detail = "Running jobs hold all of --room-history-size, so there is no space for another."
            raise CannotStartYet(503, detail, {"retry-after": "1"})
        return verdict == b"ok"
