"""Running jobs on one worker: taking them on, storing their items, and recording how they end."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from functools import partial
from typing import Any

import msgspec
from msgspec import Raw

from framework.counters import count
from framework.http.errors import HTTPException
from framework.http.request import State
from framework.inspector.report import JobInfo
from framework.inspector.worker import current_inspector
from framework.jobs.definition import Definition, Job, JobRequest
from framework.jobs.following import error_json
from framework.jobs.store import JobStore, Write, through_outages
from framework.rooms.backplane import BackplaneUnavailable
from framework.rooms.registry import RoomRegistry
from framework.rooms.room import Room
from framework.runner import Runner, Work
from framework.threads import BACKGROUND, default_limit
from framework.typed import encode_json

logger = logging.getLogger("framework.jobs")

BEAT_INTERVAL = 0.5
_GATHER_TIME = 0.05  # the least time between two writes of all jobs' new items
_MAX_UNWRITTEN = 16 * 1024  # bytes. Past this, a job waits until its items are stored
_WRITE_COUNT = 200  # jobs in one write
_STOP_TIMEOUT = 0.5  # for jobs that a shutdown cuts to clean up, and again for recording their ends


class JobWorker:
    def __init__(self, runner: Runner, registry: RoomRegistry, definitions: Mapping[str, Definition]) -> None:
        self.runner, self.registry = runner, registry
        self.inspector = current_inspector.get()
        self.owner = secrets.token_hex(8).encode()
        self.starting = 0  # jobs for which space is set aside, while the backplane is asked to start them
        self._definitions = definitions
        self._store = JobStore(registry.here().backplane)
        self._attempts: dict[tuple[bytes, int], _Attempt | None] = {}  # None while it is being loaded
        self._unwritten: dict[_Attempt, None] = {}  # those that have items to store, in order
        self._has_items = asyncio.Event()
        self._is_stopping = False

    @property
    def is_leaving(self) -> bool:
        return self._is_stopping or self.runner.draining

    @property
    def space(self) -> int:
        """How many more jobs it takes."""
        return 0 if self.is_leaving else self.runner.max_jobs - len(self._attempts) - self.starting

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        runner = self.runner
        runner.add_gauge("jobs", "Jobs that are running on the worker.", self._attempts.__len__)
        self.inspector.list_jobs = lambda: [each.describe() for each in self._attempts.values() if each]
        chores = [asyncio.create_task(self._keep_beating()), asyncio.create_task(self._keep_writing())]
        try:
            yield
            if runner.jobs and runner.wait_for_jobs:
                await runner.wait_for_jobs()
        finally:
            self._is_stopping = True
            try:
                await self._cut_short()
            finally:
                for task in (*chores, *runner.jobs):
                    task.cancel()

    async def _cut_short(self) -> None:
        if attempts := list(filter(None, self._attempts.values())):
            logger.warning("Cutting short %d jobs, as their worker is stopping.", len(attempts))
        for attempt in attempts:
            attempt.stop(b"interrupted")
        if self.runner.jobs:
            await asyncio.wait(self.runner.jobs, timeout=_STOP_TIMEOUT)
        for attempt in attempts:  # any that is still cleaning up or committing has now had its time
            attempt.cancel_tasks()
        if self.runner.jobs:
            await asyncio.wait(self.runner.jobs, timeout=_STOP_TIMEOUT)

    def take_on(self, id: bytes, number: int, job: tuple[str, bytes, bytes] | None = None) -> None:
        """Run an attempt that the backplane has given this worker. `job` saves loading it."""
        if (id, number) not in self._attempts:
            self._attempts[id, number] = None
            task = self.runner.loop.create_task(
                self._run(id, number, job), context=self.runner.context.copy()
            )
            self.runner.jobs.add(task)
            task.add_done_callback(self.runner.jobs.discard)

    async def _run(self, id: bytes, number: int, job: tuple[str, bytes, bytes] | None) -> None:
        """The job has a task of its own, so that cancelling it cannot cut short the record of its end."""
        try:
            if not (job := job or await through_outages(partial(self._store.load, self.owner, id, number))):
                return
            name, request, lines = job
            attempt = _Attempt(self, self._definitions[name], id, number, request, lines)
            self._attempts[id, number] = attempt
            if not self._is_stopping:
                self.runner.tasks.discard(task := self.runner.start(attempt))  # jobs have their own drain
                await asyncio.wait([task])
            # The backplane itself has reported these two outcomes, so there is nothing to write.
            if attempt.outcome not in (b"cancelled", b"lost"):
                await self.write_now(attempt, attempt.outcome, attempt.failure)
            count("jobs", name, attempt.outcome.decode())
        finally:
            del self._attempts[id, number]

    async def _keep_beating(self) -> None:
        """Renew this worker's lease. The answer lists the attempts that it owns, new ones included."""
        while True:
            known = dict(self._attempts)  # any that begins or ends during the beat is left to the next
            with suppress(BackplaneUnavailable):
                owned = await self._store.beat(self.owner, max(self.space, 0), self._definitions)
                for id, number in owned - known.keys():
                    self.take_on(id, number)
                for lost in filter(None, map(known.get, known.keys() - owned)):
                    self.write_soon(lost)  # the answer to which says what has become of its job
            await asyncio.sleep(BEAT_INTERVAL)

    def write_soon(self, attempt: "_Attempt") -> None:
        self._unwritten[attempt] = None
        self._has_items.set()

    async def write_now(self, attempt: "_Attempt", step: bytes = b"", error: bytes = b"") -> None:
        self._unwritten.pop(attempt, None)
        await self._write([attempt], step, error)

    async def _keep_writing(self) -> None:
        """After a quiet spell an item is written at once. Those that follow it closely are gathered."""
        while await self._has_items.wait():
            self._has_items.clear()
            attempts, self._unwritten = list(self._unwritten), {}
            for first in range(0, len(attempts), _WRITE_COUNT):
                await self._write(attempts[first : first + _WRITE_COUNT])
            await asyncio.sleep(_GATHER_TIME)

    async def _write(self, attempts: list["_Attempt"], step: bytes = b"", error: bytes = b"") -> None:
        """Writes may overlap and be repeated, since each says at which offset its items belong."""
        writes = [
            Write(each.id, each.number, each.offset, bytes(each.lines), step, error) for each in attempts
        ]
        verdicts = await through_outages(partial(self._store.write, self.owner, writes))
        for attempt, write, verdict in zip(attempts, writes, verdicts, strict=True):
            attempt.written(write, verdict)


class _Attempt(Work):
    """One run of a job's function. `lines` are the items that have yet to be stored, at `offset`."""

    kind = "job"

    def __init__(
        self, worker: JobWorker, definition: Definition, id: bytes, number: int, request: bytes, lines: bytes
    ) -> None:
        super().__init__(worker.runner)
        self.id, self.number = id, number
        self.offset, self.lines = len(lines), bytearray()
        self.outcome, self.failure = b"interrupted", b""
        self._worker, self._definition = worker, definition
        self._request, self._earlier = msgspec.json.decode(request, type=JobRequest), lines
        self._began, self._count = self.runner.loop.time(), lines.count(b"\n")
        self._is_stopped = False
        self._is_ending = False  # it is committing or has ended, and so is too far along to be stopped
        room = Room(self._request.room, worker.registry)
        self.subject = Job(id.decode(), definition.name, room, number, [], State(**self.runner.state))

    def describe(self) -> JobInfo:
        name, seconds = self._definition.name, self.runner.loop.time() - self._began
        return JobInfo(name, self._request.room, self.id.decode(), self.number, seconds, self._count)

    def written(self, write: Write, verdict: bytes) -> None:
        if verdict == b"ok":
            stored = max(write.offset + len(write.data) - self.offset, 0)
            del self.lines[:stored]
            self.offset += stored
            self._is_ending |= bool(write.step)
        elif verdict == b"full":
            logger.error("%s has failed, since running jobs hold all of --room-history-size.", self)
            self.stop(b"failed")
        else:
            self.stop(b"cancelled" if verdict == b"cancelled" else b"lost")

    def stop(self, outcome: bytes) -> None:
        if not (self._is_stopped or self._is_ending):
            self._is_stopped, self.outcome = True, outcome
            self.cancel_tasks()

    async def perform(self) -> None:
        default_limit.set(BACKGROUND)  # so that it cannot take the handlers' threads
        job, definition = self.subject, self._definition
        job.items.extend(map(definition.read_item, self._earlier.split(b"\n")[:-1]))
        self._earlier = b""
        await definition.invoker.invoke(self, self._request.arguments, {Job: job, Room: job.room}, self._call)
        if not self._is_stopped:
            self.outcome = b"done"

    async def _call(self, /, **values: Any) -> None:
        definition = self._definition
        if definition.has_items:
            async with aclosing(definition.function(**values)) as items:
                async for item in items:
                    self._add(definition.write_item(item))
                    if len(self.lines) > _MAX_UNWRITTEN:
                        await self._worker.write_now(self)
                    if self._is_stopped:
                        break
        else:
            await definition.function(**values)
        if definition.invoker.yields and not self._is_stopped:
            # Sealing tells the backplane that the transaction is about to commit. A cancel that came before
            # this makes it roll back instead, and one that comes later is ignored.
            await self._worker.write_now(self, b"seal")
        if self._is_stopped:  # it has caught its cancellation, or one is about to be delivered
            await asyncio.sleep(0)
            raise asyncio.CancelledError

    def _add(self, item: bytes) -> None:
        if self._is_stopped:
            return
        if not self._count:
            self._definition.read_item(item)  # so that a job that could not resume fails on its first run
        if self.offset + len(self.lines) + len(item) >= (limit := self._definition.max_size):
            raise HTTPException(507, f"The items of this job may have up to {limit:,} bytes, its max_size.")
        self.lines += item.replace(b"\n", b" ") + b"\n"  # in JSON, a line break can only be white space
        self._count += 1
        self._worker.write_soon(self)

    def fail(self, error: BaseException) -> None:
        """Followers are told an `HTTPException`. Of any other error they learn nothing."""
        failure = b""
        if isinstance(error, HTTPException):
            with suppress(TypeError, ValueError):  # the detail is no JSON, which is a bug in the app
                failure = error_json(error.status_code, Raw(encode_json(error.detail)))
                logger.warning("%s failed with %d: %.200r", self, error.status_code, error.detail)
        if not failure:
            self.report(error)
            traceback = self._worker.inspector.format_crash(error)  # which only the dev server gives
            reason = f"The job {self.name!r} raised {type(error).__name__}. The log has the traceback."
            self._worker.inspector.trail.add("crashed", reason, room=self._request.room, traceback=traceback)
            more = {"traceback": traceback} if traceback else {}
            failure = error_json(500, HTTPException(500).detail, **more)
        if not self._is_stopped:
            self.outcome, self.failure = b"failed", failure

    def __str__(self) -> str:
        return f"The job {self._definition.name} in {self._request.room!r}"
