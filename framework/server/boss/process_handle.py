"""A worker that is a child process. The boss never imports the app, so it outlives the app's faults."""

from __future__ import annotations

import asyncio
import dataclasses
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from framework.channel import StreamChannel
from framework.server.boss.handle import Overseer, WorkerHandle
from framework.server.ipc import handoff, link
from framework.server.ipc.launch import BOSS_SIGNALS, ORDERS_VARIABLE, STACK_SIGNAL
from framework.server.logs import logger

_PATIENCE = 0.2  # for a worker to pick up a connection
_PENDING_LIMIT = 256  # connections on their way to one worker
_STACK_WAIT = 0.2
_REAP_INTERVAL = 0.005


class Program:
    """What a worker process runs, and where. `module` has the `main` function."""

    def __init__(self, target: str, module: str = "framework.server.worker_process") -> None:
        self.target = target
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        # With -P, a file of the app's cannot stand in for a module of ours or of the standard library.
        self.arguments = [sys.executable, *flags, "-P", "-c", f"from {module} import main; main()"]
        # A deploy may point a symbolic link at a new release and delete the old one. So the directory
        # goes by the name that the shell knows it by, and paths inside it are relative.
        here, named = Path.cwd(), Path(os.environ.get("PWD", ""))
        self.directory = named if named.is_absolute() and named.resolve() == here else here
        entries = (Path(entry).absolute() for entry in sys.path)
        self.path = [str(each.relative_to(here) if each.is_relative_to(here) else each) for each in entries]


class ProcessHandle(WorkerHandle):
    def __init__(self, supervisor: Overseer, number: int, program: Program) -> None:
        self._program = program
        self._out_of_descriptors = self._killed = False
        super().__init__(supervisor, number)

    def __str__(self) -> str:
        return f"Worker {self.number} (pid {self._process.pid})"

    @property
    def can_take(self) -> bool:
        return super().can_take and self._sender.pending < _PENDING_LIMIT

    @property
    def handing_over(self) -> int:
        return self._sender.pending

    def recall(self) -> None:
        self._give_back(self._sender.recall())

    def check(self) -> None:
        if self._process.poll() is not None:
            self._lifeline.close()
            with suppress(OSError):  # a forked child may hold the link open; what was sent is still read
                self._link.socket.shutdown(socket.SHUT_RD)
        elif self._sender.pending and self.loop.now - self._sender.waiting_since > _PATIENCE:
            self.stall()

    async def stack(self) -> str:
        self._process.send_signal(STACK_SIGNAL)
        await asyncio.sleep(_STACK_WAIT)
        try:
            return self._lifeline.recv(1 << 16, socket.MSG_DONTWAIT).decode(errors="replace")
        except OSError:
            return "It gave no stack; the process may be stopped."

    def kill(self) -> None:
        self._killed = True
        self._process.kill()

    def _launch(self, control: socket.socket, hub: socket.socket) -> None:
        self._sender = handoff.Sender(self.loop)
        self._lifeline, lifeline = socket.socketpair()
        sockets = [sock.fileno() for sock in (control, hub, self._sender.worker_end, lifeline)]
        orders = {
            "version": link.PROTOCOL_VERSION,
            "sockets": sockets,
            "target": self._program.target,
            "path": self._program.path,
            "settings": dataclasses.asdict(self.supervisor.settings),
        }
        # The child inherits the mask, so Ctrl-C cannot reach it before it has its handlers.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, BOSS_SIGNALS)
        try:
            self._process = subprocess.Popen(
                self._program.arguments,
                cwd=self._program.directory,
                env={**os.environ, ORDERS_VARIABLE: json.dumps(orders)},
                pass_fds=sockets,
            )
        except BaseException:
            self._release()
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            control.close()
            hub.close()
            lifeline.close()

    def _pass(self, child: StreamChannel) -> None:
        self._sender.add(child)

    def _receive(self, message: Any) -> None:
        super()._receive(message)
        if isinstance(message, link.Taken):
            refused = self._sender.acknowledge(message.count)
            if refused and not self._out_of_descriptors:
                logger.warning("%s is out of file descriptors. Raise the limit (ulimit -n).", self)
            self.stalled = self._out_of_descriptors = bool(refused)  # until we next hear from it
            self._give_back(refused)
            self.supervisor.worker_available()

    def _link_closed(self) -> None:
        self.stalled = True
        self._release()
        self._reap()

    def _release(self) -> None:
        self._lifeline.close()
        self._give_back(self._sender.close())

    def _reap(self) -> None:
        if (code := self._process.poll()) is None:
            self.loop.call_later(_REAP_INTERVAL, self._reap)
        else:
            self.failed |= code != 0 and not self._killed
            self._ended(f"was killed by signal {-code}" if code < 0 else f"exited with status {code}")

    def _give_back(self, children: list[StreamChannel]) -> None:
        self.connections -= len(children)
        for child in children:
            self.supervisor.dispatch(child)
