"""A session is one unbroken period of being connected to Redis.

It has three connections: one for calls, one for pushes, and one that only waits to hear of a demotion.

Nothing here reconnects. After any failure we cannot know what Redis did or what we missed, so the whole
session ends and the backplane starts another from the beginning.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from redis.asyncio.connection import AbstractConnection
from redis.asyncio.sentinel import MasterNotFoundError, Sentinel

from framework.rooms.backplane import Push
from framework.rooms.backplanes.redis.address import TIMEOUT, Address, Master
from framework.rooms.backplanes.redis.calls import CommandConnection, abort, send
from framework.rooms.backplanes.redis.pushes import PushConnection
from framework.rooms.backplanes.redis.script import channel_prefix, lineage_arguments

HEARTBEAT = 0.25
_BLOCK_TIME = 10  # seconds; a proxy might close a connection that was silent for much longer


class RedisSession:
    def __init__(
        self,
        address: Address,
        master: Master | None,
        receive: Callable[[Push], None],
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.worker = secrets.token_hex(8)
        self.calls = CommandConnection(address.connection(master))
        self.pushes = PushConnection(
            address.connection(master), channel_prefix(address.database), self.worker, receive
        )
        self._tasks = tasks

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Start a task that is cancelled when the session ends. If the task fails, the session ends."""
        return self._tasks.create_task(work)

    async def flush(self) -> None:
        """Wait until Redis has done all that was asked of it, and its pushes have been received."""
        await self.calls.command("PING")
        await self.pushes.flush()

    async def read_lineage(self) -> tuple[bytes, bytes, int]:
        """What the script needs in order to detect a failover."""
        return lineage_arguments(await self.calls.command("INFO", urgent=True))

    async def watch(self) -> None:
        """Fail once Redis has been silent for too long.

        This counts its own ticks instead of time, so Redis is not blamed while a handler blocks our loop.
        """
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
            async with asyncio.TaskGroup() as tasks:
                session = RedisSession(address, master, receive, tasks)
                stack.push_async_callback(session.pushes.close)
                stack.push_async_callback(session.calls.close)
                session.start(session.watch())
                await session.calls.open(address.database)
                await session.pushes.open()
                for connection in (session.calls, session.pushes):
                    session.start(connection.read())
                    session.start(connection.write())
                stack.push_async_callback(abort, blocked := address.connection(master))
                await blocked.connect()  # type: ignore[no-untyped-call]
                session.start(_watch_for_demotion(blocked))
                if sentinel:
                    session.start(_watch_sentinel(sentinel, address.service, master))
                yield session
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None


async def _watch_for_demotion(connection: AbstractConnection) -> None:
    """Fail as soon as Redis becomes a replica. It then sends an error to blocked clients, and no others."""
    while True:
        await send(connection, [("BLPOP", "framework:1:never", _BLOCK_TIME)])
        await connection.read_response(disconnect_on_error=False)


async def _watch_sentinel(sentinel: Sentinel, service: str, master: Master | None) -> None:
    """Fail when Sentinel names another master. The former one would go on taking writes, and lose them."""
    while True:
        await asyncio.sleep(HEARTBEAT)
        with suppress(MasterNotFoundError):  # sentinels that are away are no reason to leave a working Redis
            if (current := await sentinel.discover_master(service)) != master:
                raise ConnectionError("Sentinel has made {}:{} the master.".format(*current))
