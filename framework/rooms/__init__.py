"""Rooms: ordered broadcast, presence and history, across workers and hosts."""

from pathlib import Path

# Holds rooms.js, the browser client: app.static("/client", CLIENT_DIRECTORY)
CLIENT_DIRECTORY = Path(__file__).with_name("client")

__all__ = ["CLIENT_DIRECTORY"]
