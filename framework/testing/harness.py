"""The server behind a test client, and the exceptions that its handlers have raised."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Collection, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

import httpx

from framework.application import Application
from framework.asgi.types import AsgiApp
from framework.http.errors import HTTPException
from framework.http.request import Request
from framework.http.responder import report_crash
from framework.http.responses import Response, error_response
from framework.runner import Runner, Work
from framework.server.errors import StartupError
from framework.server.hooks import Hooks
from framework.server.server import Server
from framework.server.settings import Settings
from framework.web.app import App

# A test may stop in a debugger, or leave a WebSocket unread while it does something else.
_DEFAULTS = {"access_log": False, "worker_timeout": 0, "ping_timeout": 0, "drain_timeout": 5}
_FIXED = {"host": "127.0.0.1", "port": 0, "uds": None, "worker_type": "thread", "certfile": None}
# The seconds for which a test waits for a closed WebSocket's handler, a replaced worker or its last jobs.
_GRACE = 1.0


class Harness:
    """Runs the app on a free loopback port. With `keep_crashes`, `check` raises what its handlers raised."""

    def __init__(
        self, app: App | AsgiApp, settings: dict[str, Any], secure: bool, keep_crashes: bool
    ) -> None:
        if fixed := sorted(settings.keys() & _FIXED.keys()):
            raise TypeError(f"A test client chooses {fixed[0]} itself. For a host or https, set base_url.")
        self._app = app
        self._hooks = Hooks(
            on_ready=self._note_runner,
            on_failure=self._note_failure,
            on_crash=self._keep_crash if keep_crashes else report_crash,
            secure=secure,
            shutdown_job_timeout=_GRACE,
        )
        self._keeps_crashes = keep_crashes
        self.settings = Settings.parse(_DEFAULTS | settings | _FIXED, {})
        self._runners: list[Runner] = []
        self._failures: list[BaseException] = []  # of the app's start or shutdown
        self._crashes: deque[BaseException] = deque()
        self._lock = Lock()
        self.port = 0  # until it has started
        self.reloads = 0

    def start(self) -> None:
        with self._lock, self._unwrapping_failures():
            if not self.port:
                self._server = Server(self._app, self.settings, self._hooks).__enter__()
                self.port = self._server.listener.address[1]

    def reload(self) -> None:
        """Replace the workers, and give the old ones a moment to finish."""
        self.start()
        exits = {worker.exited for worker in self._server.supervisor.workers.copy()}
        with self._unwrapping_failures():
            self._server.replace_thread_workers().result()
        self.reloads += 1
        wait_briefly(exits)
        self.check()

    @contextmanager
    def _unwrapping_failures(self) -> Iterator[None]:
        """If the app fails to start, raise its own exception in place of the server's description of it."""
        try:
            yield
        except StartupError as error:
            failure, *_ = *self._failures, error
        else:
            return
        self._failures.clear()
        raise failure

    def stop(self) -> None:
        if self.port:
            self._server.close()
            self._crashes.extend(self._failures)
            self._failures.clear()
            self._runners.clear()
            self.check()

    def check(self) -> None:
        """Raise the oldest exception of a handler that has not been raised here before."""
        if self._crashes:
            raise self._crashes.popleft()

    @contextmanager
    def checked(self) -> Iterator[None]:
        """A handler's exception takes the place of the 500 or the broken connection that it caused."""
        try:
            yield
        except httpx.TransportError:
            self.check()
            raise
        self.check()

    def redirect_here(self, request: httpx.Request) -> httpx.Request:
        """Whatever host a request names, in its URL or through a redirect, it goes to this server."""
        url = request.url.copy_with(scheme="http", host="127.0.0.1", port=self.port)
        return httpx.Request(
            request.method, url, headers=request.headers, stream=request.stream, extensions=request.extensions
        )

    def handlers(self) -> set[asyncio.Task[None]]:
        """The tasks of the handlers that are running now, on all workers."""
        return {task for runner in self._runners for task in runner.tasks.copy()}

    def _note_runner(self, app: Application, runner: Runner) -> str:
        self._runners.append(runner)
        if self._keeps_crashes:
            runner.observers = (*runner.observers, self._keep_job_crash)
        return ""

    async def _keep_job_crash(self, work: Work) -> AsyncGenerator[None]:
        if work.kind == "job":
            try:
                yield
            except Exception as error:
                error.add_note(f"{work} raised this.")
                self._crashes.append(error)

    def _note_failure(self, error: BaseException) -> str:
        self._failures.append(error)
        return ""

    def _keep_crash(self, request: Request, error: BaseException) -> Response:
        error.add_note(f"Raised by the handler of {request.method} {request.path}")
        self._crashes.append(error)
        return error_response(HTTPException(500))


def wait_briefly(futures: Collection[asyncio.Future[Any]]) -> None:
    """Wait up to `_GRACE` for the futures of other threads' loops. Those loops may close meanwhile."""
    deadline = time.monotonic() + _GRACE
    while not all(future.done() for future in futures) and time.monotonic() < deadline:
        time.sleep(0.001)
