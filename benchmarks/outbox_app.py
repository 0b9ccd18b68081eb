"""One handler, with the outbox and with a bare publish. `DATABASE_URL` names its database."""

import os
import time
from collections.abc import AsyncIterator
from typing import Annotated

from sqlalchemy import event
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from framework import App, Depends, Peer, Room
from framework.sql import Database


class Base(DeclarativeBase):
    pass


class Comment(Base):
    __tablename__ = "comments"

    id: Mapped[int] = mapped_column(primary_key=True)
    text: Mapped[str]


app = App()
live = app.gateway("/live")
db = Database(app, os.environ["DATABASE_URL"], create=Base.metadata)
committed_at: dict[int, float] = {}  # by comment, for the calls that are timed


async def plain_transaction() -> AsyncIterator[AsyncSession]:
    async with AsyncSession(db.engine, expire_on_commit=False) as session, session.begin():
        yield session


@live.room("comments")
async def comments(peer: Peer, room: Room) -> None:
    await room.join(peer)


async def comment(tx: AsyncSession, text: str, timed: bool) -> int:
    tx.add(row := Comment(text=text))
    await tx.flush()
    if timed:
        event.listen(
            tx.sync_session, "after_commit", lambda _: committed_at.update({row.id: time.monotonic()})
        )
    await app.room("comments").publish({"id": row.id, "text": text})
    return row.id


@live.call
async def bare(
    tx: Annotated[AsyncSession, Depends(plain_transaction)], text: str, timed: bool = False
) -> int:
    return await comment(tx, text, timed)


@live.call
async def stored(tx: Annotated[AsyncSession, Depends(db.transaction)], text: str, timed: bool = False) -> int:
    return await comment(tx, text, timed)


live.call("idempotent", idempotent=True)(stored)


@live.call
async def commit_time(id: int) -> float:
    return committed_at.pop(id)
