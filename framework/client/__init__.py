"""The gateway's clients: this package for Python, on any asyncio loop, and `js/` for browsers and Node."""

try:
    from framework.client.client import Client
except ModuleNotFoundError as error:
    error.add_note("The gateway's Python client needs the extra 'client', or: pip install websockets")
    raise
from framework.client.errors import CallError
from framework.client.job import FollowedJob
from framework.client.subscription import Event, Subscription

__all__ = ["CallError", "Client", "Event", "FollowedJob", "Subscription"]
