"""The model test's own tables: a log whose entries are numbered in the order of their commits."""

from sqlalchemy import NullPool, create_engine, update
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column


class Base(DeclarativeBase):
    pass


class Counter(Base):
    __tablename__ = "counter"

    id: Mapped[int] = mapped_column(primary_key=True)
    value: Mapped[int]


class Entry(Base):
    __tablename__ = "entries"

    id: Mapped[int] = mapped_column(primary_key=True)
    number: Mapped[int]
    text: Mapped[str]  # not unique, so that a call which commits twice shows


class Access(Base):
    __tablename__ = "access"

    user: Mapped[str] = mapped_column(primary_key=True)


def blocking_engine(url):
    return create_engine(url.replace("+aiosqlite", "").replace("+asyncpg", "+psycopg"), poolclass=NullPool)


def create_tables(url, users):
    Base.metadata.create_all(engine := blocking_engine(url))
    with Session(engine) as session, session.begin():
        session.add_all([Counter(id=1, value=0), *(Access(user=user) for user in users)])


def add_entry(session, text):
    number = session.scalar(update(Counter).values(value=Counter.value + 1).returning(Counter.value))
    session.add(Entry(number=number, text=text))
    return number
