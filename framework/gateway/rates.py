"""Enforces `rate=` on calls: for each user across sockets, workers and hosts, or else for each socket."""

import hashlib
import logging
import math
import time

import msgspec

from framework.http.errors import HTTPException
from framework.rooms.backplane import Backplane, BackplaneUnavailable
from framework.rooms.backplanes.bounds import MAX_RATE_COUNTERS
from framework.rooms.backplanes.rates import RateWindow
from framework.throttle import ThrottledWarning

_warn = ThrottledWarning(
    logging.getLogger("framework.gateway"),
    "A call's rate is counted for each socket instead of each user. %s",
)


async def check_rate(
    name: str, rate: tuple[int, float], window: RateWindow, user: str | None, backplane: Backplane
) -> None:
    """Count a call in its socket's `window`, or raise a 429. `user` names the user and the gateway.

    An identified user's calls are counted by the backplane as well. If the backplane cannot do that, the
    socket's own count still holds. So an outage neither refuses every call nor lifts the limit.
    """
    calls, seconds = rate
    wait = window.wait(time.monotonic(), calls)  # a socket that floods costs the backplane nothing
    if not wait and user is not None:
        counter = hashlib.blake2b(msgspec.msgpack.encode((user, name, rate)), digest_size=16).digest()
        try:
            if (shared_wait := await backplane.count_call(counter, calls, seconds)) is None:
                raise BackplaneUnavailable(f"The backplane is full, at {MAX_RATE_COUNTERS:,} rate counters.")
            wait = shared_wait
        except BackplaneUnavailable as error:
            _warn(error.detail)
            wait = window.wait(time.monotonic(), calls)  # others may have been counted meanwhile
    if wait:
        detail = f"{name!r} may be called {calls} times in {seconds:g} seconds."
        raise HTTPException(429, detail, {"retry-after": str(math.ceil(wait))})
    window.add(time.monotonic(), calls, seconds)
