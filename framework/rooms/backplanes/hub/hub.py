"""The hub, on the boss loop. It orders every room's messages, and holds history, presence, rates and leases.

It lives as long as the boss, so all of that outlasts a worker's crash and a reload.

Each message from a worker stands for a method of `framework.rooms.backplane.Backplane`, which explains its
arguments. What the hub sends unasked to the workers that subscribe to a room is called a *push*.
"""

import itertools
import math
import socket
from asyncio import TimerHandle
from functools import partial

from framework.loop import EventLoop
from framework.rooms import backplane as pushes
from framework.rooms.backplane import BINARY, NOWHERE, PAGE_SIZE, Cursor, Ephemeral, Page
from framework.rooms.backplanes import bounds
from framework.rooms.backplanes.hub.history import History
from framework.rooms.backplanes.hub.jobs import HubJobs
from framework.rooms.backplanes.hub.messages import Acquire, Call, Publish, Reply, ToHub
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
        # Each singleton has a lease. Workers queue for it with their requests' ids, and the first holds it.
        self._leases: dict[str, list[tuple[Worker, int]]] = {}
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
        worker.send(pushes.Snapshot(name, token, room.cursor, room.roster(), ended, room.refreshes))

    def _receive(self, worker: Worker, message: ToHub) -> None:
        match message:
            case Publish():
                self._publish(worker, message)
            case Call(id, operation, arguments):
                result = getattr(self, operation)(worker, *arguments)
                if id:  # a page of history may be large, and this size has the link write it at once
                    worker.send(Reply(id, result=result), PAGE_SIZE if isinstance(result, Page) else 0)
            case Ephemeral(name) if name in self.rooms:
                for subscriber in self.rooms[name].subscribers:
                    subscriber.send_ephemeral(message)
            case Acquire(id, lease):
                self._leases.setdefault(lease, []).append((worker, id))
                if len(self._leases[lease]) == 1:
                    worker.send(Reply(id))

    # The operations that a `Call` names. `Backplane` explains them.

    def subscribe(self, worker: Worker, name: str, token: int, has_history: bool, pattern: str) -> None:
        room = self._open(name)
        room.subscribers.add(worker)
        room.has_history, worker.subscriptions[name] = has_history, token
        if not room.length:
            room.pattern = pattern
        self._reserve_space_to_leave()
        self.send_snapshot(worker, name)

    def unsubscribe(self, worker: Worker, name: str, resumable: bool) -> None:
        room = self.rooms[name]
        del worker.subscriptions[name]
        room.subscribers.remove(worker)
        if resumable and room.has_history:
            room.kept_until = self.loop.now + bounds.EMPTY_ROOM_LIFE
        self._clean_up(room)

    def enter(self, worker: Worker, name: str, member: str, meta: str, grace: float) -> None:
        self._members.enter(worker, self._open(name), member, meta, grace)
        self._reserve_space_to_leave()

    def exit(self, worker: Worker, name: str, member: str, grace: float) -> None:
        if (name, member) in worker.entered:  # unless it has been removed
            self._members.exit(worker, self.rooms[name], member, grace)

    def read_page(self, _: Worker, name: str, epoch: str, number: int, count: int) -> Page:
        self.history.expire(room := self._open(name), self.loop.now)
        page = room.page(Cursor(epoch, number), count)
        self._clean_up(room)
        return page

    def cursor_at(self, _: Worker, name: str, moment: float) -> Cursor:
        return self.rooms[name].cursor_at(moment) if name in self.rooms else NOWHERE

    def members(self, _: Worker, name: str) -> list[tuple[str, str]]:
        return self.rooms[name].roster() if name in self.rooms else []

    def sync(self, worker: Worker) -> None:
        worker.push_held_metas()

    def remove(self, _: Worker, name: str, member: str, once: bytes) -> None:
        if not self._operations.add(once):
            return
        for worker in self._workers:
            # `worker.push` may drop what a hung worker is sent, and make up for it later with a snapshot. A
            # snapshot does not say who was removed, so this uses `send`, which drops nothing.
            worker.send(pushes.Removal(name, member))
        if room := self.rooms.get(name):
            self._values.pop(room, member)
            self._members.remove(room, member)

    def refresh(self, _: Worker, name: str, once: bytes) -> None:
        if self._operations.add(once) and (room := self.rooms.get(name)):
            room.refreshes += 1
            room.push(pushes.Refresh(name, room.refreshes))

    def end(self, _: Worker, name: str, ttl: float, once: bytes) -> None:
        room = self._open(name)
        if self._operations.add(once) and room.ended_until <= self.loop.now:
            room.ended_until = self.loop.now + ttl
            room.push(pushes.Ended(name))
        self._clean_up(room)

    def remember(self, _: Worker, name: str, key: str, value: str, replace: bool) -> str:
        if not (room := self.rooms.get(name)):
            return ""
        stored = self._values.pop(room, key)
        if stored and not replace:
            value = stored
        if value:
            self._values.put(room, key, value)  # even an unchanged value is now the most recently used
        return value

    def count_call(self, _: Worker, counter: bytes, calls: int, seconds: float) -> float | None:
        self._sweep_later()
        return self._rates.count(counter, self.loop.now, calls, seconds)

    def jobs(self, _: Worker, operation: str, *arguments: bytes | int) -> object:
        return getattr(self._jobs, operation)(*arguments)

    def release(self, worker: Worker, lease: str) -> None:
        queue = self._leases.pop(lease, [])
        if rest := [place for place in queue if place[0] is not worker]:
            self._leases[lease] = rest
            if rest[0] is not queue[0]:
                next_holder, id = rest[0]
                next_holder.send(Reply(id))

    # Publishing

    def _announce(self, name: str, data: bytes) -> None:
        """Publish a change of a job. It is not stored, since followers that miss it read the job instead."""
        if room := self.rooms.get(name):
            start, message = room.cursor, (BINARY, data, "")
            self.history.append(room, 0, 0.0, message)
            for worker in room.subscribers:
                worker.push_message(name, start, message)

    def _publish(self, publisher: Worker, request: Publish) -> None:
        room, now = self._open(request.room), self.loop.time()
        if reply := self._reply_without_publishing(room, request, now):
            publisher.send(reply)
            self._clean_up(room)
            return
        # In a reload, an old worker's options no longer count, unless the new worker has failed and gone.
        setter = room.options_from
        if not setter or publisher.serial >= setter.serial or setter not in self._workers:
            room.keep, room.ttl, room.options_from = request.history, request.ttl, publisher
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
        for log in emptied:  # cleaning up one room may push out all that is left of another
            if log is not room and (other := self.rooms.get(log.name)):
                self._clean_up(other)

    def _reply_without_publishing(self, room: HubRoom, request: Publish, now: float) -> Reply | None:
        if request.once and not self._operations.add(request.once):
            return Reply(request.id)
        if request.key:
            if first := self._keys.get(room.bucket, request.key, now):
                return Reply(request.id, first)
            age = request.retry_age
            if age is not None and self._keys.may_have_forgotten(room.bucket, age, now):
                return Reply(request.id, error="unknown")
        return Reply(request.id, error="ended") if room.ended_until > now else None

    # When rooms, keys and rates are forgotten

    def _lost(self, worker: Worker) -> None:
        """The worker has exited or crashed."""
        self._workers.remove(worker)
        for name in list(worker.subscriptions):
            self.unsubscribe(worker, name, resumable=True)
        for (name, member), grace in list(worker.entered.items()):
            self.exit(worker, name, member, grace)
        for lease in list(self._leases):
            self.release(worker, lease)

    def _open(self, name: str) -> HubRoom:
        """Find or make a room. The caller must then put something in it, or call `_clean_up`."""
        if not (room := self.rooms.get(name)):
            room = self.rooms[name] = HubRoom(name)
            room.dropped_at = self._dropped_at  # it may be one that was forgotten along with its messages
        elif not (room.subscribers or room.length):
            self._expiring.discard(_eviction_group(room), room)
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
            self._expiring.keep(_eviction_group(room), room, room.overhead, seconds, forget)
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

    def _reserve_space_to_leave(self) -> None:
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


def _eviction_group(room: HubRoom) -> tuple[str, bool]:
    """The group in which `ExpiringStore` counts an empty room. A full store evicts from its largest group.

    Rooms are grouped by pattern. Within a pattern, ended rooms form one group and rooms that were merely left
    form another, so that a flood of one kind does not push out the other.
    """
    return room.pattern, room.ended_until > 0


def _size_of_value(key: str, value: str) -> int:
    return len(key.encode()) + len(value.encode()) + bounds.VALUE_OVERHEAD
