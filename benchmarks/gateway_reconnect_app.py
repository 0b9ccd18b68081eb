"""A gateway whose users are present in rooms that have the default options, or else a `leave_grace`."""

import os

from framework import App, Peer, Room

app = App()
live = app.gateway("/live")


@live.connect
async def connect(peer: Peer, user: int) -> int:
    peer.identify(user)
    return os.getpid()


@live.room("reload:{kind}:{id}")
@live.room("kill:{kind}:{id}", leave_grace=30)
async def room(peer: Peer, room: Room) -> int:
    await room.join(peer, member=peer.id)
    return os.getpid()
