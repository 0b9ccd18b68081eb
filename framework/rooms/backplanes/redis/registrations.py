"""The subscriptions and members that one loop has registered in Redis. Each new session renews them all."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from typing import NamedTuple, TypeVar

from framework.rooms.backplane import Push, SubscribeFailed
from framework.rooms.backplanes.redis.script import milliseconds
from framework.rooms.backplanes.redis.session import RedisSession
from framework.rooms.options import RoomOptions

_STEP = 100  # a resync sends this many requests at a time, so a publish waits behind no more
_MAX_FORMER_NAMES = 100

Item = TypeVar("Item")


class _Subscription(NamedTuple):
    has_history: bool
    token: int


class Registrations:
    """The part of `RedisBackplane` whose methods do not fail while Redis is away, but take effect later."""

    _receive: Callable[[Push], None]

    def __init__(self) -> None:
        self.session: RedisSession | None = None
        self._subscriptions: dict[str, _Subscription] = {}
        self._entered: dict[tuple[str, str], tuple[str, int]] = {}  # by room and member: meta, grace in ms
        self._refused: set[str] = set()  # rooms that a full Redis would not subscribe to
        self._resyncing: asyncio.Task[None] | None = None
        self._former_names: list[str] = []  # this worker's names in earlier sessions, until cleared away

    def subscribe(self, room: str, options: RoomOptions, token: int) -> None:
        self._subscriptions[room] = _Subscription(options.history > 0, token)
        self._listen(room, snapshot=True)

    def unsubscribe(self, room: str, resumable: bool = True) -> None:
        keep = int(self._subscriptions.pop(room).has_history and resumable)
        self._refused.discard(room)
        if session := self.session:
            session.pushes.change(room, False, lambda *_: session.calls.send("unsubscribed", room, keep))

    def enter(self, room: str, member: str, meta: str, grace: float) -> None:
        self._entered[room, member] = meta, milliseconds(grace)
        self._send_entered(room, member)

    def exit(self, room: str, member: str, grace: float) -> None:
        del self._entered[room, member]
        if session := self.session:
            session.calls.send("exit", session.worker, room, member, milliseconds(grace))

    def _retry_refused(self) -> None:
        """Ask again for some of the subscriptions that a full Redis has refused."""
        for _ in range(min(len(self._refused), _STEP)):
            self._listen(self._refused.pop(), snapshot=True)

    def _resync(self, session: RedisSession) -> None:
        """Register everything again, in the background."""
        self.session = session
        if self._resyncing:
            self._resyncing.cancel()
        self._resyncing = session.start(self._register_again(session))

    def _detach(self) -> None:
        """The session has ended. Its members stay in Redis until the next session has entered them again."""
        if session := self.session:
            # A name that is dropped here is cleared away all the same, once it is presumed dead.
            self._former_names = [*self._former_names[-_MAX_FORMER_NAMES:], session.worker]
            self._refused.clear()
            self.session = None

    async def _register_again(self, session: RedisSession) -> None:
        subscriptions = dict(self._subscriptions)  # `subscribe` itself sends any that are made later

        def unchanged(room: str) -> bool:
            return self._subscriptions.get(room) is subscriptions[room]

        async for room in _in_steps(subscriptions, session):
            if unchanged(room):
                self._listen(room, snapshot=False)
        async for pair in _in_steps(list(self._entered), session):
            if pair in self._entered:
                self._send_entered(*pair)
        while self._former_names:  # after the members are entered again, so that none is seen to leave
            if await session.calls.call("goodbye", self._former_names[-1]):
                self._former_names.pop()
        async for room in _in_steps(subscriptions, session):
            if unchanged(room) and room not in self._refused:
                self._ask_for_snapshot(session, room)

    def _send_entered(self, room: str, member: str) -> None:
        if session := self.session:
            meta, grace = self._entered[room, member]
            session.calls.send("enter", session.worker, room, member, meta, grace)

    def _listen(self, room: str, snapshot: bool) -> None:
        if session := self.session:
            session.pushes.change(room, True, partial(self._listening, session, snapshot))

    def _listening(self, session: RedisSession, snapshot: bool, room: str, granted: bool) -> None:
        if room not in self._subscriptions:
            return
        if not granted:
            self._refused.add(room)
            self._receive(SubscribeFailed(room))
        elif snapshot:
            self._ask_for_snapshot(session, room)

    def _ask_for_snapshot(self, session: RedisSession, room: str) -> None:
        has_history, token = self._subscriptions[room]
        session.calls.send("snapshot", session.worker, room, token, int(has_history))


async def _in_steps(items: Iterable[Item], session: RedisSession) -> AsyncIterator[Item]:
    """After each step, and at the end, wait until Redis has done what was asked for those items."""
    for count, item in enumerate(items, 1):
        yield item
        if not count % _STEP:
            await session.flush()
    await session.flush()
