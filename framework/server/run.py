"""Running a server in the foreground, under the control of signals."""

import os
import signal
import threading
from concurrent.futures import CancelledError, Future, wait
from contextlib import ExitStack, suppress
from typing import Any

from framework.asgi.types import AsgiApp
from framework.inspector.control import open_to_command
from framework.server.descriptors import raise_limit
from framework.server.errors import StartupError
from framework.server.loader import importing
from framework.server.logs import configure_logging, logger
from framework.server.server import Server
from framework.server.settings import Settings
from framework.web.app import App

_SIGNAL_CHECK_INTERVAL = 0.2


def run(app: str | App | AsgiApp, **settings: Any) -> None:
    """Serve `"module:app"` until SIGINT or SIGTERM. The keywords are the flags of `framework run`.

    With `worker_type="thread"`, `app` can also be the app object. A failure to start raises `SystemExit`.
    """
    try:
        if importing.get():
            raise StartupError("framework.run() ran on import. Put it under 'if __name__ == \"__main__\":'.")
        serve(Server(app, Settings.load(**settings)))
    except StartupError as error:
        if importing.get():
            raise
        raise SystemExit(f"Error: {error}") from None


def serve(server: Server) -> None:
    """Run `server` until it has stopped. In the main thread, signals stop and reload it."""
    raise_limit()
    open_to_command(os.getpid())  # for thread workers
    configure_logging(server.settings)
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            _handle_signals(server, stack)
        stack.callback(server.close)
        server.start()
        with suppress(CancelledError):
            _wait_for(server.started)
            _announce(server)
        _wait_for(server.stopped)
        if server.supervisor.failed:
            logger.error("Stopped, but the shutdown failed.")
            raise SystemExit(1)
        logger.info("Stopped.")


def _wait_for(future: Future[None]) -> None:
    """Wait in short steps, so that signal handlers get to run.

    Python runs them only in the main thread, and a signal delivered to another thread does not wake it.
    """
    while not future.done():
        wait([future], _SIGNAL_CHECK_INTERVAL)
    future.result()


def _announce(server: Server) -> None:
    settings = server.settings
    workers = f"{settings.workers} {settings.worker_type} worker{'s' * (settings.workers > 1)}"
    logger.info(
        "Serving on %s with %s and the %s codecs (pid %d). Press Ctrl-C to stop.",
        *(server.url, workers, server.codecs, os.getpid()),
    )
    if server.metrics_url:
        logger.info("Metrics are at %s", server.metrics_url)


def _handle_signals(server: Server, stack: ExitStack) -> None:
    def stop(number: int, _: object) -> None:
        for each in (signal.SIGINT, signal.SIGTERM):
            signal.signal(each, kill)
        server.stop(delayed=number == signal.SIGTERM)

    def kill(number: int, _: object) -> None:
        server.kill()
        os._exit(128 + number)

    handlers = {signal.SIGINT: stop, signal.SIGTERM: stop, signal.SIGHUP: lambda *_: server.reload()}
    for number, handler in handlers.items():
        stack.callback(signal.signal, number, signal.signal(number, handler))
