"""A small app with a database, to which each test adds its own calls."""

import asyncio
from contextlib import asynccontextmanager
from typing import Annotated

from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from framework import App, Depends, Peer, Room
from framework.sql import Database
from framework.testing import AsyncTestClient
from tests.sql.model_tables import blocking_engine


class Base(DeclarativeBase):
    pass


class Note(Base):
    __tablename__ = "notes"

    id: Mapped[int] = mapped_column(primary_key=True)
    text: Mapped[str] = mapped_column(unique=True)


def read(url, statement):
    with blocking_engine(url).connect() as connection:
        return connection.scalars(statement).all()


class Desk:
    def __init__(self, url, **engine_options):
        self.url = url
        self.app = App()
        self.live = self.app.gateway("/live")
        self.db = Database(self.app, url, **engine_options)
        self.Tx = Annotated[AsyncSession, Depends(self.db.transaction)]
        self.room = self.app.room("notes")
        Base.metadata.create_all(blocking_engine(url))

        @self.live.connect
        async def connect(peer: Peer, user: str = "ann") -> None:
            peer.identify(user)

        @self.live.room("notes")
        async def notes(peer: Peer, room: Room) -> None:
            await room.join(peer, member=peer.id)

    def notes(self):
        return read(self.url, select(Note.text).order_by(Note.id))

    @asynccontextmanager
    async def serving(self, **settings):
        """Gives a client, which has subscribed to the room."""
        async with AsyncTestClient(self.app, **settings) as self.http, self.http.gateway("/live") as client:
            self.subscription = await client.subscribe("notes")
            yield client

    async def heard(self):
        """All that the client has not read yet of what is committed by now."""
        with blocking_engine(self.url).begin() as connection:
            connection.exec_driver_sql(
                """INSERT INTO framework_outbox (effect)
                VALUES ('{"type": "publish", "room": "notes", "data": "the end"}')"""
            )
        self.db._wake_any_relay()
        return await messages_before(self.subscription, "the end")


async def messages_before(subscription, last):
    heard = []
    async with asyncio.timeout(20):
        async for event in subscription:
            if event.data == last:
                return heard
            if event.type in ("message", "gap"):
                heard.append(event.data)
    raise AssertionError(f"The subscription ended after {heard}.")
