"""A gateway with a wide range of types."""

import asyncio
import enum
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

import msgspec
import pydantic

from framework import App, Depends, HTTPException, Peer, Room

app = App(title="Desk", docs=True)
live = app.gateway("/live")


class Said(msgspec.Struct, tag=True):
    """A reply, */ whatever it says."""

    text: str


class Closed(msgspec.Struct, tag=True, omit_defaults=True):
    on: date
    reason: str = ""


class Priority(enum.Enum):
    LOW = "low"
    HIGH = "high"


class Ticket(pydantic.BaseModel):
    title: str
    priority: Priority
    parent: "Ticket | None"
    votes: int = 0


@dataclass
class Привет:
    text: str


@dataclass
class Прощай:
    again: bool


@dataclass
class Event:
    position: tuple[int, str]
    counts: dict[str, list[int | None]]
    discriminator: Literal["a", "b"] = "a"


def ticket_room(peer: Peer, id: int) -> Room:
    return peer.room(f"ticket:{id}")


@live.connect
async def connect(peer: Peer, token: str) -> str:
    if token == "wrong":
        raise HTTPException(401, "<b>Who?</b>")
    return "welcome"


@app.job
async def draft() -> AsyncIterator[Said]:
    yield Said("Restart it")


@live.room("ticket:{id}", events=Said | Closed, job=draft)
async def ticket(peer: Peer, room: Room, id: int) -> Ticket:
    """Follow one ticket."""
    await room.join(peer, member="ann")
    return Ticket(title="Printer", priority=Priority.LOW, parent=None)


@live.room("`vault$:{name:path}", events=bytes)
async def vault(peer: Peer, room: Room, password: str) -> None:
    await room.join(peer)


@live.call(idempotent=True)
async def say(room: Annotated[Room, Depends(ticket_room)], text: str, urgent: bool = False) -> int:
    """Reply to a ticket.

    Everyone who follows it sees the reply.
    """
    await room.publish(Said(text))
    return len(text)


@live.call
async def attach(id: int, files: list[bytes]) -> None: ...


@live.call("größe")
async def size(event: Event | None = None) -> Event | None:
    return event


@live.call("grüße")
async def greet() -> tuple[Привет, Прощай]: ...


@live.call(rate=(10, 60))
async def suggest(id: int) -> AsyncIterator[str]:
    yield "Restart"
    yield "it"
    if id < 0:
        await asyncio.Future()
