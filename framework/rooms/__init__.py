"""Rooms: ordered broadcast, presence and history, across workers and hosts."""

# Holds rooms.js, the browser client: app.static("/client", CLIENT_DIRECTORY)
from framework.javascript import DIRECTORY as CLIENT_DIRECTORY

__all__ = ["CLIENT_DIRECTORY"]
