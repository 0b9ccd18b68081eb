"""Waiting on conditions instead of sleeping."""

import asyncio
import inspect
import time


def wait_for(condition, timeout=15):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still false after {timeout} s: {condition}")
        time.sleep(0.01)
    return value


async def until(condition, timeout=15):
    """`wait_for` on a loop. The condition may return an awaitable."""
    async with asyncio.timeout(timeout):
        while not (value := await found if inspect.isawaitable(found := condition()) else found):
            await asyncio.sleep(0.01)
    return value
