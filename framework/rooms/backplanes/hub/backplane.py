"""The backplane that needs no set-up: a socket to the hub in the boss."""

import asyncio
import itertools
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import cast

from framework.channel.link import open_link
from framework.loop import EventLoop
from framework.rooms.backplane import BackplaneUnavailable, Cursor, Page, Receiver, RoomOptions
from framework.rooms.backplanes.hub import messages as hub


class HubBackplane:
    def __init__(self, sock: socket.socket) -> None:
        self._loop = cast(EventLoop, asyncio.get_running_loop())
        self._link = open_link(self._loop, sock, hub.FromHub, self._receive, self._closed)
        self._receiver: Receiver | None = None
        self._call_numbers = itertools.count()
        self._calls: dict[int, asyncio.Future[hub.Reply]] = {}

    @property
    def available(self) -> bool:
        return not self._link.closing

    @asynccontextmanager
    async def connect(self, receiver: Receiver) -> AsyncIterator[None]:
        self._receiver = receiver
        try:
            yield
        finally:
            self._link.close()

    def subscribe(self, room: str, options: RoomOptions, token: int) -> None:
        self._link.write(hub.Subscribe(room, options, token))

    def unsubscribe(self, room: str) -> None:
        self._link.write(hub.Unsubscribe(room))

    def enter(self, room: str, member: str, grace: float) -> None:
        self._link.write(hub.Enter(room, member, grace))

    def exit(self, room: str, member: str) -> None:
        self._link.write(hub.Exit(room, member))

    async def publish(self, room: str, options: RoomOptions, kind: str, data: bytes) -> Cursor:
        reply = await self._call(lambda call: hub.Publish(call, room, options, kind, data))
        return cast(Cursor, reply.cursor)

    async def history(self, room: str, after: Cursor) -> Page:
        return cast(Page, (await self._call(lambda call: hub.Fetch(call, room, after))).page)

    async def members(self, room: str) -> list[str]:
        return (await self._call(lambda call: hub.ListMembers(call, room))).members or []

    @asynccontextmanager
    async def lease(self, name: str) -> AsyncIterator[None]:
        # It is lost only with the boss, and then this worker is on its way out.
        try:
            await self._call(lambda call: hub.Acquire(call, name))
            yield
        finally:
            self._link.write(hub.Release(name))

    async def _call(self, request: Callable[[int], hub.ToHub]) -> hub.Reply:
        # A reply is held back while the room's readers lag, so awaiting it is what paces a publisher.
        if not self.available:
            raise BackplaneUnavailable
        call = next(self._call_numbers)
        self._link.write(request(call))
        self._calls[call] = self._loop.create_future()
        try:
            return await self._calls[call]
        finally:
            del self._calls[call]

    def _receive(self, message: hub.FromHub) -> None:
        if not isinstance(message, hub.Reply):
            cast(Receiver, self._receiver).receive(message)
        elif (reply := self._calls.get(message.call)) and not reply.done():
            reply.set_result(message)

    def _closed(self) -> None:
        for reply in self._calls.values():
            if not reply.done():
                reply.set_exception(BackplaneUnavailable())
        if self._receiver:
            self._receiver.interrupted()
