"""The hub, on the boss loop: it orders every room's messages, and holds history, presence and leases.

It lives as long as the boss, so all of that outlasts a worker's crash and a reload. Whatever outlasts a
room's sockets counts against `history_size`: keys may take half, notes a quarter, and messages the rest.
"""

import itertools
import socket
from functools import partial

from framework.loop import EventLoop
from framework.rooms.backplane import EMPTY_ROOM_LIFE, Ended, Entry, Signal, Snapshot, max_keys
from framework.rooms.backplanes.hub import messages as ask
from framework.rooms.backplanes.hub.expiring import Keys, Notes
from framework.rooms.backplanes.hub.history import History
from framework.rooms.backplanes.hub.leases import Leases
from framework.rooms.backplanes.hub.loans import Loans
from framework.rooms.backplanes.hub.members import Members
from framework.rooms.backplanes.hub.messages import Reply
from framework.rooms.backplanes.hub.room import HubRoom
from framework.rooms.backplanes.hub.worker import Worker

_MIN_EXPIRY_INTERVAL = 1.0
_MIN_NOTES_SIZE = 1024**2  # so that `leave_grace` and `end` work even if history is given next to nothing


class Hub:
    def __init__(self, loop: EventLoop, history_size: int) -> None:
        self.loop = loop
        self.rooms: dict[str, HubRoom] = {}
        self.history = History(history_size)
        self._keys = Keys(loop, max_keys(history_size))
        self._notes = Notes(loop, max(history_size // 4, _MIN_NOTES_SIZE))
        self._members = Members(self._notes, self._tidy)
        self._loans = Loans(loop, self.rooms, self._receive_about_room)
        self._leases = Leases()
        self._serials = itertools.count(1)

    def connect(self) -> socket.socket:
        """A socket for one worker's `HubBackplane`."""
        ours, theirs = socket.socketpair()
        Worker(self, ours, next(self._serials))
        return theirs

    def receive(self, worker: Worker, message: ask.ToHub) -> None:
        if isinstance(message, ask.AboutRoom):
            self._receive_about_room(worker, message)
            return
        match message:
            case ask.GiveBack():
                self._loans.take_back(worker, message)
            case ask.Renew():
                self._loans.renew(worker)
            case Signal(name) if name in self.rooms:
                for other in self.rooms[name].subscribers - {worker}:
                    other.signal(message)
            case ask.Enter(name, member, meta, grace):
                self._members.enter(worker, self._open(name), member, meta, grace)
            case ask.Exit(name, member, grace) if (name, member) in worker.entered:  # unless it was removed
                self._members.exit(worker, self.rooms[name], member, grace)
                self._make_space()
            case ask.ListMembers(call, name):
                worker.send(Reply(call, members=self.rooms[name].roster() if name in self.rooms else []))
            case ask.Sync(call):
                worker.send(Reply(call))
            case ask.Acquire(call, name):
                self._leases.acquire(worker, name, call)
            case ask.Release(name):
                self._leases.release(worker, name)

    def forget(self, worker: Worker) -> None:
        """The worker has gone, in good order or not."""
        self._loans.seize_all(worker)
        for name in list(worker.subscriptions):
            self._unsubscribe(worker, self.rooms[name])
        for (name, member), grace in list(worker.entered.items()):
            self._members.exit(worker, self.rooms[name], member, grace)
        self._leases.release_all(worker)
        self._make_space()

    def send_snapshot(self, worker: Worker, name: str) -> None:
        room = self.rooms[name]
        worker.send(Snapshot(name, worker.subscriptions[name], room.cursor, room.roster(), room.ended))

    def _receive_about_room(self, worker: Worker, message: ask.AboutRoom) -> None:
        room = self._open(message.room)
        if room.borrower:
            self._loans.defer(worker, room, room.borrower, message)
            return
        match message:
            case ask.Publish():
                self._publish(worker, room, message)
            case ask.Subscribe(name, has_history, token):
                room.subscribers.add(worker)
                room.has_history, worker.subscriptions[name] = has_history, token
                self.send_snapshot(worker, name)
            case ask.Unsubscribe():
                self._unsubscribe(worker, room)
            case ask.Fetch(call, _, after, count):
                self.history.expire(room, self.loop.now)
                page = room.page(after, count)
                worker.send(Reply(call, page=page), sum(len(data) for _, data in page.messages))
            case ask.Remove(call, _, member):
                self._members.remove(room, member)
                worker.send(Reply(call))
            case ask.End(call, _, ttl):
                self._end(room, ttl)
                worker.send(Reply(call))
        if room.length or not room.subscribers:
            self._tidy(room.name)
        self._make_space()

    def _publish(self, publisher: Worker, room: HubRoom, message: ask.Publish) -> None:
        if (first := message.key and self._keys.get(message.key)) or room.ended:
            publisher.send(Reply(message.call, first or None))
            return
        if publisher.serial >= room.author:  # in a reload, a worker with the former options shrinks nothing
            room.keep, room.ttl, room.author = message.history, message.ttl, publisher.serial
        self.history.append(room, room.keep, self.loop.now + room.ttl, message.kind, message.data)
        entry = Entry(room.name, room.cursor, message.kind, message.data, message.exclude)
        slowest = None
        for worker in room.subscribers:
            worker.push(entry, len(entry.data))
            if worker.lagging and (not slowest or worker.backlog > slowest.backlog):
                slowest = worker
        if message.key:
            self._keys.add(message.key, room.cursor)
        else:
            self._loans.offer(publisher, room, message.call)
        if slowest:
            slowest.delay(publisher, Reply(message.call, room.cursor))
        else:
            publisher.send(Reply(message.call, room.cursor))

    def _unsubscribe(self, worker: Worker, room: HubRoom) -> None:
        del worker.subscriptions[room.name]
        room.subscribers.remove(worker)
        if room.has_history and not room.subscribers and not room.ended:
            self._notes.keep(room, room.overhead, EMPTY_ROOM_LIFE, partial(self._tidy, room.name))
        self._tidy(room.name)

    def _end(self, room: HubRoom, ttl: float) -> None:
        if not room.ended:
            room.ended = True
            room.push(Ended(room.name))
            self._notes.keep(room, room.overhead, ttl, partial(self._reopen, room))

    def _reopen(self, room: HubRoom) -> None:
        room.ended = False
        self._tidy(room.name)

    def _open(self, name: str) -> HubRoom:
        if name not in self.rooms:
            self.rooms[name] = HubRoom(name)
        return self.rooms[name]

    def _make_space(self) -> None:
        for name in self.history.shrink(reserved=self._keys.size + self._notes.size):
            self._tidy(name)

    def _tidy(self, name: str) -> None:
        """Forget a room if nothing is left of it. Only one that holds messages has a timer."""
        if not (room := self.rooms.get(name)):
            return
        if room.length:
            if not room.timer:
                due = max(room.next_expiry, self.loop.now + _MIN_EXPIRY_INTERVAL)
                room.timer = self.loop.call_at(due, self._expire, room)
            return
        if room.timer:
            room.timer.cancel()
            room.timer = None
        if not (room.subscribers or room.members or room in self._notes):
            del self.rooms[name]

    def _expire(self, room: HubRoom) -> None:
        room.timer = None
        self.history.expire(room, self.loop.time())
        self._tidy(room.name)
