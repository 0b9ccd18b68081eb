"""Where requests wait for the loop or for a thread, and what becomes of them when there are too many.

A burst, or a steady crowd of clients that each wait for their answer, is served in order however long that
takes. Only a queue that keeps growing is an overload. Then the newest go first, since their clients are
still there, and those that have waited for `timeout` are refused. That lasts until the queue is empty.

A crowd that gathers slowly looks like an overload too, and never empties the queue if those who are refused
ask again. So the refusals pause now and then, and a queue that stays level without them is no overload.
"""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from framework.counters import count
from framework.http.errors import ClientDisconnect, HTTPException
from framework.http.exchange import Exchange
from framework.throttle import ThrottledWarning

T = TypeVar("T")

_LEAST_OVERLOAD = 100  # requests; a shorter queue is never one
_GROWTH, _GROWTHS = 1.1, 4  # a queue keeps growing if it has passed its peak by this much, this many times
_LEAST_RETURN = 0.8  # in a steady crowd, at least this many requests arrive for each that is served
_STEADY_LOOKS = 2  # in a row, since the last moments of an overload can pass for one
_AFTERMATH = 3  # timeouts after a refusal, in which a queue that empties or levels off may only be resting
# A client that has only stopped sending may still be reading, so it is given up on only in a queue this slow.
_PATIENCE = 0.5

_warn = ThrottledWarning(logging.getLogger("framework.http"), "Answering 503, as %s.")
_CAUSES = {
    "in_flight": "too many requests are in flight (--max-in-flight)",
    "queue": "requests arrive faster than they are served (--queue-timeout)",
}


def overloaded(reason: str) -> HTTPException:
    count("shed", reason)
    _warn(_CAUSES[reason])
    return HTTPException(503, "The server is overloaded.", {"retry-after": "1"})


class Backlog(Generic[T]):
    """The queue. With a `timeout` of 0 it never calls `refuse`."""

    def __init__(self, timeout: float, refuse: Callable[[T], object]) -> None:
        self.waiting: deque[tuple[float, T]] = deque()  # with the time when each began to
        self.unserved = 0  # those, and any that were taken only to be dropped
        self._timeout, self._refuse = timeout or math.inf, refuse
        self._overloaded = False
        self._peak = self._growths = 0
        self._next_look = 0.0
        self._level = 0  # while the refusals are paused, the length of the queue when that began
        self._served = self._steady_looks = 0  # since then
        self._aftermath_ends = -math.inf

    def add(self, item: T, now: float) -> None:
        if not self.waiting:
            self.unserved = self._peak = self._growths = self._level = 0
            self._overloaded &= now < self._aftermath_ends
            self._next_look = now + self._timeout / 2
        self.waiting.append((now, item))
        self.unserved += 1

    def take(self, now: float) -> tuple[float, T] | None:
        self.review(now)
        if not self.waiting:
            return None
        self.unserved -= 1
        self._served += 1
        return self.waiting.pop() if self._overloaded else self.waiting.popleft()

    def review(self, now: float) -> None:
        """Decide whether this is an overload, and if it is, refuse those that have waited too long."""
        waiting = self.waiting
        if self._level and not self._level / _GROWTH <= len(waiting) <= self._level * _GROWTH:
            self._level = 0
        if now >= self._next_look and waiting:
            self._next_look = now + self._timeout / 2
            if not self._overloaded:
                self._look_for_growth(now)
            elif self._level:
                self._look_for_steadiness()
            else:
                self._level, self._served, self._steady_looks = len(waiting), 0, 0
        while self._overloaded and not self._level and waiting and now - waiting[0][0] > self._timeout:
            self._aftermath_ends = now + _AFTERMATH * self._timeout
            self._refuse(waiting.popleft()[1])

    def _look_for_growth(self, now: float) -> None:
        if self.unserved > self._peak * _GROWTH:
            self._peak, self._growths = self.unserved, self._growths + 1
            if (self._growths >= _GROWTHS or now < self._aftermath_ends) and self.unserved >= _LEAST_OVERLOAD:
                self._overloaded = now - self.waiting[0][0] > self._timeout / 2

    def _look_for_steadiness(self) -> None:
        """The queue has stayed level. It is still an overload's remains unless those served are replaced."""
        arrived = len(self.waiting) - self._level + self._served
        self._steady_looks += 1
        if not self._served or arrived < self._served * _LEAST_RETURN:
            self._level = 0
        elif self._steady_looks < _STEADY_LOOKS:
            self._level, self._served = len(self.waiting), 0
        else:
            self._overloaded, self._growths, self._level = False, 0, 0
            self.unserved = self._peak = len(self.waiting)


class Turns:
    """A semaphore whose queue is a `Backlog`."""

    def __init__(self, count: int, timeout: float) -> None:
        self._free = count
        self._backlog = Backlog[tuple[asyncio.Future[str | None], Exchange | None]](timeout, self._refuse)

    async def take(self, exchange: Exchange | None) -> None:
        """Raises `HTTPException` if the wait ends in a refusal, or the client leaves during it."""
        if self._free:
            self._free -= 1
            return
        loop = asyncio.get_running_loop()
        refusal: asyncio.Future[str | None] = loop.create_future()
        self._backlog.add((refusal, exchange), now := loop.time())
        self._backlog.review(now)  # since every thread may be stuck, and none come back to take the next
        try:
            reason = await refusal
        except asyncio.CancelledError:
            if refusal.done() and not refusal.cancelled() and refusal.result() is None:
                self.give_back()
            raise
        if reason:
            raise ClientDisconnect() if reason == "client_left" else overloaded(reason)

    def give_back(self) -> None:
        backlog = self._backlog
        while backlog.waiting and (taken := backlog.take(now := asyncio.get_running_loop().time())):
            since, (refusal, exchange) = taken
            if refusal.cancelled():
                continue
            if exchange and (exchange.channel.closing or (exchange.input_ended and now - since > _PATIENCE)):
                count("shed", "client_left")
                backlog.unserved += 1
                refusal.set_result("client_left")
            else:
                refusal.set_result(None)
                return
        self._free += 1

    @staticmethod
    def _refuse(waiter: tuple[asyncio.Future[str | None], Exchange | None]) -> None:
        if not waiter[0].cancelled():
            waiter[0].set_result("queue")
