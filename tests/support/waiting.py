"""Waiting on conditions instead of sleeping."""

import time


def wait_for(condition, timeout=15):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still false after {timeout} s: {condition}")
        time.sleep(0.01)
    return value
