"""Checking a database's URL, and making an engine that several workers can use without set-up."""

import re
import sqlite3
import time
from collections.abc import Callable, Mapping
from typing import Any

from sqlalchemy import URL, AsyncAdaptedQueuePool, Connection, Engine, event, make_url
from sqlalchemy.dialects.sqlite.base import SQLiteCompiler
from sqlalchemy.engine.interfaces import DBAPIConnection, DBAPICursor
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from sqlalchemy.pool import ConnectionPoolEntry
from sqlalchemy.util import await_only

from framework.redaction import redact_url

_DRIVERS = {"sqlite": ["aiosqlite"], "postgresql": ["asyncpg", "psycopg", "psycopg_async"]}
_EXAMPLES = "'sqlite+aiosqlite:///app.db' or 'postgresql+asyncpg://user:password@host/name'"
_AT_IN_PASSWORD = re.compile(r"://[^:/]*:[^@]*@.*@")  # the parser would take the rest of it for the host
_POOL_SIZE = 10
_SQLITE_LOCK_TIMEOUT = 30.0
_TRY_MS = 8  # of each try for SQLite's write lock
_FOR_UPDATE = " /* FOR UPDATE */"
_SELECT = re.compile(r"\s*SELECT\b", re.IGNORECASE)


def parse_url(url: str | URL) -> URL:
    """No message here quotes the password, even one that a URL parser would take for another part."""
    if not isinstance(url, str | URL):
        raise TypeError(f"A Database takes a URL, like {_EXAMPLES}, not a {type(url).__name__}.")
    shown = redact_url(str(url))
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        parsed = None
    if parsed is None or _AT_IN_PASSWORD.search(str(url)):
        raise ValueError(f"{shown} is not a database's URL, like {_EXAMPLES}. In a password, write @ as %40.")
    dialect, _, driver = parsed.drivername.partition("+")
    if driver not in _DRIVERS.get(dialect, ()):
        raise ValueError(
            f"A Database needs SQLite or PostgreSQL and an async driver, unlike {shown}. "
            f"Write it like {_EXAMPLES}."
        )
    name = parsed.database or ":memory:"
    if dialect == "sqlite" and (":memory:" in name or parsed.query.get("mode") == "memory"):
        raise ValueError(
            "An SQLite database in memory cannot be shared by transactions or workers. "
            "Name a file, as in 'sqlite+aiosqlite:///app.db'. In a test, use a temporary one."
        )
    return parsed


def make_engine(url: URL, options: Mapping[str, Any]) -> AsyncEngine:
    """This does not connect yet."""
    if not options.keys() & {"pool", "poolclass", "pool_size", "max_overflow"}:
        # SQLAlchemy's default closes all but five connections as they come back. Under load it would open
        # several for each batch of calls, and each costs more than a transaction.
        options = {**options, "pool_size": _POOL_SIZE, "max_overflow": 0}
    is_sqlite = url.get_backend_name() == "sqlite"
    if is_sqlite and "timeout" not in url.query:
        connect_args = {"timeout": _SQLITE_LOCK_TIMEOUT, **options.get("connect_args", {})}
        options = {**options, "connect_args": connect_args}
    try:
        engine = create_async_engine(url, **options)
    except ImportError:
        driver = url.get_driver_name().removesuffix("_async")
        raise ImportError(f"The database's driver is missing. Run 'pip install {driver}'.") from None
    if is_sqlite:
        _share_sqlite(engine.sync_engine)
    return engine


def make_relay_engine(url: URL, options: Mapping[str, Any]) -> AsyncEngine:
    """The relay has a pool of its own, so that it never waits behind slow handlers.

    It connects as the app does, but its sweeps are neither logged by `echo` nor doubled by `pool_pre_ping`.
    """
    not_its_own = ("pool", "max_overflow", "echo", "execution_options")
    shared = {name: value for name, value in options.items() if not name.startswith(not_its_own)}
    own: dict[str, Any] = {"poolclass": AsyncAdaptedQueuePool, "pool_size": 2}
    if url.get_backend_name() == "postgresql":  # on SQLite, a read begins no transaction anyway
        own["isolation_level"] = "AUTOCOMMIT"
    return make_engine(url, shared | own)


def describe_error(error: BaseException) -> str:
    """In one line, and without the statement and values that SQLAlchemy adds."""
    cause = error.orig if isinstance(error, DBAPIError) and error.orig else error
    return " ".join(str(cause).split()).rstrip(".") or type(cause).__name__


def _share_sqlite(engine: Engine) -> None:
    """Make SQLite's transactions behave as PostgreSQL's do by default.

    SQLite has one write lock. A transaction that reads and then writes fails at once with "database is
    locked" if another has written in between, whatever the time-out. Taking the lock at the very start avoids
    that, but then each reader blocks all others. So here the transaction really begins at its first write,
    or at a `SELECT ... FOR UPDATE`, and waits for the lock there. Until then, reads see the latest commit.
    """
    engine.dialect.statement_compiler = _MarkingCompiler
    event.listen(engine, "connect", _set_up)
    event.listen(engine, "before_cursor_execute", _lock_before_writing)


class _MarkingCompiler(SQLiteCompiler):
    def for_update_clause(self, select: object, **options: object) -> str:
        """SQLite has no such clause, so it becomes a comment for `_lock_before_writing` to find."""
        return _FOR_UPDATE


def _set_up(connection: DBAPIConnection, record: ConnectionPoolEntry) -> None:
    """With a write-ahead log, readers and the writer do not block each other. The file keeps this mode."""
    cursor = connection.cursor()
    cursor.execute("PRAGMA busy_timeout")
    record.info["timeout"] = timeout = cursor.fetchall()[0][0]
    # When workers open a new file together, SQLite refuses all but one instead of letting them wait.
    _retry_while_locked(lambda: cursor.execute("PRAGMA journal_mode = WAL"), timeout)


def _lock_before_writing(connection: Connection, cursor: DBAPICursor, statement: str, *_: object) -> None:
    """Wait for the lock in many short tries.

    SQLite's own wait sleeps for longer and longer, so newcomers overtake whoever has waited longest, and a
    writer can starve. It also cannot be cancelled.
    """
    driver: Any = connection.connection.driver_connection
    if driver.in_transaction or driver.isolation_level is None:  # the latter is AUTOCOMMIT
        return
    if not _SELECT.match(statement) or _FOR_UPDATE in statement:
        timeout = connection.info["timeout"]
        script = f"PRAGMA busy_timeout = {_TRY_MS}; BEGIN IMMEDIATE; PRAGMA busy_timeout = {timeout}"
        try:
            _retry_while_locked(lambda: await_only(driver.executescript(script)), timeout)
        except BaseException as error:
            connection.invalidate()  # it has the short time-out, and may be about to get the lock
            if isinstance(error, sqlite3.OperationalError):
                raise OperationalError(statement, None, error) from None
            raise


def _retry_while_locked(attempt: Callable[[], object], milliseconds: int) -> None:
    deadline = time.monotonic() + milliseconds / 1000
    while True:
        try:
            attempt()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
