"""The backplane that needs no set-up: a worker's socket to the hub in the boss."""

import asyncio
import itertools
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from framework.loop import EventLoop
from framework.rooms.backplane import (
    NOWHERE,
    BackplaneUnavailable,
    Cursor,
    Ephemeral,
    OutcomeUnknown,
    Page,
    Receiver,
    RoomEnded,
)
from framework.rooms.backplanes.bounds import EPHEMERAL_BACKLOG
from framework.rooms.backplanes.hub import messages as hub
from framework.rooms.backplanes.rates import RATES_FULL
from framework.rooms.options import RoomOptions

_ERRORS: dict[str, Callable[[], Exception]] = {
    "ended": RoomEnded,
    "unknown": OutcomeUnknown,
    "full": partial(BackplaneUnavailable, RATES_FULL),
}


class HubBackplane:
    """`Backplane` explains the methods."""

    def __init__(self, sock: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        if not isinstance(loop, EventLoop):
            raise TypeError("The hub can be reached only from a worker's loop.")
        self._loop = loop
        self._link = hub.BatchLink(loop, sock, hub.FromHub, self._receive, self._closed)
        self._receiver: Receiver | None = None
        self._next_id = itertools.count(1).__next__
        self._replies: dict[int, asyncio.Future[hub.Reply]] = {}

    @property
    def available(self) -> bool:
        return not self._link.channel.closing

    @asynccontextmanager
    async def connect(self, receiver: Receiver) -> AsyncIterator[None]:
        self._receiver = receiver
        try:
            yield
        finally:
            self._link.close()

    def subscribe(self, room: str, options: RoomOptions, token: int) -> None:
        self._link.send(hub.Subscribe(room, token, options.history > 0, options.pattern))

    def unsubscribe(self, room: str, resumable: bool = True) -> None:
        self._link.send(hub.Unsubscribe(room, resumable))

    def enter(self, room: str, member: str, meta: str, grace: float) -> None:
        self._link.send(hub.Enter(room, member, meta, grace), len(meta))

    def exit(self, room: str, member: str, grace: float) -> None:
        self._link.send(hub.Exit(room, member, grace))

    def send_ephemeral(self, message: Ephemeral) -> None:
        if self._link.channel.pending_bytes < EPHEMERAL_BACKLOG:
            self._link.send(message, len(message.data))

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
        # The hub delays the reply while the room's workers lag, so awaiting it is what paces a publisher.
        request = hub.Publish(
            self._next_id(), room, once, options.history, options.ttl, options.pattern,
            (kind, data, exclude), key, retry_age,
        )  # fmt: skip
        return (await self._ask(request, len(data))).cursor or NOWHERE

    async def history(self, room: str, after: Cursor, count: int) -> Page:
        return (await self._ask(hub.Fetch(self._next_id(), room, after, count))).page or Page(after, [])

    async def cursor_at(self, room: str, moment: float) -> Cursor:
        return (await self._ask(hub.FindCursor(self._next_id(), room, moment))).cursor or NOWHERE

    async def members(self, room: str) -> list[tuple[str, str]]:
        return (await self._ask(hub.ListMembers(self._next_id(), room))).members or []

    async def sync(self) -> None:
        await self._ask(hub.Sync(self._next_id()))

    async def remove(self, room: str, member: str, once: bytes = b"") -> None:
        await self._ask(hub.Remove(self._next_id(), room, once, member))

    async def refresh(self, room: str, once: bytes = b"") -> None:
        await self._ask(hub.RefreshRoom(self._next_id(), room, once))

    async def end(self, room: str, options: RoomOptions, once: bytes = b"") -> None:
        await self._ask(hub.End(self._next_id(), room, once, options.ttl))

    async def remember(self, room: str, key: str, value: str, replace: bool) -> str:
        return (await self._ask(hub.Remember(self._next_id(), room, key, value, replace), len(value))).value

    def forget(self, room: str, key: str) -> None:
        self._link.send(hub.Forget(room, key))

    async def count_call(self, counter: bytes, calls: int, seconds: float) -> float:
        return (await self._ask(hub.CountCall(self._next_id(), counter, calls, seconds))).wait

    async def jobs(self, operation: str, *arguments: bytes | int) -> Any:
        return (await self._ask(hub.OnJobs(self._next_id(), operation, arguments))).of_jobs

    @asynccontextmanager
    async def lease(self, name: str) -> AsyncIterator[None]:
        # A lease is lost only when the boss has gone, and then this worker is shutting down anyway.
        try:
            await self._ask(hub.Acquire(self._next_id(), name))
            yield
        finally:
            self._link.send(hub.Release(name))

    def _ask(self, request: hub.Request, size: int = 0) -> asyncio.Future[hub.Reply]:
        if self._link.channel.closing:
            raise BackplaneUnavailable
        self._link.send(request, size)
        reply = self._replies[request.id] = asyncio.Future(loop=self._loop)
        return reply

    def _receive(self, message: hub.FromHub) -> None:
        if not isinstance(message, hub.Reply):
            if self._receiver:  # a `Removal` goes to every worker, even one whose app has yet to start
                self._receiver.receive(message)
        elif (reply := self._replies.pop(message.id)).done():
            pass  # its caller was cancelled
        elif message.error:
            reply.set_exception(_ERRORS[message.error]())
        else:
            reply.set_result(message)

    def _closed(self) -> None:
        replies, self._replies = self._replies, {}
        for reply in replies.values():
            if not reply.done():
                reply.set_exception(BackplaneUnavailable())
        if self._receiver:
            self._receiver.interrupted()
