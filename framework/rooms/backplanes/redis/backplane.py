"""The backplane that joins hosts: Redis or Valkey orders messages and holds history, presence and leases."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from redis.exceptions import RedisError

from framework.rooms.backplane import BackplaneUnavailable, Cursor, Page, Receiver, RoomOptions, Signal
from framework.rooms.backplanes.redis.address import describe, parse_address
from framework.rooms.backplanes.redis.interests import Interests
from framework.rooms.backplanes.redis.retention import Retention
from framework.rooms.backplanes.redis.script import LEASE_LIFE, encode_signal, milliseconds, published_cursor
from framework.rooms.backplanes.redis.session import HEARTBEAT, RedisSession, open_session

logger = logging.getLogger("framework.rooms")

_FAILURES = (RedisError, OSError)
_RECONNECT_DELAY = 0.1, 0.4


class RedisBackplane:
    """Keeps a session open. `connect` raises `ConnectionError` if the first fails, unless it is `serving`.

    A worker that is replaced while Redis is down must still serve everything else.
    """

    _retention: Retention  # from `connect` on

    def __init__(self, url: str, history_size: int, serving: bool = False) -> None:
        self._address = parse_address(url)
        self._history_size = history_size
        self._serving = serving
        self._leaving = self._closed = False
        self._interests = Interests(lambda push: self._receiver.receive(push))
        self._leases: set[asyncio.Timeout] = set()
        # Who this worker last was, in which lineage (see lua/lineage.lua), and when it last published there.
        self._worker, self._lineage, self._published = "", b"", 0.0

    @property
    def available(self) -> bool:
        return self._interests.session is not None

    @asynccontextmanager
    async def connect(self, receiver: Receiver) -> AsyncIterator[None]:
        self._receiver = receiver
        self._retention = Retention(self._history_size, receiver.rules.patterns, self._serving)
        first_attempt: asyncio.Future[Exception | None] = asyncio.Future()
        task = asyncio.create_task(self._stay_connected(first_attempt))
        try:
            if (error := await first_attempt) and not self._serving:
                raise ConnectionError(f"Cannot use Redis as the backplane: {describe(error)}")
            yield
        finally:
            self._leaving = True
            try:
                with suppress(BackplaneUnavailable):
                    while not await self._session.calls.call("goodbye", self._worker):
                        pass
            finally:
                self._closed = True
                while not task.done():  # a cancellation is swallowed if something fails in the same turn
                    task.cancel()
                    await asyncio.wait([task], timeout=HEARTBEAT)

    def subscribe(self, room: str, options: RoomOptions, token: int) -> None:
        self._interests.subscribe(room, options.history > 0, token)

    def unsubscribe(self, room: str, resumable: bool = True) -> None:
        self._interests.unsubscribe(room)

    def enter(self, room: str, member: str, meta: str, grace: float) -> None:
        self._interests.enter(room, member, meta, grace)

    def exit(self, room: str, member: str, grace: float) -> None:
        self._interests.exit(room, member, grace)

    def signal(self, room: str, kind: str, data: bytes) -> None:
        if session := self._interests.session:
            payload = encode_signal(Signal(room, kind, data), session.worker)
            session.calls.signal(session.pushes.channel(room), payload)

    async def publish(
        self,
        room: str,
        options: RoomOptions,
        kind: str,
        data: bytes,
        key: bytes,
        exclude: str,
        once: bytes = b"",
        retry_age: float | None = None,
    ) -> Cursor:
        limits = self._retention.limits(room, options)
        reply = await self._session.calls.publish(room, *limits, key, exclude, kind, data)
        self._published = time.monotonic()
        return published_cursor(reply)

    async def history(self, room: str, after: Cursor, count: int) -> Page:
        epoch, number, *messages = await self._session.calls.call(
            "history", room, after.epoch, after.number, count
        )
        return Page(Cursor(epoch.decode(), number), [(kind.decode(), data) for kind, data in messages])

    async def members(self, room: str) -> list[tuple[str, str]]:
        members = await self._session.calls.call("members", room)
        return [(member.decode(), meta.decode()) for member, meta in members]

    async def sync(self) -> None:
        await self._session.flush()

    async def remove(self, room: str, member: str) -> None:
        await self._session.calls.call("remove", room, member)
        await self.sync()

    async def end(self, room: str, options: RoomOptions) -> None:
        await self._session.calls.call("finish", room, self._retention.end_life(room, options))

    @asynccontextmanager
    async def lease(self, name: str) -> AsyncIterator[None]:
        session = None
        try:
            while not ((session := self._interests.session) and await self._acquire(session, name)):
                await asyncio.sleep(HEARTBEAT)
            async with asyncio.timeout(LEASE_LIFE - HEARTBEAT) as lease:  # each heartbeat extends it
                self._leases.add(lease)
                try:
                    yield
                finally:
                    self._leases.discard(lease)
        finally:
            if session:
                session.calls.send("release", session.worker, name)

    @property
    def _session(self) -> RedisSession:
        if session := self._interests.session:
            return session
        raise BackplaneUnavailable

    async def _acquire(self, session: RedisSession, name: str) -> bool:
        try:
            return await session.calls.call("acquire", session.worker, name) and session is self._session
        except BackplaneUnavailable:
            return False

    async def _stay_connected(self, first_attempt: asyncio.Future[Exception | None]) -> None:
        while not self._closed:
            was_connected = False
            try:
                async with open_session(self._address, self._receiver.receive) as session:
                    try:
                        era = await self._say_hello(session)
                        was_connected = True
                        if first_attempt.done():
                            logger.info("Redis is back.")
                        else:
                            first_attempt.set_result(None)
                        await self._beat(session, era)
                    finally:
                        self._lose_session()
            except Exception as error:
                if was_connected or (self._serving and not first_attempt.done()):
                    unexpected = not isinstance(error, _FAILURES)
                    logger.error("Lost Redis; trying again. %s", describe(error), exc_info=unexpected)
                if not first_attempt.done():
                    first_attempt.set_result(error)
            await asyncio.sleep(random.uniform(*_RECONNECT_DELAY))

    async def _say_hello(self, session: RedisSession) -> bytes:
        """Returns the era."""
        idle = milliseconds(time.monotonic() - self._published) if self._published else ""
        hello = "hello", session.worker, self._retention.policy, self._worker, self._lineage, idle
        self._lineage, era, policies = await session.calls.call(*hello, urgent=True)
        self._worker = session.worker
        self._retention.learn(policies)
        self._interests.resync(session)
        return bytes(era)

    async def _beat(self, session: RedisSession, era: bytes) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT)
            if self._leaving:
                continue
            sent = asyncio.get_running_loop().time()
            standing = await session.calls.call(
                "heartbeat", session.worker, self._retention.policy, urgent=True
            )
            if not standing:  # our loop was blocked for so long that the others took us for dead
                self._extend_leases(until=0)
                era = await self._say_hello(session)
                continue
            lineage, current_era, policies = standing
            if lineage != self._lineage:
                raise ConnectionError("It has been given other data.")
            self._extend_leases(until=sent + LEASE_LIFE)
            self._retention.learn(policies)
            self._interests.retry_refused()
            if current_era != era:  # even a quiet room's listeners must hear of the gap
                era = current_era
                self._interests.resync(session)

    def _extend_leases(self, until: float) -> None:
        for lease in self._leases:
            if not lease.expired():
                lease.reschedule(until)

    def _lose_session(self) -> None:
        if self.available:
            self._interests.detach()
            self._extend_leases(until=0)
            self._receiver.interrupted()
