"""A worker that is a loop in this process."""

import socket
import sys
import traceback
from collections.abc import Awaitable, Callable

from framework.channel import StreamChannel
from framework.loop import EventLoop
from framework.server.boss.handle import Overseer, WorkerHandle

Life = Callable[[socket.socket, socket.socket], Awaitable[None]]  # given the control link and the hub's


class ThreadHandle(WorkerHandle):
    def __init__(self, supervisor: Overseer, number: int, worker_loop: EventLoop, life: Life) -> None:
        self._worker_loop = worker_loop
        self._live = life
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
        self._life = self._worker_loop.submit(self._live, control, hub)

    def _pass(self, child: StreamChannel) -> None:
        self._worker_loop.register(child)

    def _link_closed(self) -> None:
        self._ended("stopped")
