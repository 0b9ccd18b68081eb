"""Starting work no faster than the loop gets through it.

The loop's own queue has no bound and no timeout, and every timer and `await` waits in it. So while the loop
is behind, new work waits here instead, where it can still be refused. Each kind of work has a scheduler.

A scheduler works in rounds. It starts a batch that should take about `_TIME_SLICE`, and then puts its next
round at the back of the loop's queue. The kinds of work therefore alternate, with equal shares of time.
"""

from __future__ import annotations

import asyncio
import math
import types
from collections.abc import Callable, Coroutine, Generator
from typing import TYPE_CHECKING, Any

from framework.overload import Reason, WaitQueue
from framework.runner.abandoned import AbandonedWork

if TYPE_CHECKING:
    from framework.runner.work import Work

_TIME_SLICE = 0.025
_FIRST_BATCH, _LARGEST_BATCH = 8, 128
_SAMPLE = 16  # timing a piece of work costs a little, so at most this many of a batch are timed
_MEMORY = 2.0  # the seconds for which a piece of work is timed, and in which old timings fade to a third
_MOST_TIMED = 0.1  # seconds of computing, for one piece of work


class Scheduler:
    """`start(work, meter)` starts a piece of work, and times it with `meter` if one is given."""

    __slots__ = (
        "_loop", "_start", "_refuse", "_queue", "_abandoned", "_meter", "_credit", "_round_due",
        "_booked_until",
    )  # fmt: skip

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        timeout: float,
        max_abandoned: int | None,
        start: Callable[[Work, Meter | None], object],
        refuse: Callable[[Work, Reason], object],
    ) -> None:
        self._loop, self._start, self._refuse = loop, start, refuse
        self._abandoned = AbandonedWork(loop, max_abandoned)
        self._queue = WaitQueue["Work"](loop, timeout, lambda work, waited: work.client_left(waited), refuse)
        self._meter = Meter(loop.time)
        self._credit = 0  # how many more may start at once, with no look at the loop
        self._round_due = False  # whether a call of `_round` is scheduled
        self._booked_until = 0.0  # when the loop should be done with what was started from the queue

    def submit(self, work: Work) -> None:
        """Start `work` now if the loop is keeping up, and otherwise queue it."""
        if self._credit:
            self._credit -= 1
            self._start(work, None)
        elif self._abandoned.is_full and not self.make_room():
            self._refuse(work, "in_flight")
        elif self._round_due:
            self._queue.add(work)
        else:
            # One more batch may start. Any more must wait for the round, which shows that the loop is free.
            self._credit, self._round_due = self._meter.batch_size(count_later_steps=True) - 1, True
            self._start(work, self._meter)
            self._loop.call_soon(self._round)

    def abandon(self, work: Work) -> None:
        """Call this when the client of `work` leaves. If the work has started, it runs on but is counted."""
        if work.task is not None:
            self._abandoned.add(work.task, work.name, work.cancel_tasks)
            if self._abandoned.is_full:
                self._credit = 0

    def make_room(self) -> bool:
        """At a limit, cancel one piece of abandoned work that seems to hang. Returns whether one did."""
        return self._abandoned.cancel_one()

    def _round(self) -> None:
        meter = self._meter
        if not self._queue:
            # Work that starts on credit is not timed. The credit is kept small, and smaller still while
            # there are few timings, so that the next timed start comes soon.
            credit = min(meter.batch_size(count_later_steps=True), int(meter.pieces), 2 * _SAMPLE)
            self._credit, self._round_due = 0 if self._abandoned.is_full else credit, False
            return
        # A handler may do its computing after an `await`. Until then the loop looks free, and would take on
        # the whole queue. So each piece that starts books the time that later steps have lately taken.
        now, batch_size = self._loop.time(), meter.batch_size(count_later_steps=False)
        self._booked_until = max(self._booked_until, now - 2 * _TIME_SLICE)  # a late round may catch up
        for index in range(batch_size):
            if self._booked_until > now + _TIME_SLICE:
                break
            if (taken := self._queue.take()) is None:
                # The rest of this batch may start as it arrives. Otherwise steady traffic would find a round
                # due in every turn, and go on being queued by a loop that is keeping up.
                if not self._abandoned.is_full:
                    self._credit = max(meter.batch_size(count_later_steps=True) - index, 0)
                break
            work, waited = taken
            work.waited = waited
            self._booked_until += meter.later_steps / (meter.pieces + 1)
            self._start(work, meter if index < _SAMPLE else None)
        if self._booked_until > now + _TIME_SLICE:
            self._loop.call_at(self._booked_until - _TIME_SLICE / 2, self._round)
        else:
            self._loop.call_soon(self._round)


class Meter:
    """Running totals of the loop's time that a sample of work has taken. A step lasts until a task waits."""

    __slots__ = ("pieces", "first_steps", "later_steps", "_clock", "_faded")

    def __init__(self, clock: Callable[[], float]) -> None:
        self.pieces = self.first_steps = self.later_steps = 0.0
        self._clock = clock
        self._faded = clock()

    def batch_size(self, count_later_steps: bool) -> int:
        """How many pieces of work should fit in a time slice. With no timings, that is `_FIRST_BATCH`."""
        self._fade()
        spent = self.first_steps + self.later_steps * count_later_steps + _TIME_SLICE / _FIRST_BATCH
        return max(1, min(int(_TIME_SLICE * (self.pieces + 1) / spent), _LARGEST_BATCH))

    def _fade(self) -> float:
        """Bring the totals up to date, and return the time."""
        now = self._clock()
        factor, self._faded = math.exp((self._faded - now) / _MEMORY), now
        self.pieces *= factor
        self.first_steps *= factor
        self.later_steps *= factor
        return now

    @types.coroutine
    def timed(self, coroutine: Coroutine[Any, Any, None], is_child: bool) -> Generator[Any, None, None]:
        """Await `coroutine`, and add up its steps. All those of a child are later steps of its parent.

        Timing stops after `_MEMORY` seconds, since what a socket does for hours is no part of the cost of a
        start. It also stops after `_MOST_TIMED` of computing, so that one long stall slows no other work.
        The second step is always timed, however long the first wait was.
        """
        clock, is_first, error = self._clock, not is_child, None
        steps, deadline, budget = 0, clock() + _MEMORY, _MOST_TIMED
        while error is not None or (budget and (steps < 2 or clock() < deadline)):
            began = self._fade()
            try:
                awaited = coroutine.send(None) if error is None else coroutine.throw(error)
            except StopIteration:
                return
            finally:
                spent, error = min(clock() - began, budget), None
                budget -= spent
                if is_first:
                    self.pieces += 1
                    self.first_steps += spent
                else:
                    self.later_steps += spent
            is_first, steps = False, steps + 1
            try:
                yield awaited
            except BaseException as thrown:
                error = thrown
            del awaited  # a future that failed would form a cycle with this frame, through its traceback
        yield from coroutine.__await__()
