"""The hub's link to one worker, and what happens when that worker reads slowly or not at all."""

from __future__ import annotations

import socket
from asyncio import TimerHandle
from typing import Protocol

from framework.channel import ChannelHandler, ChannelHandlerContext
from framework.channel.link import open_link
from framework.loop import EventLoop
from framework.rooms.backplanes.hub.messages import Reply, ToHub

PATIENCE = 1.0
BACKLOG_LIMIT = 16 * 1024**2


class PeerOwner(Protocol):
    """What a peer needs of the hub."""

    loop: EventLoop

    def receive(self, peer: Peer, message: ToHub) -> None: ...

    def send_snapshot(self, peer: Peer, name: str) -> None: ...

    def forget(self, peer: Peer) -> None: ...


class Peer(ChannelHandler):
    """A worker that lags delays the replies to those who publish to it, which slows them to its pace.

    One that takes nothing for `PATIENCE` seconds is hung, and delays nobody. Past `BACKLOG_LIMIT` its
    pushes are dropped; when it reads again it gets snapshots, and its members catch up from history.
    """

    def __init__(self, hub: PeerOwner, sock: socket.socket) -> None:
        self.subscriptions: dict[str, int] = {}  # with their tokens
        self.entered: dict[tuple[str, str], float] = {}  # rooms and members, with their grace
        self._hub = hub
        self._missed: set[str] = set()
        self._delayed: list[tuple[Peer, Reply]] = []
        self._timer: TimerHandle | None = None
        self._hung = False
        self.link = open_link(hub.loop, sock, ToHub, lambda message: hub.receive(self, message), self._closed)
        self.link.pipeline.add_last("flow", self)
        self.send = self.link.write

    @property
    def lagging(self) -> bool:
        return not self.link.writable and not self._hung

    def push(self, room: str, message: object) -> None:
        if room in self._missed or (self._hung and self.link.pending_bytes > BACKLOG_LIMIT):
            self._missed.add(room)
        else:
            self.send(message)

    def delay(self, publisher: Peer, reply: Reply) -> None:
        self._delayed.append((publisher, reply))

    def channel_writability_changed(self, ctx: ChannelHandlerContext) -> None:
        if not self.link.writable:
            self._timer = ctx.loop.call_later(PATIENCE, self._check_progress)
            return
        self._release(hung=False)
        missed, self._missed = self._missed, set()
        for room in missed & self.subscriptions.keys():
            self._hub.send_snapshot(self, room)

    def _check_progress(self) -> None:
        loop = self._hub.loop
        if loop.time() < (deadline := self.link.last_write + PATIENCE):
            self._timer = loop.call_at(deadline, self._check_progress)
        else:
            self._release(hung=True)

    def _release(self, hung: bool) -> None:
        self._hung = hung
        if self._timer:
            self._timer.cancel()
        delayed, self._delayed = self._delayed, []
        for publisher, reply in delayed:
            publisher.send(reply)

    def _closed(self) -> None:
        self._release(hung=True)
        self._hub.forget(self)
