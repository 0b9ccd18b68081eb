"""Starting requests no faster than the loop gets through them.

The loop's own queue has no bound, and every timer and `await` waits in it. So requests are started in batches
of a few milliseconds' work, each once the last has had its first step. The rest wait in a `Backlog`.

A handler may do its work after an `await`, where only the loop's lag shows it, and that comes late. So for a
while after any lag we are wary: batches start small again, and each waits a little for the last to finish.
"""

import asyncio
from abc import abstractmethod
from collections import deque

from framework.counters import count
from framework.http.overload import Backlog
from framework.runner import QUEUE_TIMEOUT, Work

_USUAL_BATCH, _LARGEST_BATCH = 64, 1024
_BATCH_TIME = 0.005  # or as long as the loop spends on everything else, so that a busy one starves no request
_LAG = 0.05
_WARY_TIME, _WARY_BATCH, _POLL_INTERVAL = 1.0, 16, 0.002


class Sheddable(Work):
    """Its subject is a request."""

    __slots__ = ()

    @abstractmethod
    def shed(self, reason: str) -> None: ...


class Admission:
    """While `allowance` is above 1, a caller may count it down and start the work itself, to save a call."""

    __slots__ = (
        "allowance", "_batch", "_backlog", "_spared", "_pacing", "_latest", "_started", "_due", "_wary_until",
    )  # fmt: skip

    def __init__(self, timeout: float = QUEUE_TIMEOUT) -> None:
        self.allowance = self._batch = _USUAL_BATCH
        self._backlog = Backlog(timeout, self._refuse)
        self._spared: deque[Sheddable] = deque()
        self._pacing = False  # whether a call of `_next_batch` is on its way
        self._latest: list[asyncio.Task[None]] = []  # the latest batch
        self._started = self._due = self._wary_until = 0.0

    def admit(self, work: Sheddable) -> None:
        loop = work.runner.loop
        if self.allowance:
            self.allowance -= 1
            work.runner.start(work)
        else:
            self._backlog.add(work, loop.time())
        if not self._pacing:
            self._pacing, self._due = True, loop.time()
            loop.call_soon(self._next_batch, loop)

    def is_behind(self, now: float) -> bool:
        """Whether a request has waited for longer than a passing lag would explain."""
        return bool(waiting := self._backlog.waiting) and now - waiting[0][0] > 4 * _LAG

    def _next_batch(self, loop: asyncio.AbstractEventLoop) -> None:
        now = loop.time()
        if now - self._due > _LAG:
            self._become_wary(now)
        wary = now < self._wary_until
        if wary and now - self._started < _LAG and not self._latest_are_done():
            self._due = now + _POLL_INTERVAL
            loop.call_at(self._due, self._next_batch, loop)
        elif self._backlog.waiting or self._spared:
            self._start(loop, now)
            self.allowance = 0 if wary else self._batch - len(self._latest)
        else:
            if self._batch < _USUAL_BATCH or now - self._started > _LAG:  # what was measured is out of date
                self._batch = min(self._batch + 1, _USUAL_BATCH)
            self.allowance = 0 if wary else self._batch
            self._pacing, self._latest, self._started = False, [], now

    def _start(self, loop: asyncio.AbstractEventLoop, now: float) -> None:
        self._latest, self._started = [], now
        loop.call_soon(self._note_beginning, loop)
        while len(self._latest) < self._batch and (work := self._take(now)):
            if (exchange := work.subject.exchange).channel.closing:
                count("shed", "client_left")
                exchange.abort()
                work.subject = None  # which refers to its work
            else:
                self._latest.append(work.runner.start(work))
        loop.call_soon(self._resize, loop)

    def _note_beginning(self, loop: asyncio.AbstractEventLoop) -> None:
        self._due = loop.time()

    def _resize(self, loop: asyncio.AbstractEventLoop) -> None:
        now, size = loop.time(), len(self._latest)
        own, others = now - self._due, self._due - self._started
        if size and own:
            affordable = int(size * max(_BATCH_TIME, others) / own)
            self._batch = max(min(affordable, 2 * self._batch, _LARGEST_BATCH), 1)
        if others > _LAG:
            self._become_wary(now)
        elif self._wary_until and size >= _WARY_BATCH and self._latest_are_done():
            self._wary_until = 0.0  # such requests leave no work for later
        self._due = now
        self._next_batch(loop)

    def _become_wary(self, now: float) -> None:
        self._wary_until, self._batch = now + _WARY_TIME, min(self._batch, _WARY_BATCH)

    def _latest_are_done(self) -> bool:
        return all(task.done() for task in self._latest)

    def _take(self, now: float) -> Sheddable | None:
        if self._spared:
            return self._spared.popleft()
        return taken[1] if (taken := self._backlog.take(now)) else None

    def _refuse(self, work: Sheddable) -> None:
        """A crowd of sockets or event streams costs this only once, and a browser would not ask again."""
        head = work.subject.head
        if head.offers_websocket or "text/event-stream" in head.headers.get("accept", ""):
            self._spared.append(work)
        else:
            work.shed("queue")
