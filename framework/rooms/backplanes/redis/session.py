"""One unbroken spell of being connected to Redis: a pipelined connection for calls, and one for pushes.

Nothing here reconnects. After any failure we cannot know what Redis did or what we missed, so the whole
session ends and the backplane starts another from the beginning.
"""

import asyncio
import logging
import secrets
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from importlib.resources import files
from typing import Any

import msgspec
from redis.asyncio import ConnectionPool
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import OutOfMemoryError

from framework.rooms import backplane
from framework.rooms.backplane import BackplaneUnavailable, Entry, Push

logger = logging.getLogger("framework.rooms")

HEARTBEAT = 0.25
# A worker gives up on Redis well before the others give up on it, so a lease never has two holders.
TIMEOUT, WORKER_LIFE = 3.0, 6.0

_BATCH_COUNT, _BATCH_SIZE = 256, 1024**2
_COMPLAINT_INTERVAL = 60.0

_decode_push = msgspec.msgpack.Decoder(Push).decode

Reply = asyncio.Future[Any] | None


def _script(channels: str, flags: str) -> str:
    constants = {
        "CHANNELS": channels,
        "WORKER_LIFE": WORKER_LIFE * 1000,
        "EMPTY_ROOM_LIFE": backplane.EMPTY_ROOM_LIFE * 1000,
        "ENTRY_OVERHEAD": backplane.ENTRY_OVERHEAD,
        "PAGE_COUNT": backplane.PAGE_COUNT,
        "PAGE_SIZE": backplane.PAGE_SIZE,
    }
    declarations = "".join(f"local {name} = {value!r}; " for name, value in constants.items())
    return f"#!lua {flags}\n" + declarations + files(__package__).joinpath("rooms.lua").read_text()


class RedisSession:
    def __init__(self, pool: ConnectionPool, receive: Callable[[Push], None]) -> None:
        self.worker = secrets.token_hex(8)
        self._receive = receive
        self._channels = f"framework:1:{pool.connection_kwargs.get('db', 0)}:"  # databases share channels
        self._calls: AbstractConnection = pool.make_connection()  # type: ignore[no-untyped-call]
        self._pushes: AbstractConnection = pool.make_connection()  # type: ignore[no-untyped-call]
        self._queue: deque[tuple[tuple[Any, ...], Reply]] = deque()
        self._unanswered: deque[Reply] = deque()
        self._quiet_until = 0.0
        self._leaving = False
        self._queued = asyncio.Event()
        self._subscriptions: asyncio.Queue[tuple[str, str]] = asyncio.Queue()
        self._on_confirmation: deque[Callable[[], None]] = deque()

    async def open(self) -> None:
        async with asyncio.timeout(TIMEOUT):
            # A full Redis refuses new messages. All else must go on, as that is how old ones expire.
            self._publish_sha = await _ask(self._calls, "SCRIPT", "LOAD", _script(self._channels, ""))
            self._sha = await _ask(self._calls, "SCRIPT", "LOAD", _script(self._channels, "flags=allow-oom"))
            run = (await _ask(self._calls, "INFO", "server")).partition(b"run_id:")[2][:40]
            await _ask(self._calls, "EVALSHA", self._sha, 0, "hello", self.worker, run)
            await _ask(self._pushes, "SUBSCRIBE", f"{self._channels}worker:{self.worker}")

    async def run(self) -> None:
        """Runs until something fails, and raises that."""
        jobs = (self._make_calls, self._beat, self._change_subscriptions, self._read_pushes)
        try:
            async with asyncio.TaskGroup() as group:
                for job in jobs:
                    group.create_task(job())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def say_goodbye(self) -> None:
        self._leaving = True
        with suppress(BackplaneUnavailable):
            await self.call("goodbye", self.worker)

    async def close(self) -> None:
        for reply in (*self._unanswered, *(reply for _, reply in self._queue)):
            _fail(reply)
        for connection in (self._calls, self._pushes):
            await connection.disconnect(nowait=True)

    def send(self, *operation: Any) -> None:
        """Run an operation of the script, in order with the others, without waiting for it."""
        self._queue.append((operation, None))
        self._queued.set()

    async def call(self, *operation: Any, urgent: bool = False) -> Any:
        reply = asyncio.get_running_loop().create_future()
        (self._queue.appendleft if urgent else self._queue.append)((operation, reply))
        self._queued.set()
        return await reply

    def listen(self, room: str, wanted: bool, then: Callable[[], None]) -> None:
        """Start or stop getting a room's pushes. `then` is called once Redis has confirmed it."""
        command = "SUBSCRIBE" if wanted else "UNSUBSCRIBE"
        self._subscriptions.put_nowait((command, f"{self._channels}room:{room}"))
        self._on_confirmation.append(then)

    async def _make_calls(self) -> None:
        while await self._queued.wait():
            commands: list[tuple[Any, ...]] = []
            size = 0
            while self._queue and len(commands) < _BATCH_COUNT and size <= _BATCH_SIZE:
                operation, reply = self._queue.popleft()
                self._unanswered.append(reply)
                publishes = operation[0] == "publish"
                commands.append(("EVALSHA", self._publish_sha if publishes else self._sha, 0, *operation))
                size += len(operation[-1]) if publishes else 0
            async with asyncio.timeout(TIMEOUT):
                await self._calls.send_packed_command(self._calls.pack_commands(commands))
                while self._unanswered:
                    await self._read_reply()
            if not self._queue:
                self._queued.clear()

    async def _read_reply(self) -> None:
        try:
            result = await self._calls.read_response()
        except OutOfMemoryError:
            _fail(self._unanswered.popleft())
            if (now := time.monotonic()) > self._quiet_until:
                self._quiet_until = now + _COMPLAINT_INTERVAL
                logger.error("Redis is full and refuses messages. Raise its maxmemory, or keep less history.")
        else:
            if (reply := self._unanswered.popleft()) and not reply.done():
                reply.set_result(result)

    async def _beat(self) -> None:
        while not self._leaving:
            async with asyncio.timeout(TIMEOUT):
                if not await self.call("heartbeat", self.worker, urgent=True):
                    raise ConnectionError("Redis has forgotten this worker")
            await asyncio.sleep(HEARTBEAT)

    async def _change_subscriptions(self) -> None:
        while True:
            command = await self._subscriptions.get()
            if not self._pushes.is_connected:  # sending would quietly reconnect
                raise ConnectionError("The connection for pushes has closed")
            await self._pushes.send_command(*command)

    async def _read_pushes(self) -> None:
        loop = asyncio.get_running_loop()
        async with asyncio.timeout(TIMEOUT) as silence:
            renewed = loop.time()
            while True:
                kind, _, payload = await self._pushes.read_response()
                if kind != b"message":
                    self._on_confirmation.popleft()()
                elif payload:  # or else it is our own heartbeat
                    self._receive(_parse_push(payload))
                if (now := loop.time()) > renewed + HEARTBEAT / 2:
                    renewed = now
                    silence.reschedule(now + TIMEOUT)
                    await asyncio.sleep(0)  # reading what is buffered never lets anything else run


def _fail(reply: Reply) -> None:
    if reply and not reply.done():
        reply.set_exception(BackplaneUnavailable())


async def _ask(connection: AbstractConnection, *command: Any) -> Any:
    await connection.send_command(*command)
    return await connection.read_response()


def _parse_push(payload: bytes) -> Push:
    """Four bytes of length, that much MessagePack, and then an entry's data, which need not be text."""
    end = 4 + int.from_bytes(payload[:4])
    push: Push = _decode_push(payload[4:end])
    if isinstance(push, Entry):
        push.data = payload[end:]
    return push
