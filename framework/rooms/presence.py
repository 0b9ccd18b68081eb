"""Who is in a room, as one loop knows it, and how its subscribers are told."""

import asyncio
import bisect
import itertools
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable
from contextvars import Context

from framework.rooms.backplane import Backplane, Cursor
from framework.rooms.events import Announcements, EventType, RoomEvent
from framework.rooms.subscriber import Subscriber

# An announcement is the event that tells a subscriber of a join, a leave or a change of a member's meta.
_CROWD = 32  # with more subscribers than this on one loop, announcements go in batches with pauses between
_ROUND_SIZE = 24 * 1024  # the most bytes of announcements that a crowd is sent at once
_ENVELOPE_SIZE = 80  # roughly the bytes that an envelope adds to its data
# The pause after a round, in seconds. A write to one subscriber takes about 25 microseconds, so the pause is
# at least three times as long as the round's writes.
_MIN_PAUSE, _PAUSE_PER_SUBSCRIBER = 0.02, 0.000_075
_MAX_PENDING = 50_000

_serials = itertools.count()

# A change is the event's type, the member that it concerns and the event's data. The last two are JSON text.
Change = tuple[EventType, str, str]


class Roster:
    """A room's members on all workers, with their meta. A method that changes it returns the changes."""

    __slots__ = ("_metas", "_sorted", "_json", "_presence_json")

    def __init__(self) -> None:
        self._metas: dict[str, str] = {}
        self._sorted: list[str] = []
        self._json = self._presence_json = ""

    def __contains__(self, member: object) -> bool:
        return member in self._metas

    def members_json(self) -> str:
        """Encoded once, however many of a crowd ask for it between two changes."""
        self._json = self._json or f"[{','.join(self._sorted)}]"
        return self._json

    def presence_json(self) -> str:
        if not self._presence_json:
            pairs = [f"[{member},{self._metas[member] or 'null'}]" for member in self._sorted]
            self._presence_json = f"[{','.join(pairs)}]"
        return self._presence_json

    def set(self, member: str, meta: str) -> list[Change]:
        changes: list[Change] = []
        if member not in self._metas:
            bisect.insort(self._sorted, member)
            self._json = ""
            changes.append(("join", member, member))
        if meta != self._metas.get(member, ""):
            changes.append(("update", member, f'{{"member":{member},"meta":{meta or "null"}}}'))
        self._metas[member] = meta
        if changes:
            self._presence_json = ""
        return changes

    def discard(self, member: str) -> list[Change]:
        if self._metas.pop(member, None) is None:
            return []
        del self._sorted[bisect.bisect_left(self._sorted, member)]
        self._json = self._presence_json = ""
        return [("leave", member, member)]

    def replace(self, members: Iterable[tuple[str, str]]) -> list[Change]:
        metas = dict(sorted(members))  # in order, each is inserted at the end of the sorted list
        changes = [change for member in self._metas.keys() - metas.keys() for change in self.discard(member)]
        return changes + [change for member, meta in metas.items() for change in self.set(member, meta)]


class LocalPresence:
    """This loop's subscribers for each member, such as a user's tabs.

    The backplane is told only of a member's first and last subscriber, and of changes to its meta.
    `grace` is the number of seconds for which a member stays present after its last subscriber has gone.
    """

    __slots__ = ("_room", "_backplane", "_grace", "_by_member", "_by_user")

    def __init__(self, room: str, backplane: Backplane, grace: float) -> None:
        self._room = room
        self._backplane = backplane
        self._grace = grace
        self._by_member: dict[str, dict[Subscriber, None]] = {}  # the one whose meta was set last comes last
        self._by_user: dict[str, list[Subscriber]] = {}  # only those whose user is not also their member

    def of(self, name: str) -> list[Subscriber]:
        """Those whose member or user is `name`."""
        return [*self._by_member.get(name, ()), *self._by_user.get(name, ())]

    def put(self, subscriber: Subscriber) -> None:
        """Count a subscriber, or note that its meta has changed."""
        member, user = subscriber.member, subscriber.user
        if user and user != member and subscriber not in self._by_user.setdefault(user, []):
            self._by_user[user].append(subscriber)
        if member is None:
            return
        tabs = self._by_member.setdefault(member, {})
        is_news = not tabs or subscriber.meta or subscriber in tabs
        tabs.pop(subscriber, None)
        tabs[subscriber] = None
        if is_news:
            self._backplane.enter(self._room, member, self._meta(member), self._grace)

    def discard(self, subscriber: Subscriber, grace: float) -> None:
        member, user = subscriber.member, subscriber.user
        if user and subscriber in self._by_user.get(user, ()):
            self._by_user[user].remove(subscriber)
            if not self._by_user[user]:
                del self._by_user[user]
        if member is None or subscriber not in self._by_member.get(member, ()):
            return
        tabs, before = self._by_member[member], subscriber.meta and self._meta(member)
        del tabs[subscriber]
        if not tabs:
            del self._by_member[member]
            self._backplane.exit(self._room, member, grace)
        elif before and (meta := self._meta(member)) != before:
            self._backplane.enter(self._room, member, meta, self._grace)

    def _meta(self, member: str) -> str:
        return next((tab.meta for tab in reversed(self._by_member[member]) if tab.meta), "")


class Announcer:
    """Tells subscribers of each change at once, unless they are a crowd, which it tells in rounds.

    A round costs one write to each subscriber however many changes it holds. It is bounded in size, and the
    pause after it grows with the crowd, so other rooms are always served too. Of the updates that wait for
    a round, only each member's latest is kept.
    """

    __slots__ = ("pending", "_room", "_cursors")

    def __init__(self, room: str, cursors: Callable[[], Collection[tuple[Subscriber, Cursor]]]) -> None:
        # These changes wait for the next round. It is `None` unless a round or the pause after one is under
        # way. An update's key is its member, so a later update replaces it. Other changes get serial numbers.
        self.pending: OrderedDict[str | int, Change] | None = None
        self._room = room
        self._cursors = cursors  # lists each subscriber with the cursor that it has reached in the room

    def add(self, changes: list[Change]) -> None:
        if not changes:
            return
        was_idle = self.pending is None
        if self.pending is None:
            self.pending = OrderedDict()
        elif len(self.pending) >= _MAX_PENDING:  # a gap tells clients to fetch the list afresh
            self.pending = OrderedDict({next(_serials): ("gap", "", "null")})
        for change in changes:
            type, member, _ = change
            if type == "leave":
                self.pending.pop(member, None)
            self.pending[member if type == "update" else next(_serials)] = change
        if was_idle:
            self._round()

    def send_some(self) -> int:
        """Send one round of the pending changes, and return the number of subscribers."""
        changes, size = [], 0
        while self.pending and size < _ROUND_SIZE:
            changes.append(change := self.pending.popitem(last=False)[1])
            size += len(change[2]) + len(self._room) + _ENVELOPE_SIZE
        cursors = self._cursors()
        # Each is told its own cursor: a later one would make it skip messages if it resumed from there.
        by_cursor: dict[Cursor, Announcements] = {}
        for subscriber, cursor in cursors:
            if cursor not in by_cursor:
                events = [
                    RoomEvent(type, self._room, cursor, payload=data.encode()) for type, _, data in changes
                ]
                by_cursor[cursor] = Announcements(events)
            subscriber.announce(by_cursor[cursor])
        return len(cursors)

    def _round(self) -> None:
        while self.pending:
            if (subscribers := self.send_some()) > _CROWD:
                pause = max(subscribers * _PAUSE_PER_SUBSCRIBER, _MIN_PAUSE)
                asyncio.get_running_loop().call_later(pause, self._round, context=Context())
                return
        self.pending = None
