"""The dev server's boss. It keeps the port, and answers for an app that cannot start."""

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
from framework.server.dev.files import ProjectFiles
from framework.server.dev.watcher import Watcher
from framework.server.dev.worker import HOOKS, DevApplication
from framework.server.errors import StartupError
from framework.server.logs import logger
from framework.server.run import serve
from framework.server.server import Server, thread_worker
from framework.server.settings import Settings
from framework.web.app import App

_USUAL_PLACES = {"app.py": "app", "app/__init__.py": "app", "main.py": "main", "app/main.py": "app.main"}
_BINDS_APP = re.compile(rb"^(?:app\s*[:=]|from .* import .*\bapp\b)", re.MULTILINE)


def develop(
    target: str | None, watch: Sequence[str] = (), ignore: Sequence[str] = (), **settings: Any
) -> None:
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
    """By reading, since the boss imports none of the user's code."""
    if present := [path for path in _USUAL_PLACES if os.path.isfile(path)]:
        return _USUAL_PLACES[max(present, key=lambda path: bool(_BINDS_APP.search(Path(path).read_bytes())))]
    raise StartupError(
        f"There is no app.py or main.py in {os.getcwd()}. Name the app: framework dev module:app"
    )


class DevSupervisor(Supervisor):
    """The old workers leave first, so that no request gets the old code: it waits for the new."""

    failure: StartupError | None = None  # while set, the worker is a stand-in that shows it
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
            if (routes := self.dispatcher.workers[0].details) != self._routes:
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

    def _launcher(self) -> Callable[[Supervisor, int], WorkerHandle]:
        program = Program(str(self._app), "framework.server.dev.worker")
        loop = self._group(1, "stand-in").next()

        def launch(supervisor: Supervisor, number: int) -> WorkerHandle:
            if failure := self.supervisor.failure:
                return thread_worker(supervisor, number, loop, DevApplication(_StandIn(failure)), HOOKS)
            return ProcessHandle(supervisor, number, program)

        return launch


class _StandIn(App):
    """Answers every request with the reason why the app cannot start."""

    def __init__(self, failure: StartupError) -> None:
        super().__init__(docs=False)
        self._failure = failure

    async def respond(self, request: Request) -> Response:
        details = self._failure.details or pages.explain(str(self._failure))
        return pages.error_page(request, "The app failed to start", str(self._failure), details)
