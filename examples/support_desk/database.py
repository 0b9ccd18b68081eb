"""The tables, an engine for each worker, and a transaction for each request."""

import os
from collections.abc import AsyncIterator, Iterator
from typing import Annotated

from sqlalchemy import ForeignKey, create_engine, event
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

from framework import App, Depends, Request


class Base(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True)


class User(Base):
    __tablename__ = "users"
    email: Mapped[str] = mapped_column(unique=True)
    salt: Mapped[bytes]
    password_hash: Mapped[bytes]


class Login(Base):
    __tablename__ = "logins"
    token_hash: Mapped[str] = mapped_column(unique=True)
    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    user: Mapped[User] = relationship()


class Ticket(Base):
    __tablename__ = "tickets"
    subject: Mapped[str]
    text: Mapped[str]
    closed: Mapped[bool] = mapped_column(default=False)
    author_id: Mapped[int] = mapped_column(ForeignKey("users.id", deferrable=True, initially="DEFERRED"))


async def lifespan(app: App) -> AsyncIterator[dict]:
    # SQLite takes one writer at a time, and the others wait for up to `timeout` seconds.
    engine = create_engine(f"sqlite:///{os.environ.get('DESK_DB', 'desk.db')}?timeout=30")
    event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA foreign_keys = ON"))
    with engine.begin() as connection:
        connection.exec_driver_sql("BEGIN IMMEDIATE")  # workers start together, and one makes the tables
        Base.metadata.create_all(connection)
    yield {"engine": engine}
    engine.dispose()


def transaction(request: Request) -> Iterator[Session]:
    """Commits before the response is sent, or rolls back if the handler raises."""
    with Session(request.state.engine) as session, session.begin():
        yield session


Db = Annotated[Session, Depends(transaction)]
