"""A worker that is a loop in this process."""

from __future__ import annotations

import socket
import sys
import traceback
from typing import TYPE_CHECKING

from framework.channel import StreamChannel
from framework.loop import EventLoop
from framework.server.boss.handle import WorkerHandle
from framework.server.worker.worker import Prepare, Worker
from framework.web.app import App

if TYPE_CHECKING:
    from framework.server.boss.supervisor import Supervisor


class ThreadHandle(WorkerHandle):
    def __init__(
        self, supervisor: Supervisor, number: int, worker_loop: EventLoop, app: App, prepare: Prepare | None
    ) -> None:
        self._worker_loop = worker_loop
        self._app = app
        self._prepare = prepare
        super().__init__(supervisor, number)

    def __str__(self) -> str:
        return f"Worker {self.number}"

    async def stack(self) -> str:
        return "".join(traceback.format_stack(sys._current_frames().get(self._worker_loop.thread_id)))

    def kill(self) -> None:
        """A thread cannot be killed. It is cancelled, which takes effect if its loop turns again."""
        self._life.cancel()
        self._link.abort()

    def _launch(self, control: socket.socket, hub: socket.socket) -> None:
        self._life = self._worker_loop.submit(
            lambda: Worker(self.supervisor.settings, control, hub).run(self._app, self._prepare)
        )

    def _pass(self, child: StreamChannel) -> None:
        self._worker_loop.register(child)

    def _link_closed(self) -> None:
        self._ended("stopped")
