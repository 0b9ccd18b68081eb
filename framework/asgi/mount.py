"""An ASGI application at a path."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import unquote

from framework.asgi.http import HttpExchange
from framework.asgi.lifespan import lifespan
from framework.asgi.types import Application
from framework.asgi.websocket import WebSocketExchange
from framework.http.request import Request
from framework.http.responses import Response


class Mount:
    def __init__(self, application: Application) -> None:
        try:
            inspect.signature(application).bind("scope", "receive", "send")
        except TypeError:
            raise TypeError(
                f"mount takes an ASGI application, called with (scope, receive, send), not {application!r}. "
                "Wrap a WSGI one in asgiref's WsgiToAsgi. For a Router use include_router, "
                "and for a directory use static."
            ) from None
        self._application = application
        self._states: dict[asyncio.AbstractEventLoop, dict[str, Any]] = {}

    def __repr__(self) -> str:
        return f"the mounted {getattr(self._application, '__name__', type(self._application).__name__)}"

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        loop = asyncio.get_running_loop()
        async with lifespan(self._application, repr(self)) as self._states[loop]:
            try:
                yield
            finally:
                del self._states[loop]

    def __call__(self, root_path: str, request: Request) -> Awaitable[Response]:
        url, channel = request.url, request.channel
        server = channel.local_address
        scope = {
            "http_version": request.head.version,
            "scheme": url.scheme,
            "path": unquote(url.path),
            "raw_path": url.path.encode(),
            "query_string": url.query.encode(),
            "root_path": root_path,
            "headers": list(request.headers.raw),
            "client": tuple(request.client) if request.client.host else None,
            "server": server[:2] if isinstance(server, tuple) else server and (server, None),
            "state": vars(request.state) | self._states[channel.loop],
        }
        exchange = WebSocketExchange(request) if request.head.offers_websocket else HttpExchange(request)
        return exchange.answer(self._application, scope)
