"""Handlers that take a moment, so that a reload or a kill finds them half way."""

import asyncio
import os

from framework import App, Call, Peer, Room, RoomOptions

app = App(rooms={"all": RoomOptions(history=1_000_000)})
live = app.gateway("/live")
live.connect(lambda: os.getpid())


@live.room("all")
async def everyone(peer: Peer, room: Room) -> None:
    await room.join(peer)


@live.call(idempotent=True)
async def say(peer: Peer, call: Call, text: str) -> None:
    await peer.room("all").publish(text, key=call.id)
    await asyncio.sleep(0.03)


@live.call
async def pay(text: str) -> None:
    with open(os.environ["PAYMENTS"], "a") as payments:
        payments.write(f"{text}\n")
    await asyncio.sleep(0.03)
