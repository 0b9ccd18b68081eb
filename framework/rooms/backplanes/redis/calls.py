"""The connection on which a worker runs the script's operations: in order, and many at a time."""

import asyncio
import logging
import time
from collections import deque
from typing import Any

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import OutOfMemoryError

from framework.rooms.backplane import BackplaneUnavailable
from framework.rooms.backplanes.bounds import SIGNAL_BACKLOG
from framework.rooms.backplanes.redis import script

logger = logging.getLogger("framework.rooms")

_WINDOW, _WINDOW_SIZE = 2048, 1024**2  # the most that is sent and unanswered, and so ahead of a heartbeat
_COMMAND_SIZE = 100  # about, without its data
_COMPLAINT_INTERVAL = 60.0

Reply = asyncio.Future[Any] | None


class Calls:
    def __init__(self, connection: AbstractConnection) -> None:
        self.silence = 0.0  # counted up by the session, and reset by each reply
        self._connection = connection
        self._queue: deque[tuple[tuple[Any, ...], int, Reply]] = deque()  # commands with their sizes
        self._queue_size = 0
        self._unanswered: deque[tuple[int, Reply]] = deque()
        self._unanswered_size = 0
        self._may_write = asyncio.Event()
        self._closed = False
        self._quiet_until = 0.0

    async def open(self, database: int) -> None:
        self._sha = await self._ask("SCRIPT", "LOAD", script.source(database, when_full=True))
        self._publish_sha = await self._ask("SCRIPT", "LOAD", script.source(database, when_full=False))

    async def close(self) -> None:
        self._closed = True
        for _, reply in self._unanswered:
            _fail(reply)
        for _, _, reply in self._queue:
            _fail(reply)
        await abort(self._connection)

    def send(self, *operation: Any) -> None:
        """Run an operation without waiting for it."""
        self._enqueue(("EVALSHA", self._sha, 0, *operation), 0, None)

    def call(self, *operation: Any, urgent: bool = False) -> asyncio.Future[Any]:
        return self._request(("EVALSHA", self._sha, 0, *operation), 0, urgent)

    def publish(self, *arguments: Any) -> asyncio.Future[Any]:
        return self._request(("EVALSHA", self._publish_sha, 0, "publish", *arguments), len(arguments[-1]))

    def flush(self) -> asyncio.Future[Any]:
        """Completes when Redis has done all that was asked of it before."""
        return self._request(("PING",), 0)

    def signal(self, channel: str, payload: bytes) -> None:
        if self._queue_size < SIGNAL_BACKLOG:
            self._enqueue(("PUBLISH", channel, payload), len(payload), None)

    async def write(self) -> None:
        while await self._may_write.wait():
            self._may_write.clear()
            commands: list[tuple[Any, ...]] = []
            while self._queue and len(self._unanswered) < _WINDOW and self._unanswered_size < _WINDOW_SIZE:
                command, size, reply = self._queue.popleft()
                commands.append(command)
                self._queue_size -= size
                self._unanswered.append((size, reply))
                self._unanswered_size += size
            if commands:
                await send(self._connection, commands)

    async def read(self) -> None:
        while True:
            try:
                result = await self._connection.read_response(disconnect_on_error=False)  # see `abort`
            except OutOfMemoryError:
                _fail(self._answered())
                self._complain()
            else:
                if (reply := self._answered()) and not reply.done():
                    reply.set_result(result)

    def _request(self, command: tuple[Any, ...], size: int, urgent: bool = False) -> asyncio.Future[Any]:
        if self._closed:
            raise BackplaneUnavailable
        reply = asyncio.get_running_loop().create_future()
        self._enqueue(command, size, reply, urgent)
        return reply

    def _enqueue(self, command: tuple[Any, ...], size: int, reply: Reply, urgent: bool = False) -> None:
        (self._queue.appendleft if urgent else self._queue.append)((command, size + _COMMAND_SIZE, reply))
        self._queue_size += size + _COMMAND_SIZE
        self._may_write.set()

    async def _ask(self, *command: Any) -> Any:
        await self._connection.send_command(*command)
        return await self._connection.read_response()

    def _answered(self) -> Reply:
        size, reply = self._unanswered.popleft()
        self._unanswered_size -= size
        self.silence = 0.0
        if self._queue:
            self._may_write.set()
        return reply

    def _complain(self) -> None:
        if (now := time.monotonic()) > self._quiet_until:
            self._quiet_until = now + _COMPLAINT_INTERVAL
            logger.error("Redis is full and refuses messages. Raise its maxmemory, or keep less history.")


async def send(connection: AbstractConnection, commands: list[tuple[Any, ...]]) -> None:
    if not connection.is_connected:  # sending would quietly reconnect
        raise ConnectionError("The connection has closed")
    await connection.send_packed_command(connection.pack_commands(commands))


async def abort(connection: AbstractConnection) -> None:
    """redis-py's own close, which a cancelled read would also make, holds a TLS socket until Redis agrees."""
    if writer := connection._writer:  # noqa: SLF001
        writer.transport.abort()
    await connection.disconnect(nowait=True)


def _fail(reply: Reply) -> None:
    if reply and not reply.done():
        reply.set_exception(BackplaneUnavailable())
