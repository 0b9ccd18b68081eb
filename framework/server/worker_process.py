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
from framework.inspector.control import open_to_command
from framework.loop import EventLoop
from framework.loop.group import dispose
from framework.loop.poller import READ
from framework.server.hooks import Hooks
from framework.server.ipc import link
from framework.server.loader import distrust_stale_bytecode, load_app
from framework.server.logs import configure_logging
from framework.server.settings import Settings
from framework.server.worker.intake import Intake
from framework.server.worker.worker import Worker

_REARM_INTERVAL = 2.0  # seconds between resets of the timer in `_exit_without_boss`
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
    # A boss from an earlier release may send a setting that no longer exists.
    known = {field.name for field in fields(Settings)}
    settings = Settings(**{name: value for name, value in config["settings"].items() if name in known})

    # Ctrl-C and a closing terminal signal the whole process group, but only the boss should react. The worker
    # uses a handler that does nothing, because the app's own subprocesses would inherit SIG_IGN.
    for number in link.BOSS_SIGNALS:
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, link.BOSS_SIGNALS)
    os.register_at_fork(after_in_child=_restore_signals)
    faulthandler.register(link.STACK_SIGNAL, lifeline)
    threading.Thread(
        target=_exit_without_boss, args=(lifeline, settings), name="lifeline", daemon=True
    ).start()

    # 2000 is Python 3.13's default. At the older 700, one busy turn of the loop triggers a collection.
    gc.set_threshold(max(gc.get_threshold()[0], 2000))
    sys.path[:] = dict.fromkeys(map(os.path.abspath, [".", *config["path"], *sys.path]))
    distrust_stale_bytecode()
    open_to_command(os.getppid())
    loop = EventLoop(poller=settings.poller)
    asyncio.set_event_loop(loop)
    app: Application | BaseException
    try:
        app = wrap(load_app(config["target"], settings))
    except (Exception, SystemExit) as error:
        app = error
    loop.run_until_complete(_serve(app, hooks or Hooks(), settings, control, hub, connections))
    dispose(loop)
    timer = threading.Timer(_THREADS_WAIT, _abandon_threads)
    timer.daemon = True
    timer.start()
    atexit.register(timer.cancel)  # exit functions run once Python has joined its threads and process pools


async def _serve(
    app: Application | BaseException,
    hooks: Hooks,
    settings: Settings,
    control: socket.socket,
    hub: socket.socket,
    connections: socket.socket,
) -> None:
    configure_logging(settings)  # after the import, so that the app's own logging set-up takes priority
    worker = Worker(settings, hooks, control, hub)
    if isinstance(app, BaseException):
        worker.fail(app)
        return

    intake = Intake(worker, connections)
    worker.loop.poller.register(connections.fileno(), READ, intake.take)
    worker.loop.add_signal_handler(signal.SIGTERM, worker.link.write, link.Retire())
    await worker.run(app)
    worker.loop.poller.unregister(connections.fileno())


def _exit_without_boss(lifeline: socket.socket, settings: Settings) -> None:
    """Make sure that this process exits if the boss dies. This runs in a thread of its own.

    A healthy worker notices that its control link has closed, and drains. For a worker whose loop is blocked,
    this thread waits for the lifeline socket to close, and then ends the process after --drain-timeout.

    Native code that holds the GIL would block this thread too. So the exit is made by faulthandler's timer,
    which needs no GIL, and this thread keeps postponing it. If the thread is blocked, the timer fires, but
    only after a living boss would have killed the worker anyway.
    """

    def exit_in(seconds: float) -> None:
        # The stack goes to the lifeline, since a full log pipe would block the exit that follows it.
        delay = min(seconds + settings.drain_timeout, _FOR_EVER)
        faulthandler.dump_traceback_later(delay, file=lifeline, exit=True)

    with selectors.PollSelector() as selector:
        selector.register(lifeline, selectors.EVENT_READ)
        while True:
            exit_in(2 * (settings.worker_timeout or _FOR_EVER) + _REARM_INTERVAL)
            if selector.select(_REARM_INTERVAL):
                break
    exit_in(0.5)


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
