"""The hub, on the boss loop. It orders every room's messages, and holds history, presence, rates and leases.

It lives as long as the boss, so all of that outlasts a worker's crash and a reload.

Each message from a worker stands for a method of `framework.rooms.backplane.Backplane`, which explains its
fields. What the hub sends unasked to the workers that subscribe to a room is called a *push*.
"""

import itertools
import math
import socket
from asyncio import TimerHandle
from functools import partial

from framework.loop import EventLoop
from framework.rooms.backplane import BINARY, Ended, Ephemeral, Refresh, Removal, Snapshot
from framework.rooms.backplanes import bounds
from framework.rooms.backplanes.hub import messages as ask
from framework.rooms.backplanes.hub.history import History
from framework.rooms.backplanes.hub.jobs import HubJobs
from framework.rooms.backplanes.hub.messages import Reply
from framework.rooms.backplanes.hub.room import HubRoom, Members
from framework.rooms.backplanes.hub.shares import FairStore
from framework.rooms.backplanes.hub.stores import ExpiringStore, Keys, RecentOperations
from framework.rooms.backplanes.hub.worker import Worker
from framework.rooms.backplanes.rates import RateCounters

_MIN_EXPIRY_INTERVAL = 1.0  # between two looks at one room's messages
_SWEEP_INTERVAL = 5.0  # between two looks at all keys and rates
# The least space, in bytes, for members who have just left and for empty or ended rooms, which are all kept
# for a while. With it, `leave_grace` and `room.end()` work even with a tiny --room-history-size.
_MIN_EXPIRING_SIZE = 1024**2


class Hub:
    def __init__(self, loop: EventLoop, history_size: int) -> None:
        self.loop = loop
        self.rooms: dict[str, HubRoom] = {}
        self.history = History(history_size)
        self._dropped_at = -math.inf  # the latest `dropped_at` of the rooms that have been forgotten
        self._keys = Keys(bounds.max_keys(history_size))
        # The outbox may send an operation twice. Each has a digest, `once`, by which a repeat is found here.
        self._operations = RecentOperations()
        # These are the values that workers store with a room through `Backplane.remember`: a member's updated
        # meta, and the place at which a user was first admitted.
        self._values: FairStore[HubRoom, str, str] = FairStore(
            bounds.max_values_size(history_size), _size_of_value
        )
        self._rates = RateCounters()
        self._expiring = ExpiringStore(loop, max(history_size // 4, _MIN_EXPIRING_SIZE))
        self._members = Members(self._expiring, self._clean_up)
        self._leases = Leases()
        self._jobs = HubJobs(bounds.max_jobs_size(history_size), self._operations, self._announce)
        self._workers: set[Worker] = set()
        self._serials = itertools.count(1)
        self._sweep_timer: TimerHandle | None = None

    def connect(self) -> socket.socket:
        """A socket for one worker's `HubBackplane`."""
        ours, theirs = socket.socketpair()
        serial = next(self._serials)
        self._workers.add(Worker(self.loop, ours, serial, self._receive, self.send_snapshot, self._lost))
        return theirs

    def send_snapshot(self, worker: Worker, name: str) -> None:
        """Send the room's present state, as a subscription opens or after its pushes have been dropped."""
        # Changes of meta are held back while a worker is slow to read. They are older than the snapshot, so
        # they must go first, or they would overwrite it.
        worker.push_held_metas()
        room = self.rooms[name]
        token, ended = worker.subscriptions[name], room.ended_until > self.loop.now
        worker.send(Snapshot(name, token, room.cursor, room.roster(), ended, room.refreshes))

    def _receive(self, worker: Worker, message: ask.ToHub) -> None:
        match message:
            case ask.Change() if message.once and self._operations.is_repeat(message.once):
                worker.send(Reply(message.id))
            case ask.Publish():
                self._publish(worker, message)
            case Ephemeral(name) if name in self.rooms:
                for subscriber in self.rooms[name].subscribers:
                    subscriber.send_ephemeral(message)
            case ask.Subscribe():
                self._subscribe(worker, self._open(message.room), message)
            case ask.Unsubscribe(name, resumable):
                self._unsubscribe(worker, self.rooms[name], resumable)
            case ask.Enter(name, member, meta, grace):
                self._members.enter(worker, self._open(name), member, meta, grace)
                self._note_use()
            case ask.Exit(name, member, grace) if (name, member) in worker.entered:  # unless it was removed
                self._members.exit(worker, self.rooms[name], member, grace)
            case ask.Forget(name, key) if name in self.rooms:
                self._values.pop(self.rooms[name], key)
            case ask.Acquire(id, lease):
                self._leases.acquire(worker, lease, id)
            case ask.Release(lease):
                self._leases.release(worker, lease)
            case ask.Sync(id):
                worker.push_held_metas()
                worker.send(Reply(id))
            case ask.Request():
                reply = self._answer(message)
                worker.send(reply, sum(len(each[1]) for each in reply.page.messages) if reply.page else 0)

    def _answer(self, request: ask.Request) -> Reply:
        """Deal with one of the requests that are answered at once."""
        reply = Reply(request.id)
        match request:
            case ask.Fetch(_, name, after, count):
                self.history.expire(room := self._open(name), self.loop.now)
                reply.page = room.page(after, count)
                self._clean_up(room)
            case ask.FindCursor(_, name, moment) if name in self.rooms:
                reply.cursor = self.rooms[name].cursor_at(moment)
            case ask.ListMembers(_, name) if name in self.rooms:
                reply.members = self.rooms[name].roster()
            case ask.Remember(_, name, key, value, replace) if name in self.rooms:
                reply.value = self._remember(self.rooms[name], key, value, replace)
            case ask.Remove(_, name, _, member):
                self._remove(name, member)
            case ask.RefreshRoom(_, name) if name in self.rooms:
                self.rooms[name].refreshes += 1
                self.rooms[name].push(Refresh(name, self.rooms[name].refreshes))
            case ask.End(_, name, _, ttl):
                self._end(self._open(name), ttl)
            case ask.CountCall(_, counter, calls, seconds):
                wait = self._rates.count(counter, self.loop.now, calls, seconds)
                reply.wait, reply.error = wait or 0.0, "full" if wait is None else None
                self._sweep_later()
            case ask.OnJobs(_, operation, arguments):
                reply.of_jobs = getattr(self._jobs, operation)(*arguments)
        return reply

    def _announce(self, name: str, data: bytes) -> None:
        """Publish a change of a job. It is not stored, since followers that miss it read the job instead."""
        if room := self.rooms.get(name):
            start, message = room.cursor, (BINARY, data, "")
            self.history.append(room, 0, 0.0, message)
            for worker in room.subscribers:
                worker.push_message(name, start, message)

    def _lost(self, worker: Worker) -> None:
        """The worker has exited or crashed."""
        self._workers.remove(worker)
        for name in list(worker.subscriptions):
            self._unsubscribe(worker, self.rooms[name], resumable=True)
        for (name, member), grace in list(worker.entered.items()):
            self._members.exit(worker, self.rooms[name], member, grace)
        self._leases.release_all(worker)

    def _publish(self, publisher: Worker, request: ask.Publish) -> None:
        room, now = self._open(request.room), self.loop.time()
        if reply := self._reply_without_publishing(room, request, now):
            publisher.send(reply)
            self._clean_up(room)
            return
        if publisher.serial >= room.options_from:  # in a reload, an old worker's options no longer count
            room.keep, room.ttl, room.options_from = request.history, request.ttl, publisher.serial
        start, slowest = room.cursor, None
        emptied = self.history.append(room, room.keep, now + room.ttl, request.message, request.pattern)
        if request.key:
            self._keys.add(room.bucket, request.key, room.cursor, now)
            if not self._sweep_timer:
                self._sweep_later()
        for worker in room.subscribers:
            worker.push_message(room.name, start, request.message)
            if worker.is_lagging and (not slowest or worker.backlog > slowest.backlog):
                slowest = worker
        if slowest:
            # The publisher gets its reply only when that worker has caught up or hung, which slows it down.
            slowest.delay(publisher, Reply(request.id, room.cursor))
        else:
            publisher.send(Reply(request.id, room.cursor))
        if not (room.length and room.timer):
            self._clean_up(room)
        for other in emptied:
            if other is not room:
                self._clean_up(self.rooms[other.name])

    def _reply_without_publishing(self, room: HubRoom, request: ask.Publish, now: float) -> Reply | None:
        if request.key:
            if first := self._keys.get(room.bucket, request.key, now):
                return Reply(request.id, first)
            age = request.retry_age
            if age is not None and self._keys.may_have_forgotten(room.bucket, age, now):
                return Reply(request.id, error="unknown")
        return Reply(request.id, error="ended") if room.ended_until > now else None

    def _remember(self, room: HubRoom, key: str, value: str, replace: bool) -> str:
        stored = self._values.pop(room, key)
        if stored and not replace:
            value = stored
        if value:
            self._values.put(room, key, value)  # even an unchanged value is now the most recently used
        return value

    def _remove(self, name: str, member: str) -> None:
        for worker in self._workers:
            # `worker.push` may drop what a hung worker is sent, and make up for it later with a snapshot. A
            # snapshot does not say who was removed, so this uses `send`, which drops nothing.
            worker.send(Removal(name, member))
        if room := self.rooms.get(name):
            self._values.pop(room, member)
            self._members.remove(room, member)

    def _end(self, room: HubRoom, ttl: float) -> None:
        if room.ended_until <= self.loop.now:
            room.ended_until = self.loop.now + ttl
            room.push(Ended(room.name))
        self._clean_up(room)

    def _subscribe(self, worker: Worker, room: HubRoom, message: ask.Subscribe) -> None:
        room.subscribers.add(worker)
        room.has_history, worker.subscriptions[room.name] = message.has_history, message.token
        if not room.length:
            room.pattern = message.pattern
        self._note_use()
        self.send_snapshot(worker, room.name)

    def _unsubscribe(self, worker: Worker, room: HubRoom, resumable: bool) -> None:
        """`resumable` means that a client may come back with a cursor, so an empty room is kept a while."""
        del worker.subscriptions[room.name]
        room.subscribers.remove(worker)
        if resumable and room.has_history:
            room.kept_until = self.loop.now + bounds.EMPTY_ROOM_LIFE
        self._clean_up(room)

    # When rooms, keys and rates are forgotten

    def _open(self, name: str) -> HubRoom:
        """Find or make a room. The caller must then put something in it, or call `_clean_up`."""
        if not (room := self.rooms.get(name)):
            room = self.rooms[name] = HubRoom(name)
            room.dropped_at = self._dropped_at  # it may be one that was forgotten along with its messages
        elif not (room.subscribers or room.length):
            self._expiring.discard(_owner_when_empty(room), room)
        return room

    def _clean_up(self, room: HubRoom) -> None:
        """Make sure that the room's messages will expire, and that it is forgotten once it is empty."""
        if room.length:
            if not room.timer:
                due = max(room.next_expiry, self.loop.now + _MIN_EXPIRY_INTERVAL)
                room.timer = self.loop.call_at(due, self._expire, room)
            return
        if room.timer:
            room.timer.cancel()
            room.timer = None
        if room.subscribers or room.members:
            return
        if (seconds := max(room.kept_until, room.ended_until) - self.loop.now) > 0:
            forget = partial(self._forget, room)
            self._expiring.keep(_owner_when_empty(room), room, room.overhead, seconds, forget)
        else:
            self._forget(room)

    def _expire(self, room: HubRoom) -> None:
        room.timer = None
        self.history.expire(room, self.loop.time())
        self._clean_up(room)

    def _forget(self, room: HubRoom) -> None:
        del self.rooms[room.name]
        self._dropped_at = max(self._dropped_at, min(room.dropped_at, self.loop.now))
        self._values.clear(room)

    def _note_use(self) -> None:
        """Let `_expiring` grow to fit every present subscription and member, as all may leave at once."""
        self._expiring.allow_for(sum(len(each.subscriptions) + len(each.entered) for each in self._workers))

    def _sweep_later(self) -> None:
        self._sweep_timer = self._sweep_timer or self.loop.call_later(_SWEEP_INTERVAL, self._sweep)

    def _sweep(self) -> None:
        self._sweep_timer = None
        self._keys.expire(self.loop.now)
        self._rates.expire(self.loop.now)
        if self._keys or self._rates:
            self._sweep_later()


class Leases:
    """Decides which worker runs each singleton. Workers queue for a lease, and the first in line holds it."""

    def __init__(self) -> None:
        self._queues: dict[str, list[tuple[Worker, int]]] = {}  # each worker with the id of its request

    def acquire(self, worker: Worker, name: str, id: int) -> None:
        self._queues.setdefault(name, []).append((worker, id))
        if len(self._queues[name]) == 1:
            worker.send(Reply(id))

    def release(self, worker: Worker, name: str) -> None:
        queue = self._queues.pop(name, [])
        if rest := [place for place in queue if place[0] is not worker]:
            self._queues[name] = rest
            if rest[0] is not queue[0]:
                next_holder, id = rest[0]
                next_holder.send(Reply(id))

    def release_all(self, worker: Worker) -> None:
        for name in list(self._queues):
            self.release(worker, name)


def _owner_when_empty(room: HubRoom) -> tuple[str, bool]:
    """The group in which `ExpiringStore` counts an empty room. A full store evicts from its largest group.

    Rooms are grouped by pattern. Within a pattern, ended rooms form one group and rooms that were merely left
    form another, so that a flood of one kind does not push out the other.
    """
    return room.pattern, room.ended_until > 0


def _size_of_value(key: str, value: str) -> int:
    return len(key.encode()) + len(value.encode()) + bounds.VALUE_OVERHEAD
