"""The built-in stream through which a subscriber follows its room's job."""

import time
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
    job_id, began = None, time.monotonic()
    await peer.subscriptions.check_follower(room, began)
    async with aclosing(updates(peer.handlers.room_registry.here(), room, since, watch)) as job:
        async for update in job:
            if update.id != job_id:
                job_id, began = update.id, time.monotonic()
            await peer.subscriptions.check_follower(room, began)
            yield Raw(update.json())
