"""The dev server's boss. It keeps the port open, and serves an error page while the app cannot start."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from framework.http.request import Request
from framework.http.responses import Response
from framework.server.boss.handle import WorkerHandle
from framework.server.boss.process_handle import ProcessHandle, Program
from framework.server.boss.supervisor import Supervisor
from framework.server.dev import pages
from framework.server.dev.watcher import ProjectFiles, Watcher
from framework.server.dev.worker import HOOKS, DevApplication
from framework.server.errors import StartupError
from framework.server.logs import logger
from framework.server.run import serve
from framework.server.server import Server
from framework.server.settings import Settings
from framework.web.app import App

_USUAL_PLACES = {"app.py": "app", "app/__init__.py": "app", "main.py": "main", "app/main.py": "app.main"}
_BINDS_APP = re.compile(rb"^(?:app\s*[:=]|from .* import [^#\n]*\bapp\b)", re.MULTILINE)


def develop(
    target: str | None, watch: Sequence[str] = (), ignore: Sequence[str] = (), **settings: Any
) -> None:
    """Run `framework dev` until it is stopped."""

    def changed(paths: list[str]) -> None:
        others = f" and {len(paths) - 1} more" if paths[1:] else ""
        logger.info("%s%s changed.", os.path.relpath(paths[0]), others)
        server.reload()

    try:
        files = ProjectFiles(os.getcwd(), watch, ignore)
        server = DevServer(target or find_app(), Settings.load(**settings))
        with Watcher(files, changed):
            serve(server)
    except StartupError as error:
        raise SystemExit(f"Error: {error}") from None


def find_app() -> str:
    """Find the module that defines `app`. This searches text, since the boss never imports the app."""
    if present := [path for path in _USUAL_PLACES if os.path.isfile(path)]:
        return _USUAL_PLACES[max(present, key=lambda path: bool(_BINDS_APP.search(Path(path).read_bytes())))]
    raise StartupError(
        f"There is no app.py or main.py in {os.getcwd()}. Name the app: framework dev module:app"
    )


class DevSupervisor(Supervisor):
    """Tells the old workers to drain before new ones start, so that new requests wait for the new code."""

    failure: StartupError | None = None  # while this is set, the worker serves an `_ErrorApp`
    _routes = ""

    async def start(self, again: bool = False) -> None:
        self.failure = None
        self._take_over([])
        try:
            await super().start()
        except StartupError as error:
            if not (again or error.details):  # the command is wrong, and no edit will mend that
                raise
            logger.error("%s\nSave a file to try again.", error)
            self.failure = error
            self._take_over(await self._start([1]))
        else:
            if (routes := self.dispatcher.workers[0].ready.details) != self._routes:
                logger.info("Routes:\n%s", routes)
            self._routes = routes

    async def _reload(self) -> None:
        started = self.loop.time()
        try:
            await self.start(again=True)
        except StartupError as error:
            logger.error("%s", error)
        if not self.failure:
            logger.info("Reloaded in %.2fs.", self.loop.time() - started)


class DevServer(Server):
    supervisor_class = DevSupervisor
    supervisor: DevSupervisor

    def _handle_factory(self) -> Callable[[int], WorkerHandle]:
        program = Program(str(self._app), self.settings, "framework.server.dev.worker")

        def new_handle(number: int) -> WorkerHandle:
            if failure := self.supervisor.failure:
                return self._thread_handle(number, lambda: DevApplication(_ErrorApp(failure)), HOOKS)
            return ProcessHandle(number, program)

        return new_handle


class _ErrorApp(App):
    """Answers every request with the reason why the app cannot start."""

    def __init__(self, failure: StartupError) -> None:
        super().__init__(docs=False)
        self._failure = failure

    async def respond(self, request: Request) -> Response:
        details = self._failure.details or pages.explain(str(self._failure))
        return pages.error_page(request, "The app failed to start", str(self._failure), details)
