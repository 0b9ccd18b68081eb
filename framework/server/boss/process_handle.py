"""A worker that is a child process. The boss never imports the app, so it outlives the app's faults."""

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
from framework.server.boss.handle import WorkerHandle
from framework.server.ipc import handoff, link
from framework.server.logs import logger
from framework.server.settings import Settings
from framework.throttle import ThrottledWarning

_PICKUP_TIMEOUT = 0.2  # seconds that a connection waits for this worker before it may go to a free one
_STACK_WAIT = 0.2  # seconds for a worker to write its stack
_REAP_INTERVAL = 0.005

_warn_of_descriptors = ThrottledWarning(logger, "%s is out of file descriptors. Raise the limit (ulimit -n).")


class Program:
    """How to start a worker process. It runs `main()` of `module`, and serves the app that `target` names."""

    def __init__(
        self, target: str, settings: Settings, module: str = "framework.server.worker_process"
    ) -> None:
        self.target = target
        self.settings = settings
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        # With -P, a file of the app's cannot stand in for a module of ours or of the standard library.
        self.arguments = [sys.executable, *flags, "-P", "-c", f"from {module} import main; main()"]
        # A deploy may point a symbolic link at a new release and delete the old one. For new workers to
        # follow the link, the directory is taken from $PWD, which keeps links unresolved, and the entries of
        # `sys.path` that are inside it are made relative.
        here, named = Path.cwd(), Path(os.environ.get("PWD", ""))
        self.directory = named if named.is_absolute() and named.resolve() == here else here
        entries = (Path(entry).absolute() for entry in sys.path)
        self.path = [str(each.relative_to(here) if each.is_relative_to(here) else each) for each in entries]


class ProcessHandle(WorkerHandle):
    """Four sockets lead to the process: the control link, the hub's link, the hand-off and the *lifeline*.

    The lifeline works even when the worker's loop is blocked. The worker writes its stack to it on
    `STACK_SIGNAL`, and a thread in the worker watches it to learn that the boss has died.
    """

    def __init__(self, number: int, program: Program) -> None:
        super().__init__(number)
        self._program = program
        self._killed = False

    def __str__(self) -> str:
        return f"Worker {self.number} (pid {self._process.pid})"

    @property
    def overdue(self) -> bool:
        return self.pending > 0 and self.loop.now - self._sender.waiting_since > _PICKUP_TIMEOUT

    def take(self, child: StreamChannel) -> None:
        self._sender.add(child)
        self.connections += 1
        self.pending += 1

    def recall(self) -> None:
        self._give_back(self._sender.recall())

    def check(self) -> None:
        if self._process.poll() is not None:
            self._lifeline.close()
            # A process that the worker forked may still hold the link open. Shutting down our reading side
            # ends the link anyway, once the messages that were already sent have been read.
            with suppress(OSError):
                self.link.socket.shutdown(socket.SHUT_RD)

    async def stack(self) -> str:
        self._process.send_signal(link.STACK_SIGNAL)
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
        config = {
            "version": link.PROTOCOL_VERSION,
            "sockets": sockets,
            "target": self._program.target,
            "path": self._program.path,
            "settings": dataclasses.asdict(self._program.settings),
        }
        # The child inherits the mask, so Ctrl-C cannot reach it before it has its handlers.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, link.BOSS_SIGNALS)
        try:
            self._process = subprocess.Popen(
                self._program.arguments,
                cwd=self._program.directory,
                env={**os.environ, link.CONFIG_VARIABLE: json.dumps(config)},
                pass_fds=sockets,
            )
        except BaseException:
            self._release()
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            for sock in (control, hub, lifeline):
                sock.close()

    def _handle(self, message: Any) -> None:
        if isinstance(message, link.Taken):
            if refused := self._sender.acknowledge(message.count):
                _warn_of_descriptors(self)
                self.stalled = True
            self._give_back(refused)
        else:
            super()._handle(message)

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
        self.pending = self._sender.pending
        self._deliver(children)
