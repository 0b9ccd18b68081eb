"""Lending a room's numbering to a worker, which can then publish with no round trip to the hub.

A room is lent when it keeps no history, and its only subscriber publishes to it. The rules keep one order:

- Only one side counts at a time. Before the borrower asks the hub anything about the room, it gives the loan
  back. What another worker asks waits while the hub recalls the loan.
- A borrower that does not answer a recall within `PATIENCE` has the room taken from it. Nobody knows how far
  it counted, so the room gets a new epoch.
- By then the borrower has stopped counting. It uses its loans only until the time in the latest renewal
  that it has read, which is `PATIENCE` after that was sent. Any recall that it has not read came later.
"""

from asyncio import TimerHandle
from collections.abc import Callable

from framework.loop import EventLoop
from framework.rooms.backplane import Renumbered
from framework.rooms.backplanes.hub.messages import PATIENCE, AboutRoom, GiveBack, Offer, Recall, Renewal
from framework.rooms.backplanes.hub.room import HubRoom
from framework.rooms.backplanes.hub.worker import Worker


class Loans:
    def __init__(
        self, loop: EventLoop, rooms: dict[str, HubRoom], resume: Callable[[Worker, AboutRoom], None]
    ):
        self._loop = loop
        self._rooms = rooms
        self._resume = resume
        self._recalls: dict[HubRoom, tuple[TimerHandle, list[tuple[Worker, AboutRoom]]]] = {}

    def offer(self, worker: Worker, room: HubRoom, call: int) -> None:
        alone = len(room.subscribers) == 1 and worker in room.subscribers
        if alone and not room.keep and room.no_loan_before <= self._loop.now and worker.up_to_date:
            room.borrower = worker
            self.renew(worker)
            worker.send(Offer(room.name, call, room.cursor))

    def renew(self, worker: Worker) -> None:
        worker.lent_until = self._loop.now + PATIENCE
        worker.send(Renewal(worker.lent_until))

    def defer(self, worker: Worker, room: HubRoom, borrower: Worker, message: AboutRoom) -> None:
        """Have `message` dealt with as soon as the room is the hub's again."""
        if worker is borrower:  # it sent this before it read the offer, and so has not taken it
            self._end(room, (worker, message))
            return
        if room not in self._recalls:
            self._recalls[room] = self._loop.call_later(PATIENCE, self._overdue, room, borrower), []
            room.no_loan_before = self._loop.now + 2 * PATIENCE  # or each of its publishes would recall one
            borrower.send(Recall(room.name))
        self._recalls[room][1].append((worker, message))

    def take_back(self, worker: Worker, message: GiveBack) -> None:
        if (room := self._rooms.get(message.room)) and room.borrower is worker:
            room.cursor = message.cursor
            self._end(room)

    def seize_all(self, worker: Worker) -> None:
        for room in [self._rooms[name] for name in worker.subscriptions]:
            if room.borrower is worker:
                self._seize(room, worker)

    def _overdue(self, room: HubRoom, borrower: Worker) -> None:
        if self._loop.time() > borrower.lent_until:
            self.seize_all(borrower)  # so that nobody waits for it again, room after room
        else:
            self._seize(room, borrower)

    def _seize(self, room: HubRoom, borrower: Worker) -> None:
        room.renumber()
        borrower.send(Renumbered(room.name, room.cursor))
        self._end(room)

    def _end(self, room: HubRoom, *first: tuple[Worker, AboutRoom]) -> None:
        room.borrower = None
        timer, waiting = self._recalls.pop(room, (None, []))
        if timer:
            timer.cancel()
        for worker, message in (*first, *waiting):
            if not worker.gone:
                self._resume(worker, message)
