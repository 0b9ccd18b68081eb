"""The stored results of idempotent calls, which commit or roll back together with the calls' own writes."""

from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, bindparam, delete, insert, select, text, update
from sqlalchemy.orm import Session

from framework.effects import AlreadyAnswered, Effect
from framework.http.errors import HTTPException
from framework.rooms.effects import RoomEffect
from framework.sql import rows
from framework.sql.tables import results

LIFE = timedelta(hours=1)  # a client repeats a call for four minutes, and hosts' clocks may differ
_PRUNED_AT_ONCE = 1000

# Both databases understand this statement, for which SQLAlchemy has only a construct for each.
_CLAIM = text(
    "INSERT INTO framework_results (key, expires_at) VALUES (:key, :expires_at) ON CONFLICT DO NOTHING"
).bindparams(bindparam("expires_at", type_=results.c.expires_at.type))
_HAS_KEY = results.c.key == bindparam("call")
_READ = select(results.c.result).where(_HAS_KEY)
_WRITE = update(results).where(_HAS_KEY)
# On PostgreSQL, one round trip stores a call's result and its first effect, which is usually the only one.
_WRITE_WITH_EFFECT = text(
    "WITH written AS (UPDATE framework_results SET result = :result WHERE key = :call) "
    "INSERT INTO framework_outbox (effect) VALUES (:effect)"
)
_EXPIRED = select(results.c.key).where(results.c.expires_at < bindparam("now")).limit(_PRUNED_AT_ONCE)
_PRUNE = delete(results).where(results.c.key.in_(_EXPIRED.with_for_update(skip_locked=True)))


class StoredResult:
    """The row of one call."""

    def __init__(self, idempotency_key: str) -> None:
        self._key = idempotency_key.encode()
        self._is_inserted = self._is_committed = False

    def claim(self, session: Session) -> None:
        """Insert the row, or raise the answer of the run that has committed it.

        While another run's transaction has inserted the row and is still open, the database makes this one
        wait. So two runs of one call never overlap.
        """
        connection = session.connection()
        if connection.execute(_CLAIM, self._row()).rowcount:
            self._is_inserted = True
            return
        if (result := connection.scalar(_READ, {"call": self._key})) is not None:
            raise AlreadyAnswered(result)
        raise HTTPException(503, "An earlier run of this call has committed, but has not given its answer.")

    def write(self, connection: Connection, result: bytes | None, effects: list[Effect]) -> None:
        """Store the result and the effects, before each commit.

        If the handler has rolled back the row, this inserts it again. If another run has committed the row
        since then, the insert fails, and so does this commit.
        """
        values = {"call": self._key, "result": result}
        if not self._is_inserted:
            connection.execute(insert(results), self._row() | {"result": result})
            self._is_inserted = True
        elif effects and isinstance(effects[0], RoomEffect) and connection.dialect.name == "postgresql":
            connection.execute(_WRITE_WITH_EFFECT, values | {"effect": rows.encode(effects[0])})
            effects = effects[1:]
        elif result is not None:
            connection.execute(_WRITE, values)
        rows.store(connection, effects)

    def transaction_ended(self, committed: bool) -> None:
        self._is_inserted = self._is_committed = self._is_committed or committed

    def _row(self) -> dict[str, object]:
        return {"key": self._key, "expires_at": datetime.now(UTC) + LIFE}


def prune(connection: Connection) -> bool:
    """Delete some of the results that have expired, and return whether there may be more."""
    return connection.execute(_PRUNE, {"now": datetime.now(UTC)}).rowcount == _PRUNED_AT_ONCE
