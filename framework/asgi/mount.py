"""Calling an ASGI application: its lifespan, and the scope of each request."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any
from urllib.parse import unquote

from framework import counters
from framework.asgi.http import HttpCall, PipedCall
from framework.asgi.lifespan import lifespan
from framework.asgi.types import AsgiApp, takes_arguments
from framework.asgi.websocket import WebSocketCall
from framework.http.errors import too_large
from framework.http.request import Request
from framework.http.responses import Response
from framework.websocket.handshake import check_handshake


class Mount:
    def __init__(self, application: AsgiApp, alone: bool = False) -> None:
        if not takes_arguments(application, 3):
            raise TypeError(
                f"mount takes an ASGI application, called with (scope, receive, send), not {application!r}. "
                "Wrap a WSGI one in asgiref's WsgiToAsgi. For a Router use include_router, "
                "and for a directory use static."
            )
        self._application = application
        self._alone = alone
        self._states: dict[asyncio.AbstractEventLoop, dict[str, Any]] = {}

    def __repr__(self) -> str:
        name = getattr(self._application, "__name__", type(self._application).__name__)
        return f"the {name}" if self._alone else f"the mounted {name}"

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        async with lifespan(self._application, repr(self)) as self._states[loop]:
            try:
                yield
            finally:
                del self._states[loop]

    def __call__(self, request: Request, root_path: str = "", piped: bool = False) -> Awaitable[Response]:
        """With `piped`, the response is returned for middleware. Otherwise it goes straight to the client."""
        exchange, head, runner = request.exchange, request.head, request.work.runner
        if client := exchange.direct_client:
            secure, prefix = exchange.config.secure, exchange.config.root_path
        else:
            address, secure, _, prefix = exchange.source
            client = (address.host, address.port) if address.host else None
        path, _, query = head.target.partition("?")
        if prefix:  # in ASGI, `path` has the root path in it
            path, root_path = prefix + path, unquote(prefix) + root_path
        scope: dict[str, Any] = {
            "type": "http",
            # From 2.4 on Starlette does not listen for a disconnect, so a quiet stream outlives its client.
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "http_version": head.version,
            "method": head.method,
            "scheme": "https" if secure else "http",
            "path": unquote(path) if "%" in path else path,
            "raw_path": path.encode(),
            "query_string": query.encode(),
            "root_path": root_path,
            "headers": head.fields.copy(),
            "client": client,
            "server": exchange.server,
            "state": {**(vars(request.state) if piped else runner.state), **self._states[runner.loop]},
        }
        if runner.observers or counters.enabled:
            scope |= request.asgi_scope or {}
            request.asgi_route = partial(_chosen_route, scope, root_path)
        if head.offers_websocket:
            check_handshake(request)
            del scope["method"]
            scope |= {
                "type": "websocket",
                "asgi": {"version": "3.0", "spec_version": "2.5"},
                "scheme": "wss" if secure else "ws",
                "subprotocols": request.headers.split("sec-websocket-protocol"),
                "extensions": {"websocket.http.response": {}},
            }
            return WebSocketCall(request, self._application, scope).answer()
        if head.length and head.length > request.body_limit:
            raise too_large(request.body_limit)
        if piped:
            return PipedCall(request, self._application, scope).start()
        return HttpCall(request, exchange, not self._alone).run(self._application, scope)


def _chosen_route(scope: dict[str, Any], root_path: str) -> str | None:
    """The pattern of the route that Starlette or FastAPI has chosen. ASGI has no standard place for it."""
    # For a route of an included router, only FastAPI's own key has the router's prefix.
    route = scope.get("fastapi", {}).get("effective_route_context") or scope.get("route")
    if not isinstance(path := getattr(route, "path", None), str):
        return None
    # The application's own mounts add to `root_path`. If they took parameters, that text is the client's, and
    # as a metric's label it could take any number of values.
    prefix = str(scope["root_path"]).removeprefix(root_path)
    return (prefix if _is_mounted_at(scope.get("router"), prefix) else "") + path


def _is_mounted_at(router: Any, prefix: str) -> bool:
    """Whether the paths of a chain of mounts, as the application wrote them, make up `prefix`."""
    return not prefix or any(
        prefix.startswith(each.path) and _is_mounted_at(each, prefix.removeprefix(each.path))
        for each in getattr(router, "routes", ())
        if hasattr(each, "routes") and hasattr(each, "path")
    )
