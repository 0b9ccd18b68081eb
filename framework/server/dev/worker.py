"""The dev server's worker: an ordinary one that says more about what goes wrong."""

import time
from collections.abc import AsyncIterator, Awaitable, Sequence
from dataclasses import replace

from framework.application import Application
from framework.http.request import Request
from framework.http.responder import report_crash
from framework.http.responses import Response
from framework.http.sse import EventSourceResponse
from framework.inspector.report import Query, Report
from framework.inspector.worker import current_inspector
from framework.loop.event_loop import running_loop
from framework.runner import Runner
from framework.server import worker_process
from framework.server.dev import pages
from framework.server.dev.watchdog import Watchdog
from framework.server.errors import StartupError, users_traceback
from framework.server.hooks import Hooks
from framework.web.app import App
from framework.web.openapi.routes import add_docs, has_root_mount
from framework.web.route import Route
from framework.websocket.messages import RESTARTING
from framework.websocket.websocket import WebSocket


def main() -> None:
    worker_process.main(replace(HOOKS, on_ready=_on_ready), DevApplication)


class DevApplication:
    """Wraps an application to turn `/docs` on and to add the inspector's route and the reload socket.

    An error page connects to that socket, and reloads itself when it is closed by a reload. It is closed at
    once if this worker started after the time that the page gives as `since`.
    """

    def __init__(self, app: Application) -> None:
        self.routes: Sequence[Route] = ()
        if isinstance(app, App):
            self.routes = app.routes
            if app.docs or (app.docs is None and not has_root_mount(app)):
                add_docs(app, True, guarded=False)
        self.pipeline_hooks, self.setting_defaults = app.pipeline_hooks, app.setting_defaults
        self.running = app.running
        self._app, self._dev_routes, self._started_at = app, App(), time.time()
        self._dev_routes.get(pages.INSPECTOR_PATH)(_stream_reports)

        @self._dev_routes.websocket(pages.RELOAD_PATH)
        async def await_reload(ws: WebSocket, since: float) -> None:
            await (ws.close(RESTARTING) if since < self._started_at else ws.wait_closed())

    def respond(self, request: Request) -> Awaitable[Response]:
        if request.path == "/openapi.json":
            return self._advertise_reload_socket(request)
        is_ours = request.head.offers_websocket and request.path == pages.RELOAD_PATH
        is_ours |= request.path == pages.INSPECTOR_PATH
        return (self._dev_routes if is_ours else self._app).respond(request)

    async def _advertise_reload_socket(self, request: Request) -> Response:
        """Tell the `/docs` page where the reload socket is, so that it can follow edits too."""
        response = await self._app.respond(request)
        response.headers["x-framework-reload"] = f"{pages.RELOAD_PATH}?since={self._started_at}"
        return response


async def _stream_reports(user: str | None = None, room: str | None = None) -> Response:
    """The inspector's page at `/docs` reads one report after another from this route."""

    async def reports() -> AsyncIterator[Report]:
        while inspector := current_inspector.get(None):  # only an `App` has one
            yield await inspector.ask(Query(user, room, limit=100, sample=0.5))

    return EventSourceResponse(reports())


def _on_ready(app: Application, runner: Runner) -> str:
    """Start the watchdog, and return the list of routes for the boss to print."""
    if inspector := current_inspector.get(None):
        inspector.format_crash = lambda error: "".join(users_traceback(error).format())
    routes = app.routes if isinstance(app, DevApplication) else ()
    Watchdog(running_loop(), routes).start()
    return _list_routes(routes)


def _show_crash(request: Request, error: BaseException) -> Response:
    report_crash(request, error)
    text = "".join(users_traceback(error).format())
    details = pages.render(error, request.route and request.route.handler)
    return pages.error_page(request, f"{request.head.summary} failed", text, details)


def _list_routes(routes: Sequence[Route]) -> str:
    width = max((len(route.path) for route in routes), default=0)
    lines = []
    for route in routes:
        methods = ",".join(route.methods).upper().strip("<>")
        lines.append(f"  {methods:9}  {route.path:{width}}  {route.name}".rstrip())
    return "\n".join(lines) or "  none"


HOOKS = Hooks(
    on_failure=lambda error: "" if isinstance(error, StartupError) else pages.render(error),
    on_crash=_show_crash,
    head_delay=0.25,  # so that a stream which fails at once gets an error page
    allow_loopback_origins=True,
    # After an edit, no request may reach the old code. So no connection is reused, and those that a browser
    # opened in advance are closed soon after the reload.
    keep_alive=False,
    shutdown_after_restart=1.0,
)
