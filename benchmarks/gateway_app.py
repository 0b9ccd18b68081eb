"""A gateway beside the plain routes, written as a user would write it."""

from benchmarks.app import app
from framework import Peer, Room

live = app.gateway("/live")


@live.connect
async def connect(peer: Peer, user: str | None = None) -> None:
    peer.identify(user)


@live.room("crowd")
async def crowd(peer: Peer, room: Room) -> None:
    await room.join(peer)


@live.call
async def echo(text: str) -> str:
    return text


@live.call
async def say(peer: Peer, text: str) -> None:
    await peer.room("crowd").publish(text)
