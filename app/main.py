"""A chat with rooms, presence and history. It spans workers, and loses nothing in either direction.

Each channel has two rooms. `chat:NAME` carries its messages, and a page follows it for every channel in its
list, to mark those that are unread. `viewers:NAME` has the people who are looking at the channel now.
"""

import hashlib
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from framework import App, Call, Peer, Room

Name = Annotated[str, Meta(min_length=1, max_length=40)]
Text = Annotated[str, Meta(min_length=1, max_length=2000)]
Ref = Annotated[str, Meta(max_length=40)]

app = App(title="Chat")
live = app.gateway("/live")


@dataclass
class Said:
    sender: str
    name: str
    text: str
    time: float
    ref: str = ""  # the id that the sender's page gave it


@dataclass
class Typing:
    sender: str


@live.connect
async def connect(peer: Peer, name: Name, secret: str) -> dict:
    """There are no accounts: a visitor is whoever has the secret that their browser made up."""
    peer.identify(hashlib.sha256(secret.encode()).hexdigest()[:16], user=name)
    return {"id": peer.id, "worker": os.getpid()}


@live.room("chat:{channel:path}", events=Said, history=200, ttl=24 * 3600)
async def follow(peer: Peer, room: Room) -> None:
    """Anyone may read a channel's messages."""
    await room.join(peer)


@live.room("viewers:{channel:path}", events=Typing, leave_grace=2)
async def view(peer: Peer, room: Room) -> None:
    """Whoever is looking at a channel is listed by name."""
    await room.join(peer, member=peer.id, meta={"name": peer.user})


@live.call(idempotent=True)
async def say(peer: Peer, call: Call, channel: str, text: Text, ref: Ref = "") -> None:
    """Post a message. Its key keeps a repeat from being posted twice, even one from a reloaded page."""
    said = Said(peer.id, peer.user, text, time.time(), ref)
    await peer.room(f"chat:{channel}").publish(said, key=f"{peer.id}:{ref}" if ref else call.id)


@live.call(rate=(60, 60))
async def typing(peer: Peer, channel: str) -> None:
    """Show others, for the next few seconds, that a message is on its way."""
    await peer.room(f"viewers:{channel}").publish(Typing(peer.id), history=False)


@live.call(idempotent=True)
async def rename(peer: Peer, name: Name) -> None:
    """Go by another name from now on."""
    peer.user = name
    for room in peer.rooms:
        if room.name.startswith("viewers:"):
            await room.update(peer, {"name": name})


app.static("/", Path(__file__).with_name("static"))
