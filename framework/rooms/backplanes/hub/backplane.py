"""The backplane that needs no set-up: a worker's socket to the hub in the boss."""

import asyncio
import itertools
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import msgspec

from framework.loop import EventLoop
from framework.rooms import backplane
from framework.rooms.backplane import BackplaneUnavailable, Cursor, Ephemeral, Message, Page, Push
from framework.rooms.backplanes.bounds import EPHEMERAL_BACKLOG, data_size
from framework.rooms.backplanes.hub.messages import Acquire, BatchLink, Call, FromHub, Publish, Reply
from framework.rooms.options import RoomOptions, RoomRules


class HubBackplane:
    """`Backplane` explains the methods."""

    def __init__(self, sock: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        if not isinstance(loop, EventLoop):
            raise TypeError("The hub can be reached only from a worker's loop.")
        self._loop = loop
        self._link = BatchLink(loop, sock, FromHub, self._read, self._closed)
        # A `Removal` goes to every worker, even one whose app has yet to start.
        self._receive: Callable[[Push], None] = lambda _: None
        self._next_id = itertools.count(1).__next__
        self._replies: dict[int, asyncio.Future[Reply]] = {}

    @property
    def available(self) -> bool:
        return not self._link.channel.closing

    @asynccontextmanager
    async def connect(self, rules: RoomRules, receive: Callable[[Push], None]) -> AsyncIterator[None]:
        self._receive = receive
        try:
            yield
        finally:
            self._link.close()

    def subscribe(self, room: str, options: RoomOptions, token: int) -> None:
        self._tell("subscribe", room, token, options.history > 0, options.pattern)

    def unsubscribe(self, room: str, resumable: bool = True) -> None:
        self._tell("unsubscribe", room, resumable)

    def enter(self, room: str, member: str, meta: str, grace: float) -> None:
        self._tell("enter", room, member, meta, grace)

    def exit(self, room: str, member: str, grace: float) -> None:
        self._tell("exit", room, member, grace)

    def send_ephemeral(self, message: Ephemeral) -> None:
        if self._link.channel.pending_bytes < EPHEMERAL_BACKLOG:
            self._link.send(message, len(message.data))

    async def publish(
        self, room: str, options: RoomOptions, message: Message, key: bytes, once: bytes, age: float | None
    ) -> Cursor:
        # The hub delays the reply while the room's workers lag, so awaiting it is what paces a publisher.
        id = self._next_id()
        request = Publish(id, room, options.history, options.ttl, options.pattern, message, key, once, age)
        if (reply := await self._request(request, len(message[1]))).error:
            raise backplane.RoomEnded if reply.error == "ended" else backplane.OutcomeUnknown
        return reply.cursor or backplane.NOWHERE

    async def history(self, room: str, after: Cursor, count: int) -> Page:
        return msgspec.convert(await self._call("read_page", room, after.epoch, after.number, count), Page)

    async def cursor_at(self, room: str, moment: float) -> Cursor:
        return Cursor(*await self._call("cursor_at", room, moment))

    async def members(self, room: str) -> list[tuple[str, str]]:
        return [(member, meta) for member, meta in await self._call("members", room)]

    async def sync(self) -> None:
        await self._call("sync")

    async def remove(self, room: str, member: str, once: bytes = b"") -> None:
        await self._call("remove", room, member, once)

    async def refresh(self, room: str, once: bytes = b"") -> None:
        await self._call("refresh", room, once)

    async def end(self, room: str, options: RoomOptions, once: bytes = b"") -> None:
        await self._call("end", room, options.ttl, once)

    async def remember(self, room: str, key: str, value: str, replace: bool) -> str:
        return str(await self._call("remember", room, key, value, replace))

    def store(self, room: str, key: str, value: str) -> None:
        self._tell("remember", room, key, value, True)

    async def count_call(self, counter: bytes, calls: int, seconds: float) -> float | None:
        wait: float | None = await self._call("count_call", counter, calls, seconds)
        return wait

    async def jobs(self, operation: str, *arguments: bytes | int) -> Any:
        return await self._call("jobs", operation, *arguments)

    @asynccontextmanager
    async def lease(self, name: str) -> AsyncIterator[None]:
        # A lease is lost only when the boss has gone, and then this worker is shutting down anyway.
        try:
            await self._request(Acquire(self._next_id(), name), 0)
            yield
        finally:
            self._tell("release", name)

    def _tell(self, operation: str, *arguments: Any) -> None:
        self._link.send(Call(0, operation, arguments), data_size(arguments))

    async def _call(self, operation: str, *arguments: Any) -> Any:
        return (await self._request(Call(self._next_id(), operation, arguments), data_size(arguments))).result

    def _request(self, request: Call | Publish | Acquire, size: int) -> asyncio.Future[Reply]:
        if self._link.channel.closing:
            raise BackplaneUnavailable
        self._link.send(request, size)
        reply = self._replies[request.id] = asyncio.Future(loop=self._loop)
        return reply

    def _read(self, message: FromHub) -> None:
        if not isinstance(message, Reply):
            self._receive(message)
        elif not (reply := self._replies.pop(message.id)).done():  # it is done if its caller was cancelled
            reply.set_result(message)

    def _closed(self) -> None:
        replies, self._replies = self._replies, {}
        for reply in replies.values():
            if not reply.done():
                reply.set_exception(BackplaneUnavailable())
        self._receive(backplane.Interrupted())
