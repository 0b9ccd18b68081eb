"""The built-in stream through which a subscriber follows its room's job."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from msgspec import Raw

from framework.gateway.peer import Peer
from framework.gateway.session import Session


async def follow(peer: Peer, room: str, since: str | None = None, watch: bool = False) -> AsyncIterator[Any]:
    """Access is checked before each update, so a removal or a refresh acts as it does on a room's events."""
    from framework.jobs.following import updates

    assert isinstance(peer, Session)
    await peer.subscriptions.check_follower(room)
    async with aclosing(updates(peer.handlers.app.rooms.here(), room, since, watch)) as job:
        async for update in job:
            await peer.subscriptions.check_follower(room)
            yield Raw(update.json())
