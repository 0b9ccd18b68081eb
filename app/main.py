"""A chat with rooms, presence and history. It spans workers, and loses nothing in either direction."""

import hashlib
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from framework import App, Call, Peer, Room, RoomOptions

Name = Annotated[str, Meta(min_length=1, max_length=40)]
Text = Annotated[str, Meta(min_length=1, max_length=2000)]
Ref = Annotated[str, Meta(max_length=40)]

app = App(title="Chat", rooms={"chat:*": RoomOptions(history=200, ttl=24 * 3600, leave_grace=3)})
live = app.gateway("/live")


@dataclass
class Said:
    name: str
    text: str
    time: float
    ref: str = ""  # by which its sender knows it


@live.connect
async def connect(peer: Peer, name: Name, secret: str) -> dict:
    """There are no accounts: a visitor is whoever has the secret that their browser made up."""
    peer.identify(hashlib.sha256(secret.encode()).hexdigest()[:16], user=name)
    return {"id": peer.id, "worker": os.getpid()}


@live.room("chat:{channel:path}", events=Said)
async def enter(peer: Peer, room: Room) -> None:
    """Anyone may listen, and is listed by name."""
    await room.join(peer, member=peer.id, meta={"name": peer.user})


@live.call(idempotent=True)
async def say(peer: Peer, call: Call, channel: str, text: Text, ref: Ref = "") -> None:
    """Post a message. With its key, a repeat after a broken connection is not posted twice."""
    await peer.room(f"chat:{channel}").publish(Said(peer.user, text, time.time(), ref), key=call.id)


@live.call(idempotent=True, rate=(60, 60))
async def typing(peer: Peer, channel: str, typing: bool) -> None:
    """Show others that a message is on its way."""
    await peer.room(f"chat:{channel}").update(peer, {"name": peer.user, "typing": typing})


@live.call(idempotent=True)
async def rename(peer: Peer, name: Name) -> None:
    """Go by another name from now on."""
    peer.user = name
    for room in peer.rooms:
        await room.update(peer, {"name": name})


app.static("/", Path(__file__).with_name("static"))
