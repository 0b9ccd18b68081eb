"""The program that a worker process runs. `ProcessHandle` starts it."""

import asyncio
import atexit
import faulthandler
import gc
import json
import logging
import os
import selectors
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from framework.application import Application
from framework.channel import StreamChannel
from framework.inspector.control import open_to_command
from framework.loop import EventLoop
from framework.loop.group import dispose
from framework.loop.poller import READ
from framework.server.hooks import Hooks
from framework.server.ipc import handoff, link
from framework.server.loader import distrust_stale_bytecode, import_app
from framework.server.logs import configure_logging
from framework.server.settings import Settings
from framework.server.worker.worker import Worker

_REARM_INTERVAL = 2.0  # seconds between resets of the timer in `_BossWatcher`
_FOR_EVER = 1e9
_THREADS_WAIT = 0.5  # seconds that the exit waits for the app's threads


def main(hooks: Hooks | None = None, wrap: Callable[[Application], Application] = lambda app: app) -> None:
    """Load the app and serve it until the boss says to drain. The arguments are for the dev server."""
    config = json.loads(os.environ.pop(link.CONFIG_VARIABLE))
    if config["version"] != link.PROTOCOL_VERSION:
        sys.exit("The framework was upgraded beyond what the running server can reload. Restart the server.")
    control, hub, connections, lifeline = (socket.socket(fileno=fd) for fd in config["sockets"])
    for sock in (control, hub, connections, lifeline):
        sock.set_inheritable(False)
    settings = Settings(**config["settings"])

    # Ctrl-C and a closing terminal signal the whole process group, but only the boss should react. The worker
    # uses a handler that does nothing, because the app's own subprocesses would inherit SIG_IGN.
    for number in link.BOSS_SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, link.BOSS_SIGNALS)
    os.register_at_fork(after_in_child=_restore_signals)
    faulthandler.register(link.STACK_SIGNAL, lifeline)
    watcher = _BossWatcher(lifeline, settings)
    watcher.start()

    # Python's default is 700, or 2,000 from 3.13 on. A few dozen requests in flight hold more objects than
    # that, and would trigger one fruitless collection after another.
    gc.set_threshold(max(gc.get_threshold()[0], 10_000))
    gc.freeze()  # so far there are only modules, which no collection and no exit needs to look through
    sys.path[:] = dict.fromkeys(map(os.path.abspath, [".", *config["path"], *sys.path]))
    distrust_stale_bytecode()
    open_to_command(os.getppid())
    loop = EventLoop(poller=settings.poller)
    asyncio.set_event_loop(loop)
    configure_logging(settings)
    try:
        make_app = import_app(config["target"], settings)
    except (Exception, SystemExit) as error:
        make_app = partial(_raise, error)

    async def serve() -> None:
        worker = Worker(lambda: wrap(make_app()), settings, hooks or Hooks(), control, hub)
        watcher.settings = worker.settings
        loop.poller.register(connections.fileno(), READ, _receiver(worker, connections))
        loop.add_signal_handler(signal.SIGTERM, worker.link.write, link.Retire())
        await worker.run()
        loop.poller.unregister(connections.fileno())

    loop.run_until_complete(serve())
    dispose(loop)
    timer = threading.Timer(_THREADS_WAIT, _abandon_threads)
    timer.daemon = True
    timer.start()
    atexit.register(timer.cancel)  # exit functions run once Python has joined its threads and process pools


def _raise(error: BaseException) -> Application:
    raise error


def _receiver(worker: Worker, sock: socket.socket) -> Callable[[int], None]:
    """The poller's callback for the socket on which the boss sends connections."""

    def acknowledge(count: int) -> None:
        worker.link.write(link.Taken(count))
        worker.link.flush()

    loop, receiver = worker.loop, handoff.Receiver(sock, acknowledge)

    def receive(events: int) -> None:
        for connection, address in receiver.take(loop.now):
            StreamChannel(connection, worker.adopt, address).attach(loop)

    return receive


class _BossWatcher(threading.Thread):
    """Makes sure that this process exits if the boss dies.

    A healthy worker notices that its control link has closed, and drains. For a worker whose loop is blocked,
    this thread waits for the lifeline socket to close, and then ends the process after --drain-timeout.

    Native code that holds the GIL would block this thread too. So the exit is made by faulthandler's timer,
    which needs no GIL, and this thread keeps postponing it. If the thread is blocked, the timer fires, but
    only after a living boss would have killed the worker anyway.
    """

    def __init__(self, lifeline: socket.socket, settings: Settings) -> None:
        super().__init__(name="lifeline", daemon=True)
        self._lifeline = lifeline
        self.settings = settings

    def run(self) -> None:
        with selectors.PollSelector() as selector:
            selector.register(self._lifeline, selectors.EVENT_READ)
            while True:
                self._exit_in(2 * (self.settings.worker_timeout or _FOR_EVER) + _REARM_INTERVAL)
                if selector.select(_REARM_INTERVAL):
                    break
        self._exit_in(0.5)

    def _exit_in(self, seconds: float) -> None:
        # The stack goes to the lifeline, since a full log pipe would block the exit that follows it.
        delay = min(seconds + self.settings.drain_timeout, _FOR_EVER)
        faulthandler.dump_traceback_later(delay, file=self._lifeline, exit=True)


def _restore_signals() -> None:
    """Give a forked child the default handling of SIGTERM.

    Otherwise `multiprocessing` could not terminate the child, and the signal would reach this worker's loop.
    """
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _abandon_threads() -> None:
    """Exit without waiting for threads. A `def` handler that outlasted the drain cannot be stopped."""
    atexit._run_exitfuncs()
    logging.shutdown()
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(0)
