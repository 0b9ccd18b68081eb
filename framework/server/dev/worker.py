"""The dev server's worker: an ordinary one that says more about what goes wrong."""

import time
from collections.abc import Awaitable

from framework.http.request import Request
from framework.http.responses import Response
from framework.http.service import report_crash
from framework.server import worker_process
from framework.server.dev import pages
from framework.server.dev.watchdog import Watchdog
from framework.server.errors import StartupError
from framework.server.loader import users_traceback
from framework.server.worker.worker import Prepare, Worker
from framework.web.app import App
from framework.web.route import Endpoint
from framework.websocket.messages import RESTARTING
from framework.websocket.websocket import WebSocket

_LAST_CALL = 1.0


def main() -> None:
    worker_process.main(DevWorker)


class DevWorker(Worker):
    async def run(self, app: App, prepare: Prepare | None = None) -> None:
        app.docs = app.docs is not False
        await super().run(app, lambda worker: equip(worker, app.respond))

    def _leave(self, restart: bool) -> None:
        super()._leave(restart)
        # Browsers open connections ahead of need, and a request on one of those would get the old code.
        self.loop.call_later(_LAST_CALL, super()._leave, False)

    def _started(self, app: App) -> str:
        Watchdog(self.loop, app).start()
        return _list_routes(app)

    def _failed(self, error: BaseException) -> str:
        return "" if isinstance(error, StartupError) else pages.render(error)


def equip(worker: Worker, respond: Endpoint) -> None:
    """Serve `respond`, and the WebSocket on which an error page waits for new code."""
    born, own = time.time(), App()

    @own.websocket(pages.RELOAD_PATH)
    async def await_reload(ws: WebSocket, since: float) -> None:
        await (ws.close(RESTARTING) if since < born else ws.wait_closed())

    def respond_once(request: Request) -> Awaitable[Response]:
        if request.head.offers_websocket:
            return (own.respond if request.path == pages.RELOAD_PATH else respond)(request)
        request.head.keep_alive = False  # or the next request could reach this worker after an edit
        return respond(request)

    service = worker.assembly.service
    service.respond, service.on_crash = respond_once, _show_crash
    service.allow_loopback_origins = True


def _show_crash(request: Request, error: BaseException) -> Response:
    report_crash(request, error)
    text = "".join(users_traceback(error).format())
    return pages.error_page(request, f"{request.method} {request.path} failed", text, pages.render(error))


def _list_routes(app: App) -> str:
    width = max((len(route.path) for route in app.routes), default=0)
    lines = []
    for route in app.routes:
        methods = ",".join(route.methods).upper().strip("<>")
        lines.append(f"  {methods:9}  {route.path:{width}}  {route.name}".rstrip())
    return "\n".join(lines) or "  none"
