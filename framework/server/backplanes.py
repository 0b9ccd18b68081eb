"""Which backplane a worker's rooms use: the boss's hub, or Redis."""

import socket

from framework.rooms.backplane import Backplane
from framework.rooms.backplanes.hub.backplane import HubBackplane
from framework.rooms.registry import RoomRegistry, redis_backplane
from framework.server.errors import StartupError
from framework.server.settings import Settings


def open_backplane(settings: Settings, hub: socket.socket) -> Backplane:
    if not settings.backplane:
        return HubBackplane(hub)
    hub.close()
    return redis_backplane(settings.backplane, settings.room_history_size, serving=True)


async def check_backplane(settings: Settings) -> None:
    """The boss connects to Redis once as the server starts, so that a wrong URL stops it with an error."""
    if settings.backplane:
        try:
            async with RoomRegistry({}).connected(redis_backplane(settings.backplane, 0)):
                pass
        except (ImportError, ValueError, ConnectionError) as error:
            raise StartupError(f"--backplane: {error}") from None
