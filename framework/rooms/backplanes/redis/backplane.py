"""The backplane that joins hosts: Redis or Valkey orders messages and holds history, presence and leases."""

import asyncio
import logging
import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from redis.asyncio import ConnectionPool
from redis.exceptions import RedisError

from framework.rooms.backplane import BackplaneUnavailable, Cursor, Page, Receiver, RoomOptions
from framework.rooms.backplanes.redis.session import HEARTBEAT, RedisSession

logger = logging.getLogger("framework.rooms")

_FAILURES = (RedisError, OSError)
_RECONNECT_DELAY = 0.1, 0.4


class RedisBackplane:
    """Remembers what this loop wants of Redis, and asks for all of it again in each new session.

    `connect` raises `ConnectionError` if Redis cannot be reached at first, unless it is `patient`.
    """

    def __init__(self, url: str, history_size: int, patient: bool = False) -> None:
        url = url.replace("valkey", "redis", 1) if url.startswith("valkey") else url
        self._pool = ConnectionPool.from_url(url, protocol=2, socket_timeout=None)
        self._history_size = history_size
        self._patient = patient
        self._closing = False
        self._session: RedisSession | None = None
        self._former: str | None = None  # who this worker was in the last session
        self._subscriptions: dict[str, tuple[RoomOptions, int]] = {}
        self._entered: dict[tuple[str, str], float] = {}
        self._leases: set[asyncio.Timeout] = set()

    @property
    def available(self) -> bool:
        return self._session is not None

    @asynccontextmanager
    async def connect(self, receiver: Receiver) -> AsyncIterator[None]:
        first_attempt: asyncio.Future[Exception | None] = asyncio.Future()
        task = asyncio.create_task(self._stay_connected(receiver, first_attempt))
        try:
            if (error := await first_attempt) and not self._patient:
                raise ConnectionError(f"Cannot use Redis as the backplane: {_describe(error)}")
            yield
        finally:
            try:
                if self._session:
                    await self._session.say_goodbye()
            finally:
                self._closing = True
                task.cancel()
                await asyncio.wait([task])

    def subscribe(self, room: str, options: RoomOptions, token: int) -> None:
        self._subscriptions[room] = options, token
        if session := self._session:
            session.listen(room, True, lambda: session.send("snapshot", session.worker, room, token))

    def unsubscribe(self, room: str) -> None:
        options, _ = self._subscriptions.pop(room)
        if session := self._session:
            session.listen(room, False, lambda: session.send("unsubscribed", room, int(options.history > 0)))

    def enter(self, room: str, member: str, grace: float) -> None:
        self._entered[room, member] = grace
        if session := self._session:
            session.send("enter", session.worker, room, member, round(grace * 1000))

    def exit(self, room: str, member: str) -> None:
        del self._entered[room, member]
        if session := self._session:
            session.send("exit", session.worker, room, member)

    async def publish(self, room: str, options: RoomOptions, kind: str, data: bytes) -> Cursor:
        ttl = round(options.ttl * 1000)
        epoch, number = await self._call(
            "publish", room, options.history, ttl, self._history_size, kind, data
        )
        return Cursor(epoch.decode(), number)

    async def history(self, room: str, after: Cursor) -> Page:
        epoch, number, *messages = await self._call("history", room, *after)
        return Page(Cursor(epoch.decode(), number), [(kind.decode(), data) for kind, data in messages])

    async def members(self, room: str) -> list[str]:
        return [member.decode() for member in await self._call("members", room)]

    @asynccontextmanager
    async def lease(self, name: str) -> AsyncIterator[None]:
        session = None
        try:
            while not ((session := self._session) and await self._acquire(session, name)):
                await asyncio.sleep(HEARTBEAT)
            async with asyncio.timeout(None) as lease:
                self._leases.add(lease)
                try:
                    yield
                finally:
                    self._leases.discard(lease)
        finally:
            if session:
                session.send("release", session.worker, name)

    async def _acquire(self, session: RedisSession, name: str) -> bool:
        try:
            return await session.call("acquire", session.worker, name) and session is self._session
        except BackplaneUnavailable:
            return False

    async def _call(self, *operation: Any) -> Any:
        if not self._session:
            raise BackplaneUnavailable
        return await self._session.call(*operation)

    async def _stay_connected(
        self, receiver: Receiver, first_attempt: asyncio.Future[Exception | None]
    ) -> None:
        while not self._closing:  # a failure in the same turn would swallow a cancellation
            session = RedisSession(self._pool, receiver.receive)
            try:
                await session.open()
                self._begin(session)
                if first_attempt.done():
                    logger.info("Redis is back.")
                else:
                    first_attempt.set_result(None)
                await session.run()
            except Exception as error:
                if self._session or (self._patient and not first_attempt.done()):
                    unexpected = not isinstance(error, _FAILURES)
                    logger.error("Lost Redis; trying again. %s", _describe(error), exc_info=unexpected)
                if not first_attempt.done():
                    first_attempt.set_result(error)
            finally:
                self._end(receiver)
                await session.close()
            await asyncio.sleep(random.uniform(*_RECONNECT_DELAY))

    def _begin(self, session: RedisSession) -> None:
        self._session = session
        for (room, member), grace in self._entered.items():
            self.enter(room, member, grace)
        if self._former:  # only now, so that nobody who is still here is seen to leave
            session.send("goodbye", self._former)
        self._former = session.worker
        for room, (options, token) in self._subscriptions.items():
            self.subscribe(room, options, token)

    def _end(self, receiver: Receiver) -> None:
        self._session = None
        while self._leases:
            self._leases.pop().reschedule(0)
        receiver.interrupted()


def _describe(error: Exception) -> str:
    return str(error) or "It did not answer in time."
