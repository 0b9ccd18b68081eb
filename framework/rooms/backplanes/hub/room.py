"""A room as the hub holds it."""

from asyncio import TimerHandle

from framework.rooms.backplane import Push
from framework.rooms.backplanes.hub.history import Log
from framework.rooms.backplanes.hub.worker import Worker


class Member:
    __slots__ = ("holders", "meta")

    def __init__(self) -> None:
        self.holders: dict[Worker, str] = {}  # the meta that each gave, latest last; none during its grace
        self.meta = ""


class HubRoom(Log):
    __slots__ = (
        "subscribers", "members", "has_history", "ended", "timer", "keep", "ttl", "author",
        "borrower", "no_loan_before",
    )  # fmt: skip

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.subscribers: set[Worker] = set()
        self.members: dict[str, Member] = {}
        self.has_history = self.ended = False
        self.timer: TimerHandle | None = None  # for the expiry of its oldest message
        self.keep, self.ttl = 0, 0.0  # its `history` and `ttl`
        self.author = 0  # the serial of the worker that those are from
        self.borrower: Worker | None = None
        self.no_loan_before = 0.0

    def roster(self) -> list[tuple[str, str]]:
        return [(name, member.meta) for name, member in self.members.items()]

    def push(self, push: Push) -> None:
        for worker in self.subscribers:
            worker.push(push)
