"""What a loop wants of Redis: its subscriptions and its members. Each new session is asked for all of it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from typing import NamedTuple, TypeVar

from framework.rooms.backplane import Push, Refusal, Removal
from framework.rooms.backplanes.redis.script import milliseconds
from framework.rooms.backplanes.redis.session import RedisSession

_STEP = 100  # requests of a resync at a time, and so the most that a publish waits behind

Item = TypeVar("Item")


class _Subscription(NamedTuple):
    has_history: bool
    token: int


class _Entered(NamedTuple):
    meta: str
    grace: int
    since: float


class Interests:
    def __init__(self, receive: Callable[[Push], None]) -> None:
        self.session: RedisSession | None = None
        self._receive = receive
        self._subscriptions: dict[str, _Subscription] = {}
        self._entered: dict[tuple[str, str], _Entered] = {}
        self._refused: set[str] = set()
        self._deaf_since: float | None = None  # while there may be removals that we have not heard of
        self._resync: asyncio.Task[None] | None = None
        self._formers: list[str] = []  # who this worker was in earlier sessions, until they are cleared away

    def subscribe(self, room: str, has_history: bool, token: int) -> None:
        self._subscriptions[room] = _Subscription(has_history, token)
        self._listen(room, snapshot=True)

    def unsubscribe(self, room: str) -> None:
        has_history = int(self._subscriptions.pop(room).has_history)
        self._refused.discard(room)
        if session := self.session:
            session.pushes.change(
                room, False, lambda *_: session.calls.send("unsubscribed", room, has_history)
            )

    def enter(self, room: str, member: str, meta: str, grace: float) -> None:
        since = before.since if (before := self._entered.get((room, member))) else time.monotonic()
        self._entered[room, member] = _Entered(meta, milliseconds(grace), since)
        self._send_entered(room, member)

    def exit(self, room: str, member: str, grace: float) -> None:
        del self._entered[room, member]
        if session := self.session:
            session.calls.send("exit", session.worker, room, member, milliseconds(grace))

    def retry_refused(self) -> None:
        for _ in range(min(len(self._refused), _STEP)):
            self._listen(self._refused.pop(), snapshot=True)

    def resync(self, session: RedisSession) -> None:
        """Ask for everything again, in the background."""
        self.session = session
        if self._resync:
            self._resync.cancel()
        self._resync = session.start(self._ask_again(session))

    def detach(self) -> None:
        if session := self.session:
            self._deaf_since = self._deaf_since or session.pushes.heard_until
            self._formers = [*self._formers[-_STEP:], session.worker]
            self._refused.clear()
            self.session = None

    async def _ask_again(self, session: RedisSession) -> None:
        subscriptions = dict(self._subscriptions)  # any that are made from now on see to themselves

        def unchanged(room: str) -> bool:
            return self._subscriptions.get(room) is subscriptions[room]

        await self._apply_removals(session)  # before their sockets can be sent anything more
        async for room in _in_steps(subscriptions, session):
            if unchanged(room):
                self._listen(room, snapshot=False)
        await self._apply_removals(session)  # those made while we subscribed
        self._deaf_since = None
        async for pair in _in_steps(list(self._entered), session):
            if pair in self._entered:
                self._send_entered(*pair)
        while self._formers:  # only now, so that nobody who is still here is seen to leave
            if await session.calls.call("goodbye", self._formers[-1]):
                self._formers.pop()
        async for room in _in_steps(subscriptions, session):
            if unchanged(room) and room not in self._refused:
                session.calls.send("snapshot", session.worker, room, subscriptions[room].token)

    async def _apply_removals(self, session: RedisSession) -> None:
        if self._deaf_since and self._entered:
            away = time.monotonic() - self._deaf_since + 1  # a margin for the way there
            for room, member, age in await session.calls.call("removals", milliseconds(away)):
                pair = room.decode(), member.decode()
                if pair in self._entered and self._entered[pair].since < time.monotonic() - age / 1000:
                    self._receive(Removal(*pair))

    def _send_entered(self, room: str, member: str) -> None:
        if session := self.session:
            meta, grace, _ = self._entered[room, member]
            session.calls.send("enter", session.worker, room, member, meta, grace)

    def _listen(self, room: str, snapshot: bool) -> None:
        if session := self.session:
            session.pushes.change(room, True, partial(self._listening, session, snapshot))

    def _listening(self, session: RedisSession, snapshot: bool, room: str, granted: bool) -> None:
        if room not in self._subscriptions:
            return
        if not granted:
            self._refused.add(room)
            self._receive(Refusal(room))
        elif snapshot:
            session.calls.send("snapshot", session.worker, room, self._subscriptions[room].token)


async def _in_steps(items: Iterable[Item], session: RedisSession) -> AsyncIterator[Item]:
    """After each step, and at the end, wait until Redis has done what was asked for those items."""
    for count, item in enumerate(items, 1):
        yield item
        if not count % _STEP:
            await session.flush()
    await session.flush()
