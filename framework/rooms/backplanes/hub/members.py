"""Who is present in the hub's rooms."""

import sys
from collections.abc import Callable
from functools import partial

from framework.rooms.backplane import Presence, Removal
from framework.rooms.backplanes.hub.expiring import Notes
from framework.rooms.backplanes.hub.room import HubRoom, Member
from framework.rooms.backplanes.hub.worker import Worker

_MEMBER_COST = 400


class Members:
    def __init__(self, notes: Notes, tidy: Callable[[str], None]) -> None:
        self._notes = notes
        self._tidy = tidy

    def enter(self, worker: Worker, room: HubRoom, name: str, meta: str, grace: float) -> None:
        worker.entered[room.name, name] = grace
        self._notes.discard((room, name))
        if is_new := name not in room.members:
            room.members[name] = Member()
        holders = room.members[name].holders
        holders.pop(worker, None)
        holders[worker] = meta
        self._announce(room, name, is_new)

    def exit(self, worker: Worker, room: HubRoom, name: str, grace: float) -> None:
        del worker.entered[room.name, name]
        member = room.members[name]
        del member.holders[worker]
        if member.holders:
            self._announce(room, name, is_new=False)
        elif grace:
            size = _MEMBER_COST + sys.getsizeof(name) + sys.getsizeof(member.meta)
            size += room.overhead // len(room.members)  # such members may be all that keeps the room
            self._notes.keep((room, name), size, grace, partial(self._drop, room, name))
        else:
            self._drop(room, name)

    def remove(self, room: HubRoom, name: str) -> None:
        for worker in room.subscribers:
            worker.send(Removal(room.name, name))  # never dropped, as no snapshot would make up for it
        if member := room.members.get(name):
            for worker in member.holders:
                del worker.entered[room.name, name]
            self._notes.discard((room, name))
            self._drop(room, name)

    def _announce(self, room: HubRoom, name: str, is_new: bool) -> None:
        member = room.members[name]
        meta = next(filter(None, reversed(member.holders.values())), "")
        if is_new or meta != member.meta:
            member.meta = meta
            room.push(Presence(room.name, name, True, meta))

    def _drop(self, room: HubRoom, name: str) -> None:
        del room.members[name]
        room.push(Presence(room.name, name, False))
        self._tidy(room.name)
