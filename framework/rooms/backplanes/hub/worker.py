"""The hub's link to one worker, and what happens when that worker reads slowly or not at all."""

from __future__ import annotations

import socket
from asyncio import TimerHandle
from functools import partial
from typing import Protocol

from framework.channel import ChannelHandler, ChannelHandlerContext
from framework.loop import EventLoop
from framework.rooms.backplane import SIGNAL_BACKLOG, Push, Signal
from framework.rooms.backplanes.hub.link import BatchLink
from framework.rooms.backplanes.hub.messages import PATIENCE, Reply, ToHub

BACKLOG_LIMIT = 16 * 1024**2


class WorkerOwner(Protocol):
    """What a `Worker` needs of the hub."""

    loop: EventLoop

    def receive(self, worker: Worker, message: ToHub) -> None: ...

    def send_snapshot(self, worker: Worker, name: str) -> None: ...

    def forget(self, worker: Worker) -> None: ...


class Worker(ChannelHandler):
    """A worker that lags delays the replies to those who publish to it, which slows them to its pace.

    One that takes nothing for `PATIENCE` seconds is hung, and delays nobody. Past `BACKLOG_LIMIT` its
    pushes are dropped; when it reads again it gets snapshots, and its members catch up from history.
    """

    def __init__(self, hub: WorkerOwner, sock: socket.socket, serial: int) -> None:
        self.serial = serial  # higher for a worker that started later
        self.gone = False
        self.lent_until = 0.0
        self.subscriptions: dict[str, int] = {}  # with their tokens
        self.entered: dict[tuple[str, str], float] = {}  # rooms and members, with their grace
        self._hub = hub
        self._missed: set[str] = set()
        self._delayed: list[tuple[Worker, Reply]] = []
        self._timer: TimerHandle | None = None
        self._hung = False
        link = BatchLink(hub.loop, sock, ToHub, partial(hub.receive, self), self._closed)
        self.send, self._channel = link.send, link.channel
        self._channel.pipeline.add_last("flow", self)

    @property
    def backlog(self) -> int:
        return self._channel.pending_bytes

    @property
    def lagging(self) -> bool:
        return not self._channel.writable and not self._hung

    @property
    def up_to_date(self) -> bool:
        return self._channel.writable and not self._missed

    def push(self, push: Push, size: int = 0) -> None:
        if push.room in self._missed or (self._hung and self.backlog > BACKLOG_LIMIT):
            self._missed.add(push.room)
        else:
            self.send(push, size)

    def signal(self, signal: Signal) -> None:
        if self.backlog < SIGNAL_BACKLOG:
            self.send(signal, len(signal.data))

    def delay(self, publisher: Worker, reply: Reply) -> None:
        self._delayed.append((publisher, reply))

    def channel_writability_changed(self, ctx: ChannelHandlerContext) -> None:
        if not self._channel.writable:
            self._timer = ctx.loop.call_later(PATIENCE, self._check_progress)
            return
        self._release(hung=False)
        missed, self._missed = self._missed, set()
        for room in missed & self.subscriptions.keys():
            self._hub.send_snapshot(self, room)

    def _check_progress(self) -> None:
        loop = self._hub.loop
        if loop.time() < (deadline := self._channel.last_write + PATIENCE):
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
        self.gone = True
        self._release(hung=True)
        self._hub.forget(self)
