"""The hub's link to one worker, and what happens when that worker reads slowly or not at all."""

from __future__ import annotations

import socket
from asyncio import TimerHandle
from collections.abc import Callable
from functools import partial

from framework.channel import ChannelHandler, ChannelHandlerContext
from framework.loop import EventLoop
from framework.rooms.backplane import Cursor, Ephemeral, Message, Presence, RoomPush
from framework.rooms.backplanes.bounds import EPHEMERAL_BACKLOG
from framework.rooms.backplanes.hub.messages import BatchLink, Reply, ToHub

HUNG_AFTER = 1.0  # seconds without reading
BACKLOG_LIMIT = 16 * 1024**2


class Worker(ChannelHandler):
    """While a worker lags, the replies to those who publish to it are delayed, which slows them to its pace.

    A worker that reads nothing for `HUNG_AFTER` seconds counts as hung, and delays nobody. Past
    `BACKLOG_LIMIT` its pushes are dropped. When it reads again, it gets a new snapshot of each room that it
    missed something of, and its clients catch up from history.
    """

    def __init__(
        self,
        loop: EventLoop,
        sock: socket.socket,
        serial: int,
        receive: Callable[[Worker, ToHub], None],
        send_snapshot: Callable[[Worker, str], None],
        closed: Callable[[Worker], None],
    ) -> None:
        self.serial = serial  # higher for a worker that started later
        self.subscriptions: dict[str, int] = {}  # rooms, with their tokens
        self.entered: dict[tuple[str, str], float] = {}  # rooms and members, with their grace
        self._loop = loop
        self._send_snapshot = send_snapshot
        self._on_closed = closed
        self._missed: set[str] = set()  # rooms whose pushes are being dropped
        self._held_metas: dict[tuple[str, str], Presence] = {}  # by room and member
        self._delayed: list[tuple[Worker, Reply]] = []  # each with the publisher that it is for
        self._timer: TimerHandle | None = None
        self._hung = False
        self.is_lagging = False  # whether it is behind with its reading, and not hung
        link = BatchLink(loop, sock, ToHub, partial(receive, self), self._closed)
        self.send, self._send_in_room, self._channel = link.send, link.send_in_room, link.channel
        self._channel.pipeline.add_last("flow", self)

    @property
    def backlog(self) -> int:
        return self._channel.pending_bytes

    def push(self, push: RoomPush, size: int = 0) -> None:
        if not self._misses(push.room):
            self.send(push, size)

    def push_message(self, room: str, start: Cursor, message: Message) -> None:
        if not (self._missed or self._hung) or not self._misses(room):
            self._send_in_room(room, start, message)

    def _misses(self, room: str) -> bool:
        if self._hung and self.backlog > BACKLOG_LIMIT:
            self._missed.add(room)
        return room in self._missed

    def push_presence(self, presence: Presence, only_meta: bool) -> None:
        """While the worker is behind, a change of meta is held, and a later one replaces it."""
        if only_meta and not self._channel.writable:
            self._held_metas[presence.room, presence.member] = presence
        else:
            self._held_metas.pop((presence.room, presence.member), None)
            self.push(presence, len(presence.meta))

    def push_held_metas(self) -> None:
        held, self._held_metas = self._held_metas, {}
        for presence in held.values():
            self.push(presence, len(presence.meta))

    def send_ephemeral(self, message: Ephemeral) -> None:
        if self.backlog < EPHEMERAL_BACKLOG:
            self.push(message, len(message.data))

    def delay(self, publisher: Worker, reply: Reply) -> None:
        """Send `publisher` its reply once this worker has caught up, or is found to be hung."""
        self._delayed.append((publisher, reply))

    def channel_writability_changed(self, ctx: ChannelHandlerContext) -> None:
        if not self._channel.writable:
            self.is_lagging = True
            self._timer = self._loop.call_later(HUNG_AFTER, self._check_progress)
            return
        self._release_publishers(hung=False)
        self.push_held_metas()
        missed, self._missed = self._missed, set()
        for room in missed & self.subscriptions.keys():
            self._send_snapshot(self, room)

    def _check_progress(self) -> None:
        if self._loop.time() < (deadline := self._channel.last_write + HUNG_AFTER):
            self._timer = self._loop.call_at(deadline, self._check_progress)
        else:
            self._release_publishers(hung=True)

    def _release_publishers(self, hung: bool) -> None:
        self._hung, self.is_lagging = hung, False
        if self._timer:
            self._timer.cancel()
        delayed, self._delayed = self._delayed, []
        for publisher, reply in delayed:
            publisher.send(reply)

    def _closed(self) -> None:
        self._release_publishers(hung=True)
        self._on_closed(self)
