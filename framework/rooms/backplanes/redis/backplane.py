"""The backplane that joins hosts: Redis or Valkey orders messages and holds history, presence and leases."""

import asyncio
import logging
import random
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import msgspec
from redis.exceptions import RedisError

from framework.rooms import backplane as pushes
from framework.rooms.backplane import BackplaneUnavailable, Cursor, Ephemeral, Message, Page, Push
from framework.rooms.backplanes.bounds import max_jobs_size, max_values_size
from framework.rooms.backplanes.redis import script
from framework.rooms.backplanes.redis.address import describe, parse_address
from framework.rooms.backplanes.redis.registrations import Registrations
from framework.rooms.backplanes.redis.retention import Retention
from framework.rooms.backplanes.redis.script import LEASE_LIFE, milliseconds
from framework.rooms.backplanes.redis.session import HEARTBEAT, RedisSession, open_session
from framework.rooms.options import RoomOptions, RoomRules

logger = logging.getLogger("framework.rooms")

_FAILURES = (RedisError, OSError)
_RECONNECT_DELAY = 0.1, 0.4


class RedisBackplane(Registrations):
    """Keeps a session with Redis open, and starts another when one fails. `Backplane` explains the methods.

    A *session* is one unbroken period of being connected. It begins with a *hello*, the operation of the Lua
    script that registers this worker in Redis.

    A *lineage* names a period in which Redis's data is known to be continuous, so a restart or a failover
    begins a new one. An *era* changes whenever messages may have been lost, as with each new lineage. In a
    new era, every reader of a room gets a `gap` event. lua/failover.lua detects both changes.

    `serving` is true in a server's worker, and false elsewhere, as for `app.connect_rooms`. If the first
    session fails, `connect` raises `ConnectionError` unless `serving` is true. A worker that is started while
    Redis is down must still serve everything that needs no rooms.
    """

    _retention: Retention  # `connect` sets it. It works out how much history a publish is to leave in a room.

    def __init__(self, url: str, history_size: int, serving: bool = False) -> None:
        super().__init__()
        self._address = parse_address(url)
        self._history_size = history_size
        self._serving = serving
        self._leaving = self._closed = False
        self._leases: set[asyncio.Timeout] = set()
        # Redis's clock less ours, in milliseconds, as recent replies gave it. Each is too low by the time
        # that its reply took to be read, so the highest is the best.
        self._clock_offsets: deque[float] = deque(maxlen=8)
        # These describe the latest session, for the hello of the next.
        self._worker = ""  # this worker's name in it
        self._lineage = self._era = b""  # see lua/failover.lua
        self._last_write = 0.0  # when it last published, removed or refreshed
        self._last_removal = 0  # Redis numbers each `room.remove`, and this is the last that the session saw

    @property
    def available(self) -> bool:
        return self.session is not None

    @asynccontextmanager
    async def connect(self, rules: RoomRules, receive: Callable[[Push], None]) -> AsyncIterator[None]:
        self._receive = receive
        self._retention = Retention(self._history_size, rules, self._serving)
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
                    # Each goodbye takes some of this worker's members out, and returns 1 when none is left.
                    while not await self._session.calls.call("goodbye", self._worker):
                        pass
            finally:
                self._closed = True
                # If the session fails in the same turn of the loop as the cancel, the task sees only that
                # failure, and goes on. So cancel it until it has ended.
                while not task.done():
                    task.cancel()
                    await asyncio.wait([task], timeout=HEARTBEAT)

    def send_ephemeral(self, message: Ephemeral) -> None:
        if session := self.session:
            session.calls.send_ephemeral(
                session.pushes.channel(message.room), msgspec.msgpack.encode(message)
            )

    async def publish(
        self, room: str, options: RoomOptions, message: Message, key: bytes, once: bytes, age: float | None
    ) -> Cursor:
        limits = self._retention.room_limits(room, options)
        arguments = script.publish_arguments(message, key, once, age)
        result = await self._session.calls.publish(self._retention.batch_limits(), room, *limits, *arguments)
        self._last_write = time.monotonic()
        return script.published_cursor(result)

    async def history(self, room: str, after: Cursor, count: int) -> Page:
        epoch, number, *messages = await self._session.calls.call(
            "history", room, after.epoch, after.number, count
        )
        return Page(Cursor(epoch.decode(), number), list(map(script.decode_message, messages)))

    async def members(self, room: str) -> list[tuple[str, str]]:
        members = await self._session.calls.call("members", room)
        return [(member.decode(), meta.decode()) for member, meta in members]

    async def sync(self) -> None:
        await self._session.flush()

    async def cursor_at(self, room: str, moment: float) -> Cursor:
        calls = self._session.calls
        epoch, number = await calls.call("cursor_at", room, int(moment * 1000 + max(self._clock_offsets)))
        return Cursor(epoch.decode(), number)

    async def remove(self, room: str, member: str, once: bytes = b"") -> None:
        await self._session.calls.call("remove", room, member, once)
        self._last_write = time.monotonic()
        await self.sync()

    async def refresh(self, room: str, once: bytes = b"") -> None:
        await self._session.calls.call("refresh", room, once)
        self._last_write = time.monotonic()

    async def end(self, room: str, options: RoomOptions, once: bytes = b"") -> None:
        await self._session.calls.call("finish", room, self._retention.end_life(room, options), once)

    async def remember(self, room: str, key: str, value: str, replace: bool) -> str:
        max_size = max_values_size(self._retention.history_size)
        stored: bytes = await self._session.calls.call("remember", room, key, value, int(replace), max_size)
        return stored.decode()

    def store(self, room: str, key: str, value: str) -> None:
        if session := self.session:
            session.calls.send("remember", room, key, value, 1, max_values_size(self._retention.history_size))

    async def count_call(self, counter: bytes, calls: int, seconds: float) -> float | None:
        wait: int = await self._session.calls.call("count_call", counter, calls, milliseconds(seconds))
        return None if wait < 0 else wait / 1000

    async def jobs(self, operation: str, *arguments: bytes | int) -> Any:
        max_size = max_jobs_size(self._retention.history_size)
        return await self._session.calls.call(f"job_{operation}", max_size, *arguments)

    @asynccontextmanager
    async def lease(self, name: str) -> AsyncIterator[None]:
        session = None
        try:
            while not ((session := self.session) and await self._acquire(session, name)):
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
        if session := self.session:
            return session
        raise BackplaneUnavailable

    async def _acquire(self, session: RedisSession, name: str) -> bool:
        try:
            return await session.calls.call("acquire", session.worker, name) and session is self._session
        except BackplaneUnavailable:
            return False

    async def _stay_connected(self, first_attempt: asyncio.Future[Exception | None]) -> None:
        cause = ""  # of the latest failure. While it stays the same, it is logged only once.
        while not self._closed:
            try:
                async with open_session(self._address, self._receive) as session:
                    try:
                        await self._say_hello(session)
                        cause = ""
                        if first_attempt.done():
                            logger.info("Redis is back.")
                        else:
                            first_attempt.set_result(None)
                        await self._send_heartbeats(session)
                    finally:
                        self._lose_session()
            except Exception as error:
                if describe(error) != cause and (self._serving or first_attempt.done()):
                    cause, unexpected = describe(error), not isinstance(error, _FAILURES)
                    logger.error("Lost Redis; trying again. %s", cause, exc_info=unexpected)
                if not first_attempt.done():
                    first_attempt.set_result(error)
            await asyncio.sleep(random.uniform(*_RECONNECT_DELAY))

    async def _say_hello(self, session: RedisSession) -> None:
        """Register as a worker, apply the removals that were missed, and subscribe again."""
        # Convert any rooms that are stored in an older format. Each call does a part of that work.
        while not script.is_upgraded(await session.calls.call("upgrade", urgent=True)):
            pass
        lineage = await session.read_lineage()
        idle = milliseconds(time.monotonic() - self._last_write) if self._last_write else ""
        heard = self._last_removal if self._worker not in ("", session.worker) else ""
        former = self._worker, self._lineage, idle, heard
        status, last_removal, missed = await session.calls.call(
            "hello", session.worker, self._retention.policy, *former, *lineage, urgent=True
        )
        # After lost writes, nobody can say which removals this worker has missed.
        is_lost = self._worker and (status[0], status[1]) != (self._lineage, self._era)
        self._worker, self._lineage = session.worker, status[0]
        self._clock_offsets.clear()
        self._era = self._read_status(status)
        # Removals arrive on the session's pub/sub connection, which may already have had a later one.
        session.pushes.last_removal = max(0 if is_lost else session.pushes.last_removal, last_removal)
        if is_lost or missed is None:  # it is None if there were more than Redis keeps a record of
            self._receive(pushes.RemovalsLost())
        for room, member in missed or ():
            self._receive(pushes.Removal(room.decode(), member.decode()))
        self._resync(session)

    async def _send_heartbeats(self, session: RedisSession) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT)
            lineage = await session.read_lineage()
            if self._leaving:
                continue
            sent = asyncio.get_running_loop().time()
            status = await session.calls.call(
                "heartbeat", session.worker, self._retention.policy, *lineage, urgent=True
            )
            if not status:  # our loop was blocked for so long that the others presumed this worker dead
                self._extend_leases(until=0)
                await self._say_hello(session)
                continue
            era = self._read_status(status)
            self._extend_leases(until=sent + LEASE_LIFE)
            self._retry_refused()
            if era != self._era:  # even a quiet room's listeners must hear of the gap
                self._era = era
                self._receive(pushes.RemovalsLost())
                self._resync(session)

    def _read_status(self, status: list[Any]) -> bytes:
        """Take in what Redis says in reply to a hello or a heartbeat. Returns the era."""
        lineage, era, redis_time, policies = status
        if lineage != self._lineage:
            raise ConnectionError("It has been given other data.")
        self._clock_offsets.append(redis_time - time.monotonic() * 1000)
        self._retention.learn(policies)  # a policy is one server's room options and --room-history-size
        return bytes(era)

    def _extend_leases(self, until: float) -> None:
        for lease in self._leases:
            if not lease.expired():
                lease.reschedule(until)

    def _lose_session(self) -> None:
        if session := self.session:
            self._last_removal = session.pushes.last_removal
            self._detach()
            self._extend_leases(until=0)
            self._receive(pushes.Interrupted())
