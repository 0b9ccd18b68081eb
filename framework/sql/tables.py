"""The three tables that a `Database` keeps beside the app's own. docs/database.md describes their format."""

import secrets

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    DateTime,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    func,
    insert,
    inspect,
    select,
)

FORMAT = 1
_SETUP_LOCK = int.from_bytes(b"framewrk")  # an arbitrary number, for PostgreSQL's advisory locks

metadata = MetaData()

# It has one row. `database_id` is random, and tells apart the effects of databases that share a backplane.
format_table = Table(
    "framework_format",
    metadata,
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("database_id", Text, nullable=False),
)

outbox = Table(
    "framework_outbox",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("effect", Text, nullable=False),  # JSON
    Column("created_at", DateTime(timezone=True), nullable=False, server_default=func.current_timestamp()),
    Column("due_at", DateTime(timezone=True)),  # if set, the effect waits until then
    Column("name", Text),  # by which an effect that is due later can be moved or cancelled
    Column("error", Text),  # if set, why a relay could not apply the row; none tries again
    Index("framework_outbox_due_at", "due_at"),
    Index("framework_outbox_name", "name", unique=True),
    sqlite_autoincrement=True,  # otherwise SQLite reuses ids, and one relay could delete another's new row
)

# The answers of idempotent calls, by a key that identifies the call, so that a repeat need not run again.
results = Table(
    "framework_results",
    metadata,
    Column("key", LargeBinary, primary_key=True),
    Column("result", LargeBinary),  # JSON, or NULL until the handler has returned
    Column("expires_at", DateTime(timezone=True), nullable=False),
    Index("framework_results_expires_at", "expires_at"),
)


def prepare(connection: Connection, others: MetaData | None) -> str:
    """Check our tables' format, create any of them and of the `others` that are missing, and return the id.

    Workers start together, so they create tables under a lock. One that finds them all takes none, since on
    SQLite that lock is the one for which all writers compete.
    """
    wanted = [metadata, others] if others else [metadata]
    present = set(inspect(connection).get_table_names())
    if all(present.issuperset(each.tables) for each in wanted) and (database_id := _read_id(connection)):
        return database_id
    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(_SETUP_LOCK)))
    else:
        connection.execute(select(1).with_for_update())  # for this, `engines.py` takes SQLite's write lock
    format_table.create(connection, checkfirst=True)
    database_id = _read_id(connection)
    for each in wanted:
        each.create_all(connection)
    if database_id is None:
        database_id = secrets.token_hex(16)
        connection.execute(insert(format_table).values(version=FORMAT, database_id=database_id))
    return database_id


def _read_id(connection: Connection) -> str | None:
    """Raises if a later release of the framework has made the tables."""
    version = connection.scalar(select(func.max(format_table.c.version)))
    if version and version > FORMAT:
        raise RuntimeError(
            f"its framework_* tables have format {version}, and this release knows only format {FORMAT}. "
            "Upgrade the framework"
        )
    database_id: str | None = connection.scalar(select(format_table.c.database_id))
    return database_id
