"""The built-in stream through which a subscriber follows its room's job."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from msgspec import Raw

from framework.gateway.peer import Peer
from framework.gateway.session import Session
from framework.gateway.subscriptions import REMOVED, Subscriptions
from framework.http.errors import HTTPException
from framework.rooms.backplane import BackplaneUnavailable


async def follow(peer: Peer, room: str, since: str | None = None, watch: bool = False) -> AsyncIterator[Any]:
    """Access is checked before each update, so a removal or a refresh acts as it does on a room's events."""
    from framework.jobs.following import updates

    assert isinstance(peer, Session)
    await _check_access(peer.subscriptions, room)
    async with aclosing(updates(peer.handlers.app.rooms.here(), room, since, watch)) as job:
        async for update in job:
            await _check_access(peer.subscriptions, room)
            yield Raw(update.json())


async def _check_access(subscriptions: Subscriptions, name: str) -> None:
    """Return once it is known that the peer may hear the room's job, or raise if it may not.

    After a 503 the client subscribes again, so the room's handler decides anew.
    """
    await subscriptions.wait_for_check(name)
    if not (ended := subscriptions.ended.get(name)):
        subscriptions.room(name)
    elif ended.feed.removals.include(name, ended.members, since=ended.time):
        raise HTTPException(403, REMOVED)
    elif ended.is_stale:
        raise HTTPException(503, "The room was refreshed after its end.", {"retry-after": "0"})
    either = subscriptions.by_room.get(name) or ended
    if either and not either.feed.in_sync:  # a refresh may have been missed
        raise BackplaneUnavailable
