"""Moving committed effects from the outbox to the backplane. Every worker runs one relay.

A pass reads the outbox from its lowest id, and applies the rows one after another. It runs as soon as a
transaction of this worker has committed or a timer is due. Otherwise it runs at intervals, which picks up the
rows of a worker that has died and those of other programs. Relays take no lock, so a frozen worker holds up
nobody.

Each effect happens once. Several relays may apply one row, but they give it the same token, and the backplane
ignores a token that it has seen. A row is deleted only after it has been applied.

Effects keep the order of commits. A transaction inserts its effects last, when it holds the locks on all that
it wrote. Another that writes one of the same rows has to wait for that commit, and so gets higher ids. A
relay that sees the later effects therefore sees the earlier ones too, unless they have been applied already.
Unrelated transactions can commit out of the order of their ids, so no read may start from a remembered id.
"""

import asyncio
import hashlib
import logging
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Connection,
    Executable,
    LargeBinary,
    Text,
    all_,
    any_,
    bindparam,
    cast,
    delete,
    extract,
    func,
    select,
    true,
    update,
)
from sqlalchemy.ext.asyncio import AsyncEngine

from framework.counters import count
from framework.rooms.backplane import BackplaneUnavailable, RoomEnded
from framework.sql import results, rows
from framework.sql.engines import describe_error
from framework.sql.tables import outbox
from framework.throttle import ThrottledWarning
from framework.web.app import App

logger = logging.getLogger("framework.sql")

SWEEP_INTERVAL = 0.6  # so that an idle worker makes fewer than two queries a second
_MIN_INTERVAL = 0.01  # so that timers that are due close together share a pass
_POSTPONED = "postponed"  # in place of a failure, for a job that has to wait before it can start
_POSTPONE_TIME = timedelta(seconds=0.5)
_DELETE_DELAY = 0.03  # so that one statement deletes the rows of many commits
_PRUNE_INTERVAL = 60.0
_MEASURE_INTERVAL = 1.0
_QUERY_TIMEOUT = 15.0  # a connection that has gone silent is replaced after this
_ANSWER_TIMEOUT = 5.0  # the longest that a committed request or call waits behind a backlog
_STOP_TIMEOUT = 2.0
_BATCH_SIZE = 100
# The backplane remembers only its latest tokens, so a row that is applied again much later would happen
# twice. A relay therefore limits how many applied rows stay undeleted, and applies none read long ago.
_MAX_UNDELETED = 500
_BATCH_LIFE = 1.0  # seconds after which rows that were read, but not yet applied, are read again


class Relay:
    """`backlog` and `age` are for the metrics. A *timer* is any row that has a `due_at`."""

    def __init__(self, app: App, engine: AsyncEngine, database_id: str) -> None:
        self.backlog = 0
        self._oldest = 0.0  # when the backlog's first row was written, by the monotonic clock
        self._measured_at = 0.0
        self._app, self._engine = app, engine
        self._statements = _Statements(engine.dialect.name)
        self._database_id = database_id
        self._has_work, self._has_handled = asyncio.Event(), asyncio.Event()
        self._all_deleted = asyncio.Event()
        self._all_deleted.set()
        self._next_pass: asyncio.Future[bool] = asyncio.Future()  # gives whether that pass succeeded
        self._failing = self._stopping = False
        self._next_due: datetime | None = (
            None  # of the first timer that the last read found to be not yet due
        )
        # By id, the rows that the table still lists as waiting: None if applied, or else why it could not be.
        self._handled: dict[int, str | None] = {}
        self._warn = ThrottledWarning(logger, "Committed effects are waiting in the outbox: %s.")
        self._warn_ended = ThrottledWarning(logger, "A committed publish came after the end of its room.")

    @property
    def age(self) -> float:
        return time.monotonic() - self._oldest if self.backlog else 0.0

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        relaying = asyncio.create_task(self._keep_relaying())
        cleaning = asyncio.create_task(self._keep_cleaning(relaying))
        self.wake()
        try:
            yield
        finally:
            # Each task gets a last round. A hub forgets its tokens when the server stops, so a row that has
            # been applied should not be left behind.
            self._stopping = True
            for task, event in (relaying, self._has_work), (cleaning, self._has_handled):
                event.set()
                with suppress(TimeoutError):
                    await asyncio.wait_for(task, _STOP_TIMEOUT)

    def wake(self) -> None:
        self._has_work.set()

    async def catch_up(self, through_outages: bool) -> None:
        """Wait until all that is committed by now has been applied, or until it is clearly delayed."""
        self.wake()
        if through_outages:
            while not await asyncio.shield(self._next_pass):
                pass
        elif not self._failing:
            await asyncio.wait([self._next_pass], timeout=_ANSWER_TIMEOUT)

    async def _keep_relaying(self) -> None:
        is_last = False
        while not is_last:
            await _wait(self._has_work, self._interval())
            is_last = self._stopping
            this_pass, self._next_pass = self._next_pass, asyncio.Future()
            try:
                await self._relay_all()
                self._failing = False
            except Exception as error:
                self._failing = True
                self._warn(describe_error(error))
            this_pass.set_result(not self._failing)
            if self._failing and not self._stopping:
                await asyncio.sleep(SWEEP_INTERVAL)
                self.wake()

    def _interval(self) -> float:
        """The seconds until the next pass, unless a commit comes first."""
        if not (due := self._next_due):
            return SWEEP_INTERVAL
        left = due.replace(tzinfo=due.tzinfo or UTC) - datetime.now(UTC)  # SQLite gives no time zone
        return min(max(left.total_seconds(), _MIN_INTERVAL), SWEEP_INTERVAL)

    async def _relay_all(self) -> None:
        """Apply the rows that are there now. Those that keep coming must not keep a pass from ending."""
        last_id = await self._measure() if self._failing else None
        batch_life = _BATCH_LIFE
        while True:
            if len(self._handled) >= _MAX_UNDELETED:
                await self._all_deleted.wait()
            read_at = time.monotonic()
            found = await self._query(self._statements.read)
            batch, self._next_due = [row for row in found if row.id is not None], found[0].next_due
            is_full = len(batch) == _BATCH_SIZE
            if is_full and (last_id is None or read_at > self._measured_at + _MEASURE_INTERVAL):
                newest = await self._measure()
                last_id = last_id or newest
            if not await self._apply_batch(batch, read_at + batch_life):
                batch_life *= 2  # in case it is the read itself that is slow
                continue
            if not is_full:
                self.backlog = 0
                return
            if last_id is not None and batch[-1].id >= last_id:
                self.wake()
                return

    async def _apply_batch(self, batch: Sequence[Any], deadline: float) -> bool:
        """Returns whether it got to the end before the deadline."""
        for are_timers, run in groupby(batch, lambda row: row.is_timer):
            if are_timers:  # they have no order among themselves, so they need not wait for each other
                if time.monotonic() > deadline:
                    return False
                outages = await asyncio.gather(*map(self._apply_row, run), return_exceptions=True)
                if outage := next(filter(None, outages), None):
                    raise outage
                continue
            for row in run:
                if time.monotonic() > deadline:
                    return False
                await self._apply_row(row)
        return True

    async def _apply_row(self, row: Any) -> None:
        id, created_at, effect, is_timer, _ = row
        # The time is part of the token, since a database that is restored from a backup uses ids again.
        token = hashlib.blake2b(f"{self._database_id} {id} {created_at}".encode(), digest_size=16).digest()
        failure = None
        try:
            text = effect if isinstance(effect, str) else effect.decode()
            if why_not_yet := await rows.apply(self._app, text, token, is_timer):
                self._warn(why_not_yet.removesuffix("."))
                failure = _POSTPONED
        except BackplaneUnavailable:
            raise
        except RoomEnded:
            self._warn_ended()
        except Exception as error:
            failure = f"{type(error).__name__}: {error}"
        self._handled[id] = failure
        self._all_deleted.clear()
        self._has_handled.set()

    async def _measure(self) -> int:
        """Update the metrics, and return the highest id that is waiting."""
        [(self.backlog, age, last_id)] = await self._query(self._statements.measure)
        self._measured_at = time.monotonic()
        self._oldest = self._measured_at - max(float(age or 0), 0)
        return int(last_id or 0)

    async def _query(self, statement: Executable) -> Sequence[Any]:
        # While this worker has no space for a job, the time is NULL. No `due_at` matches that, so it sees no
        # timer, and leaves them all to other workers.
        takes_timers = not self._app.jobs or self._app.jobs.has_space
        values = {"now": datetime.now(UTC) if takes_timers else None, "handled": list(self._handled)}
        async with asyncio.timeout(_QUERY_TIMEOUT), self._engine.connect() as connection:
            return (await connection.execute(statement, values)).all()

    async def _keep_cleaning(self, relaying: asyncio.Task[None]) -> None:
        """Deleting is a task of its own, since it may have to wait for a lock or for the disk."""
        prune_at, is_last = 0.0, False
        while not is_last:
            await _wait(self._has_handled, prune_at - time.monotonic())
            await asyncio.sleep(_DELETE_DELAY)
            handled, is_last = dict(self._handled), relaying.done()
            try:
                async with asyncio.timeout(_QUERY_TIMEOUT), self._engine.begin() as connection:
                    await connection.run_sync(self._record, handled)
                    if time.monotonic() >= prune_at and not await connection.run_sync(results.prune):
                        prune_at = time.monotonic() + _PRUNE_INTERVAL
            except Exception as error:
                self._warn(describe_error(error))
                await asyncio.sleep(SWEEP_INTERVAL)
            # Rows that could not be deleted are read and applied again, which their tokens make harmless.
            # Their ids alone are not to be trusted, as after a failover they may belong to new rows.
            for id in handled:
                del self._handled[id]
            if not self._handled:
                self._all_deleted.set()

    def _record(self, connection: Connection, handled: Mapping[int, str | None]) -> None:
        if applied := [id for id, failure in handled.items() if failure is None]:
            connection.execute(self._statements.delete, {"applied": applied})
        for id, failure in handled.items():
            if failure == _POSTPONED:
                later = datetime.now(UTC) + _POSTPONE_TIME
                connection.execute(update(outbox).where(outbox.c.id == id).values(due_at=later))
            if failure is None or failure == _POSTPONED:
                continue
            text = failure.encode("unicode_escape")[:1000].decode()  # PostgreSQL refuses some characters
            set_aside = update(outbox).where(outbox.c.id == id, outbox.c.error.is_(None)).values(error=text)
            if connection.execute(set_aside).rowcount:  # so that only one relay reports it
                count("outbox_failures")
                logger.error("Row %d of framework_outbox has been set aside. %s", id, text)


class _Statements:
    def __init__(self, dialect: str) -> None:
        row = outbox.c
        if dialect == "postgresql":  # with arrays, one prepared statement serves any number of ids
            unhandled = row.id != all_(bindparam("handled", type_=ARRAY(BigInteger)))
            applied = row.id == any_(bindparam("applied", type_=ARRAY(BigInteger)))
            effect: Any = row.effect
        else:
            unhandled = row.id.not_in(bindparam("handled", expanding=True))
            applied = row.id.in_(bindparam("applied", expanding=True))
            effect = cast(row.effect, LargeBinary)  # SQLite stores invalid text, and then fails to read it
        waiting = unhandled, row.error.is_(None), row.due_at.is_(None) | (row.due_at <= bindparam("now"))
        created_at = cast(extract("epoch", row.created_at), Text)
        columns = row.id, created_at, effect, row.due_at.is_not(None).label("is_timer")
        batch = select(*columns).where(*waiting).order_by(row.id).limit(_BATCH_SIZE).subquery()
        is_later = row.error.is_(None), row.due_at > bindparam("now")
        timer = select(func.min(row.due_at).label("next_due")).where(*is_later).subquery()
        # Each row of the batch comes with `next_due`. If the batch is empty, one row has only that.
        self.read = select(batch, timer).select_from(timer.outerjoin(batch, true())).order_by(batch.c.id)
        oldest = func.min(func.coalesce(row.due_at, row.created_at))
        age = extract("epoch", func.current_timestamp()) - extract("epoch", oldest)
        self.measure = select(func.count(), age, func.max(row.id)).where(*waiting)
        # Relays that delete the same rows lock them in the same order, and so cannot deadlock.
        locked = select(row.id).where(applied).order_by(row.id).with_for_update()
        self.delete = delete(outbox).where(row.id.in_(locked))


async def _wait(event: asyncio.Event, timeout: float) -> None:
    """Until the event is set or the time is up. The event is then cleared."""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()
    event.clear()
