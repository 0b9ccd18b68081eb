"""A gateway whose access is revoked while people subscribe. Thread workers share its "database"."""

import asyncio
import random
from collections import Counter
from concurrent.futures import Future

from framework import App, HTTPException, Peer, Room

app = App()
live = app.gateway("/live")

QUERY_TIME = 0.005

revoked: set[int] = set()
checks: dict[int, Future[None]] = {}  # by user, done once the room's handler has let them pass
versions: Counter[str] = Counter()
handlers: Counter[str] = Counter()


@live.connect
async def connect(peer: Peer, user: int | None = None) -> None:
    peer.identify(user)


@live.room("race:{id}")
async def race(peer: Peer, room: Room) -> None:
    if peer.id in revoked:
        raise HTTPException(403, "Your access has been revoked.")
    if not (check := checks.setdefault(peer.id, Future())).done():
        check.set_result(None)
    await asyncio.sleep(random.uniform(0, 4 * QUERY_TIME))
    await room.join(peer)


@live.call(concurrent=True)
async def revoke(user: int, room: str, by_refresh: bool) -> None:
    """It waits for the user's check, since on a busy server it would otherwise always come first."""
    await asyncio.wrap_future(checks.setdefault(user, Future()))
    await asyncio.sleep(random.uniform(0, 4 * QUERY_TIME))
    revoked.add(user)
    await (app.room(room).refresh() if by_refresh else app.room(room).remove(user))
    await app.room(room).publish(user)


@live.room("page:{name}")
async def page(peer: Peer, room: Room, name: str) -> int:
    handlers["running"] += 1
    handlers["most"] = max(handlers["most"], handlers["running"])
    await room.join(peer)
    await asyncio.sleep(QUERY_TIME)
    handlers["running"] -= 1
    return versions[name]


@live.call
async def edit(name: str) -> None:
    versions[name] += 1
    await app.room(f"page:{name}").refresh()


@live.call
async def most_handlers() -> int:
    """The most that have run at once since this was last asked."""
    return handlers.pop("most", 0)
