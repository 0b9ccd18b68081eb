"""Following a session's transactions, so that its effects are inserted just before each commit.

Inserting them last is what puts them in the order of commits: see relay.py. Until then they are held in
memory, and a rollback drops those that belong to the transaction or savepoint that it undoes.
"""

from collections.abc import Callable

from sqlalchemy import event
from sqlalchemy.orm import Session, SessionTransaction

from framework.effects import Effect, Invocation
from framework.sql import rows
from framework.sql.results import StoredResult


class SessionEffects:
    """What one session has yet to store. `Database.transaction` gives it the handler's own `invocation`."""

    def __init__(self) -> None:
        self.invocation = Invocation()
        self.result: StoredResult | None = None  # of an idempotent call
        self.on_commit: Callable[[], object] | None = None  # called after a commit that stored effects
        self.has_stored = self.has_revoked = False  # in any of the session's transactions
        self._savepoints: list[int] = []  # for each that is open, how many effects were held before it
        self._commits_begun = 0
        self._has_committed = False  # whether the transaction or savepoint that is ending has
        self._is_sealed = False  # the effects have been inserted, and the commit is next

    @staticmethod
    def of(session: Session) -> "SessionEffects":
        effects: SessionEffects | None = session.info.get(SessionEffects)
        if effects is None:
            effects = session.info[SessionEffects] = SessionEffects()
        return effects

    def add(self, session: Session, effect: Effect) -> None:
        if not session.in_transaction():
            session.begin()  # as `session.add` does, so that a rollback has something to undo
        self.invocation.hold(effect)
        if self._is_sealed:  # the caller is an event listener of the app's own, which runs during the commit
            self._store(session)

    def transaction_began(self, transaction: SessionTransaction) -> None:
        if transaction.nested:
            self._savepoints.append(len(self.invocation.held))

    def commit_began(self, session: Session) -> None:
        self._commits_begun += 1
        if not session.in_nested_transaction():
            self._seal(session)

    def commit_ended(self) -> None:
        self._commits_begun -= 1
        self._has_committed = True

    def transaction_ended(self, session: Session, transaction: SessionTransaction) -> None:
        if transaction.parent and not transaction.nested:
            return  # SQLAlchemy opens a subtransaction for each flush, whose end is no commit or rollback
        committed, self._has_committed = self._has_committed, False
        held_before = self._savepoints.pop() if transaction.nested and self._savepoints else 0
        if not committed:
            self._commits_begun = 0
            self.invocation.drop_held(keep=held_before)
        if transaction.nested:
            # A commit that finds savepoints open releases them first. This was the last of them.
            if self._commits_begun and not session.in_nested_transaction():
                self._seal(session)
            return
        self._is_sealed = False
        if self.result:
            self.result.transaction_ended(committed)
        if committed and self.has_stored and self.on_commit:
            self.on_commit()

    def _seal(self, session: Session) -> None:
        if self.invocation.held:
            session.flush()  # the commit would do this next, but the app's rows must be written first
        self._store(session)
        self._is_sealed = True

    def _store(self, session: Session) -> None:
        effects = self.invocation.take_held()
        self.has_stored |= bool(effects)
        self.has_revoked |= any(effect.revokes for effect in effects)
        if self.result:
            self.result.write(session.connection(), self.invocation.result, effects)
        elif effects:
            rows.store(session.connection({"clause": rows.INSERT}), effects)


class HandlerSession(Session):
    """That of `Database.transaction`, whose effects are held without the session's knowledge."""

    def rollback(self) -> None:
        if not self.in_transaction():  # as just after a commit, when SQLAlchemy would report no rollback
            self.begin()
        super().rollback()


# These listen to every session, since its first effect may come after a savepoint or during the commit.


@event.listens_for(Session, "after_transaction_create")
def _transaction_began(session: Session, transaction: SessionTransaction) -> None:
    SessionEffects.of(session).transaction_began(transaction)


@event.listens_for(Session, "before_commit")
def _commit_began(session: Session) -> None:
    SessionEffects.of(session).commit_began(session)


@event.listens_for(Session, "after_commit")
def _commit_ended(session: Session) -> None:
    SessionEffects.of(session).commit_ended()


@event.listens_for(Session, "after_transaction_end")
def _transaction_ended(session: Session, transaction: SessionTransaction) -> None:
    SessionEffects.of(session).transaction_ended(session, transaction)
