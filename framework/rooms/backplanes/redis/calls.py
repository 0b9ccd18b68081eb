"""The connection on which a worker runs the script's operations: in order, and many at a time."""

import asyncio
import logging
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import OutOfMemoryError

from framework.rooms.backplane import BackplaneUnavailable
from framework.rooms.backplanes.bounds import EPHEMERAL_BACKLOG, data_size
from framework.rooms.backplanes.redis import script

logger = logging.getLogger("framework.rooms")

_WINDOW_SIZE = 1024**2  # the most that is sent and unanswered, and so the most that a heartbeat waits behind
_BATCH_SIZE = 64 * 1024  # a batch of publishes takes no more once it is this large
_OPERATION_SIZE = 512  # what each operation counts for in both of those, besides its data
_COMPLAINT_INTERVAL = 60.0


@dataclass(slots=True)
class _Command:
    arguments: list[Any]
    size: int = 0
    is_batch: bool = False  # a batch has a reply for each of its publishes, and any other command at most one
    replies: list[asyncio.Future[Any]] = field(default_factory=list)

    def expect_reply(self) -> asyncio.Future[Any]:
        self.replies.append(reply := asyncio.get_running_loop().create_future())
        return reply

    def succeed(self, result: Any) -> None:
        for reply, its_result in zip(self.replies, result if self.is_batch else [result], strict=False):
            if not reply.done():
                reply.set_result(its_result)

    def fail(self) -> None:
        for reply in self.replies:
            if not reply.done():
                reply.set_exception(BackplaneUnavailable())


class CommandConnection:
    def __init__(self, connection: AbstractConnection) -> None:
        self.silence = 0.0  # in seconds; the session counts it up, and each reply resets it
        self._connection = connection
        self._queue: deque[_Command] = deque()
        self._queue_size = 0
        self._unanswered: deque[_Command] = deque()
        self._unanswered_size = 0
        self._may_write = asyncio.Event()
        self._closed = False
        self._quiet_until = 0.0

    async def open(self, database: int) -> None:
        script.check_server(await self._ask("INFO"))
        # The Lua script is loaded in two versions. A Redis that is out of memory refuses the one for
        # publishing. It still runs the other, which has to work then, because it is how messages expire.
        self._sha = await self._ask("SCRIPT", "LOAD", script.source(database, for_publishing=False))
        self._publish_sha = await self._ask("SCRIPT", "LOAD", script.source(database, for_publishing=True))

    async def close(self) -> None:
        self._closed = True
        for command in (*self._unanswered, *self._queue):
            command.fail()
        await abort(self._connection)

    def send(self, *operation: Any) -> None:
        """Run an operation without waiting for it."""
        self._enqueue(["EVALSHA", self._sha, 0, *operation])

    def call(self, *operation: Any, urgent: bool = False) -> asyncio.Future[Any]:
        """Run an operation. An `urgent` one goes ahead of all that are not yet sent."""
        return self.command("EVALSHA", self._sha, 0, *operation, urgent=urgent)

    def command(self, *arguments: Any, urgent: bool = False) -> asyncio.Future[Any]:
        """Run one of Redis's own commands."""
        if self._closed:
            raise BackplaneUnavailable
        return self._enqueue(list(arguments), urgent).expect_reply()

    def publish(self, limits: tuple[int, ...], *message: Any) -> asyncio.Future[Any]:
        """Publishes that wait next to each other go as one batch. The last item of `message` is its data."""
        if self._closed:
            raise BackplaneUnavailable
        if not (self._queue and (batch := self._queue[-1]).is_batch and batch.size < _BATCH_SIZE):
            batch = _Command(["EVALSHA", self._publish_sha, 0, "publish", *limits], is_batch=True)
            self._queue.append(batch)
        batch.arguments += message
        self._grow(batch, len(message[-1]))
        return batch.expect_reply()

    def send_ephemeral(self, channel: str, payload: bytes) -> None:
        if self._queue_size < EPHEMERAL_BACKLOG:
            self._enqueue(["PUBLISH", channel, payload])

    async def write(self) -> None:
        while await self._may_write.wait():
            self._may_write.clear()
            commands = []
            while self._queue and self._unanswered_size < _WINDOW_SIZE and not self._is_gathering():
                self._unanswered.append(command := self._queue.popleft())
                self._queue_size -= command.size
                self._unanswered_size += command.size
                commands.append(command.arguments)
            if commands:
                await send(self._connection, commands)

    async def read(self) -> None:
        while True:
            try:
                result = await self._connection.read_response(disconnect_on_error=False)  # see `abort`
            except OutOfMemoryError:
                self._answered().fail()
                self._complain()
            else:
                self._answered().succeed(result)

    def _is_gathering(self) -> bool:
        """While Redis works on one batch, the next one waits for more publishes, unless anything follows it.

        So the busier Redis is, the larger the batches are, and the less each publish costs it.
        """
        if len(self._queue) > 1 or not self._unanswered:
            return False
        return self._unanswered[-1].is_batch and self._queue[0].is_batch and self._queue[0].size < _BATCH_SIZE

    def _enqueue(self, arguments: list[Any], urgent: bool = False) -> _Command:
        command = _Command(arguments)
        (self._queue.appendleft if urgent else self._queue.append)(command)
        self._grow(command, data_size(arguments))
        return command

    def _grow(self, queued: _Command, size: int) -> None:
        queued.size += size + _OPERATION_SIZE
        self._queue_size += size + _OPERATION_SIZE
        self._may_write.set()

    async def _ask(self, *command: str) -> Any:
        await self._connection.send_command(*command)
        return await self._connection.read_response()

    def _answered(self) -> _Command:
        command = self._unanswered.popleft()
        self._unanswered_size -= command.size
        self.silence = 0.0
        if self._queue:
            self._may_write.set()
        return command

    def _complain(self) -> None:
        if (now := time.monotonic()) > self._quiet_until:
            self._quiet_until = now + _COMPLAINT_INTERVAL
            logger.error("Redis is full and refuses messages. Raise its maxmemory, or keep less history.")


async def send(connection: AbstractConnection, commands: list[Any]) -> None:
    if not connection.is_connected:  # sending would quietly reconnect
        raise ConnectionError("The connection has closed")
    await connection.send_packed_command(connection.pack_commands(commands))


async def abort(connection: AbstractConnection) -> None:
    """Close at once. redis-py's own close, which a cancelled read also makes, waits for Redis under TLS."""
    if writer := connection._writer:  # noqa: SLF001
        writer.transport.abort()
    await connection.disconnect(nowait=True)
