"""A room as the hub holds it, and who is present there."""

import sys
import zlib
from asyncio import TimerHandle
from collections.abc import Callable
from functools import partial

from framework.rooms.backplane import Presence, RoomPush
from framework.rooms.backplanes.bounds import BUCKETS
from framework.rooms.backplanes.hub.history import Log
from framework.rooms.backplanes.hub.stores import ExpiringStore
from framework.rooms.backplanes.hub.worker import Worker

_MEMBER_OVERHEAD = 400


class Member:
    __slots__ = ("workers", "meta")

    def __init__(self) -> None:
        # The workers that have its sockets, with the meta that each gave, latest last. Empty in its grace.
        self.workers: dict[Worker, str] = {}
        self.meta = ""


class HubRoom(Log):
    __slots__ = (
        "bucket", "subscribers", "members", "refreshes", "has_history", "keep", "options_from",
        "kept_until", "ended_until", "timer",
    )  # fmt: skip

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.bucket = zlib.crc32(name.encode()) % BUCKETS
        self.subscribers: set[Worker] = set()
        self.members: dict[str, Member] = {}
        self.refreshes = 0
        self.has_history = False  # according to its latest subscriber
        self.keep = 0  # its `history` option, according to its publishers
        self.options_from: Worker | None = None  # the worker that `keep` and `ttl` came from
        self.kept_until = 0.0  # until then it is not forgotten, even if it is empty
        self.ended_until = 0.0
        self.timer: TimerHandle | None = None  # for the expiry of its oldest message

    def roster(self) -> list[tuple[str, str]]:
        return [(name, member.meta) for name, member in self.members.items()]

    def push(self, push: RoomPush) -> None:
        for worker in self.subscribers:
            worker.push(push)


class Members:
    """Changes who is present in rooms, and tells their subscribers. It calls `left` after each leave."""

    def __init__(self, expiring: ExpiringStore, left: Callable[[HubRoom], None]) -> None:
        self._expiring = expiring
        self._left = left

    def enter(self, worker: Worker, room: HubRoom, name: str, meta: str, grace: float) -> None:
        worker.entered[room.name, name] = grace
        self._expiring.discard(name, room)
        if is_new := name not in room.members:
            room.members[name] = Member()
        workers = room.members[name].workers
        workers.pop(worker, None)
        workers[worker] = meta
        self._announce(room, name, is_new)

    def exit(self, worker: Worker, room: HubRoom, name: str, grace: float) -> None:
        del worker.entered[room.name, name]
        member = room.members[name]
        del member.workers[worker]
        if member.workers:
            self._announce(room, name, is_new=False)
        elif grace:
            size = _MEMBER_OVERHEAD + sys.getsizeof(name) + sys.getsizeof(member.meta)
            size += room.overhead // len(room.members)  # members in their grace may be all that keeps a room
            self._expiring.keep(name, room, size, grace, partial(self._drop, room, name))
        else:
            self._drop(room, name)

    def remove(self, room: HubRoom, name: str) -> None:
        if member := room.members.get(name):
            for worker in member.workers:
                del worker.entered[room.name, name]
            self._expiring.discard(name, room)
            self._drop(room, name)

    def _announce(self, room: HubRoom, name: str, is_new: bool) -> None:
        member = room.members[name]
        meta = next(filter(None, reversed(member.workers.values())), "")
        if is_new or meta != member.meta:
            member.meta = meta
            for worker in room.subscribers:
                worker.push_presence(Presence(room.name, name, True, meta), only_meta=not is_new)

    def _drop(self, room: HubRoom, name: str) -> None:
        del room.members[name]
        for worker in room.subscribers:
            worker.push_presence(Presence(room.name, name, False), only_meta=False)
        self._left(room)
