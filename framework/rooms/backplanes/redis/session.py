"""One unbroken spell of being connected to Redis: a connection for calls, and one for pushes.

Nothing here reconnects. After any failure we cannot know what Redis did or what we missed, so the whole
session ends and the backplane starts another from the beginning.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from redis.asyncio.sentinel import MasterNotFoundError, Sentinel

from framework.rooms.backplane import Push
from framework.rooms.backplanes.redis.address import TIMEOUT, Address, Master
from framework.rooms.backplanes.redis.calls import Calls
from framework.rooms.backplanes.redis.pushes import Pushes
from framework.rooms.backplanes.redis.script import channel_prefix

HEARTBEAT = 0.25


class RedisSession:
    def __init__(
        self,
        address: Address,
        master: Master | None,
        receive: Callable[[Push], None],
        jobs: asyncio.TaskGroup,
    ) -> None:
        self.worker = secrets.token_hex(8)
        self.calls = Calls(address.connection(master))
        self.pushes = Pushes(
            address.connection(master), channel_prefix(address.database), self.worker, receive
        )
        self._jobs = jobs

    def start(self, job: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """The job ends with the session, and the session with the job's failure."""
        return self._jobs.create_task(job)

    async def flush(self) -> None:
        """Wait until Redis has done all that was asked of it, and its pushes have been received."""
        await self.calls.flush()
        await self.pushes.flush()

    async def watch(self) -> None:
        """Ticks are counted instead of time, so Redis is not blamed while a handler blocks our own loop."""
        while max(self.calls.silence, self.pushes.silence) < TIMEOUT:
            await asyncio.sleep(HEARTBEAT)
            self.calls.silence += HEARTBEAT
            self.pushes.silence += HEARTBEAT
            self.pushes.ping()
        raise TimeoutError


@asynccontextmanager
async def open_session(address: Address, receive: Callable[[Push], None]) -> AsyncIterator[RedisSession]:
    """The block is cancelled when anything fails, and that failure is raised."""
    async with AsyncExitStack() as stack:
        sentinel = master = None
        if address.sentinels:
            sentinel = Sentinel(address.sentinels, sentinel_kwargs=address.sentinel_options)
            for client in sentinel.sentinels:
                stack.push_async_callback(client.aclose)
            master = await sentinel.discover_master(address.service)
        try:
            async with asyncio.TaskGroup() as jobs:
                session = RedisSession(address, master, receive, jobs)
                stack.push_async_callback(session.pushes.close)
                stack.push_async_callback(session.calls.close)
                session.start(session.watch())
                await session.calls.open(address.database)
                await session.pushes.open()
                for connection in (session.calls, session.pushes):
                    session.start(connection.read())
                    session.start(connection.write())
                if sentinel:
                    session.start(_follow(sentinel, address.service, master))
                yield session
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None


async def _follow(sentinel: Sentinel, service: str, master: Master | None) -> None:
    """A former master goes on taking writes for a while, so we do not wait for it to refuse them."""
    while True:
        await asyncio.sleep(HEARTBEAT)
        with suppress(MasterNotFoundError):  # sentinels that are away are no reason to leave a working Redis
            if (current := await sentinel.discover_master(service)) != master:
                raise ConnectionError("Sentinel has made {}:{} the master.".format(*current))
