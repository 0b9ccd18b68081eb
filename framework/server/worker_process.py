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
from dataclasses import fields

from framework.application import Application
from framework.loop import EventLoop
from framework.loop.group import dispose
from framework.loop.poller import READ
from framework.server.hooks import Hooks
from framework.server.ipc import link
from framework.server.ipc.launch import BOSS_SIGNALS, ORDERS_VARIABLE, STACK_SIGNAL
from framework.server.loader import distrust_stale_bytecode, load_app
from framework.server.logs import configure_logging
from framework.server.settings import Settings
from framework.server.worker.intake import Intake
from framework.server.worker.worker import Worker

_WINDING_INTERVAL = 2.0
_FOR_EVER = 1e9
_THREADS_WAIT = 0.5


def main(hooks: Hooks | None = None, wrap: Callable[[Application], Application] = lambda app: app) -> None:
    orders = json.loads(os.environ.pop(ORDERS_VARIABLE))
    if orders["version"] != link.PROTOCOL_VERSION:
        sys.exit("The framework was upgraded beyond what the running server can reload. Restart the server.")
    control, hub, connections, lifeline = (socket.socket(fileno=fd) for fd in orders["sockets"])
    for sock in (control, hub, connections, lifeline):
        sock.set_inheritable(False)
    known = {field.name for field in fields(Settings)}
    settings = Settings(**{name: value for name, value in orders["settings"].items() if name in known})

    # Ctrl-C and a closing terminal signal the whole group, and only the boss is to act. Unlike SIG_IGN,
    # a handler is not inherited by the app's own subprocesses.
    for number in BOSS_SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, BOSS_SIGNALS)
    os.register_at_fork(after_in_child=_restore_signals)
    faulthandler.register(STACK_SIGNAL, lifeline)
    threading.Thread(target=_outlive_no_boss, args=(lifeline, settings), name="lifeline", daemon=True).start()

    # Python 3.13's threshold. Under the older 700, the requests of one busy turn set off a collection.
    gc.set_threshold(max(gc.get_threshold()[0], 2000))
    sys.path[:] = dict.fromkeys(map(os.path.abspath, [".", *orders["path"], *sys.path]))
    distrust_stale_bytecode()
    loop = EventLoop(poller=settings.poller)
    asyncio.set_event_loop(loop)
    app: Application | BaseException
    try:
        app = wrap(load_app(orders["target"], settings))
    except (Exception, SystemExit) as error:
        app = error
    loop.run_until_complete(_serve(app, hooks or Hooks(), settings, control, hub, connections))
    dispose(loop)
    impatience = threading.Timer(_THREADS_WAIT, _abandon_threads)
    impatience.daemon = True
    impatience.start()
    atexit.register(impatience.cancel)  # which runs once Python has joined its threads and process pools


async def _serve(
    app: Application | BaseException,
    hooks: Hooks,
    settings: Settings,
    control: socket.socket,
    hub: socket.socket,
    connections: socket.socket,
) -> None:
    configure_logging(settings)  # after the import, so that an app that sets logging up has its way
    worker = Worker(settings, hooks, control, hub)
    if isinstance(app, BaseException):
        worker.fail(app)
        return

    intake = Intake(worker, connections)
    worker.loop.poller.register(connections.fileno(), READ, intake.take)
    worker.loop.add_signal_handler(signal.SIGTERM, worker.link.write, link.Retire())
    await worker.run(app)
    worker.loop.poller.unregister(connections.fileno())


def _outlive_no_boss(lifeline: socket.socket, settings: Settings) -> None:
    """A worker drains when its link closes. This ends one that is too stuck to notice.

    Code that holds the GIL would stop this thread too, so faulthandler's timer, which needs no GIL, is
    kept wound up to a time by which a living boss would have killed such a worker.
    """

    def exit_in(seconds: float) -> None:
        # The stack goes to the lifeline, since a full log pipe would block the exit that follows it.
        delay = min(seconds + settings.drain_timeout, _FOR_EVER)
        faulthandler.dump_traceback_later(delay, file=lifeline, exit=True)

    with selectors.PollSelector() as selector:
        selector.register(lifeline, selectors.EVENT_READ)
        while True:
            exit_in(2 * (settings.worker_timeout or _FOR_EVER) + _WINDING_INTERVAL)
            if selector.select(_WINDING_INTERVAL):
                break
    exit_in(0.5)


def _restore_signals() -> None:
    """Or `multiprocessing` could not terminate its children, and this worker would take their signals."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _abandon_threads() -> None:
    """Leave without waiting for threads: a `def` handler that outlasted the drain cannot be stopped."""
    atexit._run_exitfuncs()
    logging.shutdown()
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(0)
