"""A job's timer: a row of the outbox that is due later, named after the job's function and its room."""

import hashlib

from sqlalchemy import Connection, delete, func, insert, select
from sqlalchemy.dialects import postgresql

from framework.jobs.function import JobEffect
from framework.sql import rows
from framework.sql.tables import outbox


def store(connection: Connection, effect: JobEffect) -> None:
    """Set or move the timer of a start, or delete that of a cancel."""
    name = f"job {effect.name} {hashlib.blake2b(effect.room.encode(), digest_size=16).hexdigest()}"
    if not effect.at:
        # A start that had to wait for its room is also due later, but has no name.
        prefix = rows.start_prefix(effect)
        is_same_job = func.substr(outbox.c.effect, 1, len(prefix)) == prefix
        doomed = (outbox.c.name == name) | (
            outbox.c.name.is_(None) & outbox.c.due_at.is_not(None) & is_same_job
        )
        # It looks first, since on SQLite even a delete that finds nothing waits for the write lock.
        if connection.scalar(select(func.count()).where(doomed)):
            connection.execute(delete(outbox).where(doomed))
        return
    # A timer that is moved gets a new id, or a relay that has just applied the old one would delete it.
    values = {"name": name, "due_at": effect.at, "effect": rows.encode(effect)}
    if connection.dialect.name == "postgresql":
        new = postgresql.insert(outbox).values(values)
        connection.execute(
            new.on_conflict_do_update(index_elements=["name"], set_=dict(new.excluded.items()))
        )
    else:
        connection.execute(insert(outbox).prefix_with("OR REPLACE").values(values))
