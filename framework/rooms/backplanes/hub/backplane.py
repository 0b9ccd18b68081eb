"""The backplane that needs no set-up: a socket to the hub in the boss. `loans.py` explains loans."""

import asyncio
import itertools
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from time import monotonic

from framework.loop import EventLoop
from framework.rooms.backplane import (
    SIGNAL_BACKLOG,
    BackplaneUnavailable,
    Cursor,
    Page,
    Receiver,
    Renumbered,
    RoomEnded,
    RoomOptions,
    Signal,
)
from framework.rooms.backplanes.hub import messages as hub
from framework.rooms.backplanes.hub.link import BatchLink


class HubBackplane:
    _receiver: Receiver  # from `connect` on

    def __init__(self, sock: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        if not isinstance(loop, EventLoop):
            raise TypeError("The hub can be reached only from a worker's loop.")
        self._loop = loop
        self._link = BatchLink(loop, sock, hub.FromHub, self._receive, self._closed)
        self._number = itertools.count(1).__next__
        self._calls: dict[int, asyncio.Future[hub.Reply]] = {}
        self._latest: dict[str, int] = {}  # for each subscribed room, the last call that was about it
        self._loans: dict[str, Cursor] = {}
        self._lent_until = self._renew_at = 0.0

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
        self._latest[room] = 0
        self._link.send(hub.Subscribe(room, options.history > 0, token))

    def unsubscribe(self, room: str) -> None:
        self._give_back(room)
        del self._latest[room]
        self._link.send(hub.Unsubscribe(room))

    def enter(self, room: str, member: str, meta: str, grace: float) -> None:
        self._link.send(hub.Enter(room, member, meta, grace))

    def exit(self, room: str, member: str, grace: float) -> None:
        self._link.send(hub.Exit(room, member, grace))

    def signal(self, room: str, kind: str, data: bytes) -> None:
        alone = room in self._loans and monotonic() < self._lent_until
        if not alone and self._link.channel.pending_bytes < SIGNAL_BACKLOG:
            self._link.send(Signal(room, kind, data), len(data))

    def number(self, room: str) -> Cursor | None:
        if (last := self._loans.get(room)) is None:
            return None
        if (now := monotonic()) >= self._renew_at:
            if now >= self._lent_until:
                return None
            self._renew_at = self._lent_until
            self._link.send(hub.Renew())
        cursor = self._loans[room] = Cursor(last.epoch, last.number + 1)
        return cursor

    async def publish(
        self, room: str, options: RoomOptions, kind: str, data: bytes, key: bytes, exclude: str
    ) -> Cursor:
        # A reply is held back while the room's readers lag, so awaiting it is what paces a publisher.
        call = hub.Publish(
            self._call_about(room), room, options.history, options.ttl, kind, data, key, exclude
        )
        if placed := (await self._call(call, len(data))).cursor:
            return placed
        raise RoomEnded

    async def history(self, room: str, after: Cursor, count: int) -> Page:
        reply = await self._call(hub.Fetch(self._call_about(room), room, after, count))
        return reply.page or Page(after, [])

    async def members(self, room: str) -> list[tuple[str, str]]:
        return (await self._call(hub.ListMembers(self._number(), room))).members or []

    async def sync(self) -> None:
        await self._call(hub.Sync(self._number()))

    async def remove(self, room: str, member: str) -> None:
        await self._call(hub.Remove(self._call_about(room), room, member))

    async def end(self, room: str, options: RoomOptions) -> None:
        await self._call(hub.End(self._call_about(room), room, options.ttl))

    @asynccontextmanager
    async def lease(self, name: str) -> AsyncIterator[None]:
        # It is lost only with the boss, and then this worker is on its way out.
        try:
            await self._call(hub.Acquire(self._number(), name))
            yield
        finally:
            self._link.send(hub.Release(name))

    def _call_about(self, room: str) -> int:
        """Number a call for which the hub must know where the room stands."""
        call = self._number()
        if room in self._latest:
            self._latest[room] = call
            self._give_back(room)
        return call

    def _give_back(self, room: str) -> None:
        if cursor := self._loans.pop(room, None):
            self._link.send(hub.GiveBack(room, cursor))

    def _call(self, call: hub.Call, size: int = 0) -> asyncio.Future[hub.Reply]:
        if self._link.channel.closing:
            raise BackplaneUnavailable
        self._link.send(call, size)
        reply = self._calls[call.call] = asyncio.Future(loop=self._loop)
        return reply

    def _receive(self, message: hub.FromHub) -> None:
        if isinstance(message, hub.Reply):
            if not (reply := self._calls.pop(message.call)).done():
                reply.set_result(message)
        elif isinstance(message, hub.Renewal):
            self._lent_until, self._renew_at = message.until, message.until - hub.PATIENCE / 2
        elif isinstance(message, hub.Offer):
            if self._latest.get(message.room) == message.call:  # or else a later call has ended the loan
                self._loans[message.room] = message.cursor
        elif isinstance(message, hub.Recall):
            self._give_back(message.room)
        else:
            if isinstance(message, Renumbered):
                self._loans.pop(message.room, None)
            self._receiver.receive(message)

    def _closed(self) -> None:
        self._loans.clear()
        calls, self._calls = self._calls, {}
        for reply in calls.values():
            if not reply.done():
                reply.set_exception(BackplaneUnavailable())
        if self._latest:
            self._receiver.interrupted()
