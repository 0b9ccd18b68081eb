"""The `Database`: an engine and a relay on each worker, and the transactions that handlers depend on."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import URL, MetaData
from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession, async_scoped_session
from sqlalchemy.orm import Session, scoped_session

from framework.effects import AlreadyAnswered, Invocation, current_invocation
from framework.redaction import redact_url
from framework.rooms.effects import RoomEffect
from framework.runner import Runner
from framework.sql import rows, tables
from framework.sql.engines import describe_error, make_engine, make_relay_engine, parse_url
from framework.sql.relay import Relay
from framework.sql.results import StoredResult
from framework.sql.sessions import HandlerSession, SessionEffects
from framework.web.app import App

if TYPE_CHECKING:
    from framework.jobs.function import JobEffect

AnySession = Session | AsyncSession | scoped_session[Any] | async_scoped_session[Any]


class _Worker(NamedTuple):
    engine: AsyncEngine
    relay: Relay


class Database:
    """A SQLite or PostgreSQL database whose transactions store their effects, such as a publish.

    `create` is the metadata of the app's own tables, to have those that are missing created at the start.
    `engine_options` are those of SQLAlchemy's `create_async_engine`. Each worker makes an engine of its own.
    """

    metadata = tables.metadata

    def __init__(
        self, app: App, url: str | URL, *, create: MetaData | None = None, **engine_options: Any
    ) -> None:
        if not isinstance(app, App):
            raise TypeError("A Database takes the app first, as in Database(app, url).")
        if engine_options.get("isolation_level") == "AUTOCOMMIT":
            raise ValueError("A Database stores effects in transactions, so it cannot use AUTOCOMMIT.")
        if not isinstance(create, MetaData | None):
            raise TypeError(f"create takes the tables' metadata, as in create=Base.metadata, not {create!r}.")
        self._create = create
        self._app, self._url, self._options = app, parse_url(url), engine_options
        make_engine(self._url, engine_options)  # so that a wrong option or a missing driver fails here
        self._workers: dict[asyncio.AbstractEventLoop, _Worker] = {}
        app.services.append(self._running)
        app.timer_stores.append(self._store_timer)

    def __repr__(self) -> str:
        return f"<Database {redact_url(str(self._url))}>"

    @property
    def engine(self) -> AsyncEngine:
        """The engine of the worker that is running this code. The app's lifespan can already use it."""
        return self._here().engine

    async def transaction(self) -> AsyncIterator[AsyncSession]:
        """A dependency that gives a session, and commits it with the handler's effects unless that fails.

        An idempotent call also stores its result, and a repeat of the call is answered with it.
        """
        engine, relay = self._here()
        invocation = current_invocation.get() or Invocation()
        session = AsyncSession(engine, sync_session_class=HandlerSession, expire_on_commit=False)
        effects = SessionEffects.of(session.sync_session)
        effects.invocation, effects.on_commit = invocation, relay.wake
        try:
            async with session:
                session.sync_session.begin()  # which sends nothing yet, and so need not be awaited
                if invocation.idempotency_key:
                    effects.result = StoredResult(invocation.idempotency_key)
                    await session.run_sync(effects.result.claim)
                yield session
                await session.commit()
        except AlreadyAnswered:
            # The worker of the first run may have died before it relayed effects, whichever they were.
            await relay.catch_up(through_outages=True)
            raise
        if effects.has_stored:
            # A caller who has revoked access must be able to rely on that, so only this answer waits out an
            # outage. The connection is back in the pool by now.
            await relay.catch_up(through_outages=effects.has_revoked)

    def publish(self, session: AnySession, room: str, data: Any, *, key: str | None = None) -> None:
        """Publish `data` if and when `session` commits. It works in any process, and needs no backplane."""
        self._add(session, self._app.room(room).prepare_publish(data, key))

    def refresh(self, session: AnySession, room: str) -> None:
        """As `publish`, for `room.refresh()`."""
        self._add(session, self._app.room(room).prepare_change("refresh"))

    def remove(self, session: AnySession, room: str, member: Any) -> None:
        """As `publish`, for `room.remove(member)`."""
        self._add(session, self._app.room(room).prepare_change("remove", member))

    def end(self, session: AnySession, room: str) -> None:
        """As `publish`, for `room.end()`."""
        self._add(session, self._app.room(room).prepare_change("end"))

    def _add(self, session: AnySession, effect: RoomEffect) -> None:
        if isinstance(session, scoped_session | async_scoped_session):
            session = session()
        if isinstance(session, AsyncSession):
            session = session.sync_session
        if not isinstance(session, Session):
            raise TypeError(f"{effect.action} takes a Session or an AsyncSession first, not {session!r:.60}.")
        effects = SessionEffects.of(session)
        effects.on_commit = effects.on_commit or self._wake_any_relay
        effects.add(session, effect)

    async def _store_timer(self, effect: "JobEffect") -> None:
        """For a start or a cancel that belongs to no transaction of ours."""
        async with self.engine.begin() as connection:
            await connection.run_sync(rows.store_timer, effect)

    def _wake_any_relay(self) -> None:
        """In a process with no worker, the rows wait for a worker's next sweep."""
        for loop, worker in self._workers.copy().items():
            with suppress(RuntimeError):  # that loop has just closed
                loop.call_soon_threadsafe(worker.relay.wake)
                return

    def _here(self) -> _Worker:
        with suppress(KeyError, RuntimeError):
            return self._workers[asyncio.get_running_loop()]
        raise RuntimeError(
            "A Database has an engine only on a worker's loop, as in an async handler or the lifespan. "
            "Elsewhere, make an engine of your own, and give its sessions to db.publish."
        )

    @asynccontextmanager
    async def _running(self, runner: Runner) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            engine = make_engine(self._url, self._options)
            relay_engine = make_relay_engine(self._url, self._options)
            for each in (engine, relay_engine):
                stack.push_async_callback(each.dispose)
            relay = Relay(self._app, relay_engine, database_id=await self._prepare(engine))
            runner.add_gauge("outbox_backlog", "Committed effects that are delayed.", lambda: relay.backlog)
            runner.add_gauge("outbox_age_seconds", "How long the oldest has waited.", lambda: relay.age)
            self._workers[runner.loop] = _Worker(engine, relay)
            stack.callback(self._workers.pop, runner.loop)
            async with relay.running():
                yield

    async def _prepare(self, engine: AsyncEngine) -> str:
        try:
            # At a stricter level, it would not see the tables that were made while it waited for the lock.
            level = {"isolation_level": "READ COMMITTED"} if engine.name == "postgresql" else {}
            async with engine.execution_options(**level).begin() as connection:
                return await connection.run_sync(tables.prepare, self._create)
        except Exception as error:
            reason = describe_error(error)
        raise RuntimeError(f"The database at {redact_url(str(self._url))} cannot be used: {reason}.")
