"""Keyed publishes to a gateway's rooms. It uses only what every release has, so that two can be compared."""

import asyncio
import secrets

from framework import App, Call, Peer, Room

app = App()
live = app.gateway("/live")


@live.room("chat:{number}")
async def chat(peer: Peer, room: Room, number: int) -> None:
    await room.join(peer)


@live.call(idempotent=True)
async def say(call: Call, room: str, text: str) -> None:
    await app.room(room).publish({"text": text}, key=call.id)


@live.call
async def produce(rooms: list[str], text: str, count: int) -> None:
    """A task for each item of `rooms` publishes `count` messages, and awaits each."""

    async def publish(name: str) -> None:
        prefix = secrets.token_hex(8)
        for number in range(count):
            await app.room(name).publish({"text": text + "y" * (number % 13)}, key=f"{prefix}{number}")

    await asyncio.gather(*map(publish, rooms))
