"""The hub, on the boss loop: it orders every room's messages, and holds history, presence and leases.

It lives as long as the boss, so all of that outlasts a worker's crash and a reload.
"""

import socket
from asyncio import TimerHandle
from collections import Counter

from framework.loop import EventLoop
from framework.rooms.backplane import EMPTY_ROOM_LIFE, Entry, Presence, Snapshot
from framework.rooms.backplanes.hub import messages as ask
from framework.rooms.backplanes.hub.history import History, Log
from framework.rooms.backplanes.hub.messages import Reply
from framework.rooms.backplanes.hub.peer import Peer

_MIN_EXPIRY_INTERVAL = 1.0


class _Room(Log):
    __slots__ = ("subscribers", "members", "leaving", "kept_until", "has_history", "timer")

    def __init__(self) -> None:
        super().__init__()
        self.subscribers: set[Peer] = set()
        self.members: Counter[str] = Counter()  # how many workers have each; none during its grace
        self.leaving: dict[str, TimerHandle] = {}
        self.has_history = False
        self.kept_until = 0.0
        self.timer: TimerHandle | None = None


class Hub:
    def __init__(self, loop: EventLoop, history_size: int) -> None:
        self.loop = loop
        self.rooms: dict[str, _Room] = {}
        self.history = History(history_size)
        self._leases: dict[str, list[tuple[Peer, int]]] = {}  # the first in line holds it

    def connect(self) -> socket.socket:
        """A socket for one worker's `HubBackplane`."""
        ours, theirs = socket.socketpair()
        Peer(self, ours)
        return theirs

    def receive(self, peer: Peer, message: ask.ToHub) -> None:
        match message:
            case ask.Publish():
                self._publish(peer, message)
            case ask.Subscribe(name, options, token):
                room = self._open(name)
                room.subscribers.add(peer)
                room.has_history, peer.subscriptions[name] = options.history > 0, token
                self.send_snapshot(peer, name)
            case ask.Unsubscribe(name):
                self._unsubscribe(peer, name)
            case ask.Fetch(call, name, after):
                self._tidy(name)
                peer.send(Reply(call, page=(self.rooms.get(name) or Log()).page(after)))
            case ask.Enter(name, member, grace):
                self._enter(peer, name, member, grace)
            case ask.Exit(name, member):
                self._exit(peer, name, member)
            case ask.ListMembers(call, name):
                peer.send(Reply(call, members=list(self.rooms[name].members) if name in self.rooms else []))
            case ask.Acquire(call, name):
                self._leases.setdefault(name, []).append((peer, call))
                if len(self._leases[name]) == 1:
                    peer.send(Reply(call))
            case ask.Release(name):
                self._release(peer, name)

    def forget(self, peer: Peer) -> None:
        """The worker has gone, in good order or not."""
        for name in list(peer.subscriptions):
            self._unsubscribe(peer, name)
        for name, member in list(peer.entered):
            self._exit(peer, name, member)
        for name in list(self._leases):
            self._release(peer, name)

    def send_snapshot(self, peer: Peer, name: str) -> None:
        room = self.rooms[name]
        peer.send(Snapshot(name, peer.subscriptions[name], room.cursor, list(room.members)))

    # Messages

    def _publish(self, publisher: Peer, message: ask.Publish) -> None:
        name, room = message.room, self._open(message.room)
        emptied = self.history.append(name, room, message.options, message.kind, message.data, self.loop.now)
        entry, reply = Entry(name, room.cursor, message.kind, message.data), Reply(message.call, room.cursor)
        slowest = None
        for peer in room.subscribers:
            peer.push(name, entry)
            if peer.lagging and (not slowest or peer.link.pending_bytes > slowest.link.pending_bytes):
                slowest = peer
        if slowest:
            slowest.delay(publisher, reply)
        else:
            publisher.send(reply)
        for each in emptied if room.timer else (name, *emptied):
            self._tidy(each)

    def _unsubscribe(self, peer: Peer, name: str) -> None:
        del peer.subscriptions[name]
        room = self.rooms[name]
        room.subscribers.remove(peer)
        if room.has_history:
            room.kept_until = self.loop.now + EMPTY_ROOM_LIFE
        self._tidy(name)

    def _open(self, name: str) -> _Room:
        if name not in self.rooms:
            self.rooms[name] = _Room()
        return self.rooms[name]

    def _tidy(self, name: str) -> None:
        """Drop what has expired, and the room itself if nothing is left of it. Come back when more is due."""
        if not (room := self.rooms.get(name)):
            return
        now = self.loop.time()
        self.history.expire(name, room, now)
        if room.timer:
            room.timer.cancel()
            room.timer = None
        if (due := room.next_expiry or room.kept_until) > now:
            room.timer = self.loop.call_at(max(due, now + _MIN_EXPIRY_INTERVAL), self._tidy, name)
        elif not room.subscribers and not room.members:
            del self.rooms[name]

    # Presence

    def _enter(self, peer: Peer, name: str, member: str, grace: float) -> None:
        room = self._open(name)
        peer.entered[name, member] = grace
        if timer := room.leaving.pop(member, None):
            timer.cancel()
        elif member not in room.members:
            self._announce(room, Presence(name, member, True))
        room.members[member] += 1

    def _exit(self, peer: Peer, name: str, member: str) -> None:
        grace, room = peer.entered.pop((name, member)), self.rooms[name]
        room.members[member] -= 1
        if not room.members[member] and grace:
            room.leaving[member] = self.loop.call_later(grace, self._drop_member, name, member)
        elif not room.members[member]:
            self._drop_member(name, member)

    def _drop_member(self, name: str, member: str) -> None:
        room = self.rooms[name]
        del room.members[member]
        room.leaving.pop(member, None)
        self._announce(room, Presence(name, member, False))
        self._tidy(name)

    def _announce(self, room: _Room, presence: Presence) -> None:
        for peer in room.subscribers:
            peer.push(presence.room, presence)

    # Leases

    def _release(self, peer: Peer, name: str) -> None:
        line = self._leases.pop(name, [])
        if rest := [place for place in line if place[0] is not peer]:
            self._leases[name] = rest
            if rest[0] is not line[0]:
                rest[0][0].send(Reply(rest[0][1]))
