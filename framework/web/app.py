"""The application: routes, and what surrounds them for the life of a worker."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from framework.channel import ChannelPipeline
from framework.http.errors import HTTPException
from framework.http.request import Request
from framework.http.responses import RedirectResponse, Response
from framework.web.router import Router
from framework.web.routing import WEBSOCKET
from framework.websocket.handshake import OriginPolicy

PipelineHook = TypeVar("PipelineHook", bound=Callable[[ChannelPipeline], object])


class App(Router):
    """`lifespan(app)` is an async context manager, entered once on each worker loop.

    `allow_origins` lists the other sites whose pages may open WebSockets here.
    """

    def __init__(
        self, *, lifespan: Callable[["App"], Any] | None = None, allow_origins: Iterable[str] = ()
    ) -> None:
        super().__init__()
        self.origins = OriginPolicy(allow_origins)
        self.pipeline_hooks: list[Callable[[ChannelPipeline], object]] = []
        self._lifespan = asynccontextmanager(lifespan) if inspect.isasyncgenfunction(lifespan) else lifespan

    def pipeline(self, hook: PipelineHook) -> PipelineHook:
        """Call `hook` with each new connection's pipeline, once the built-in stages are in it."""
        if inspect.iscoroutinefunction(hook):
            raise TypeError("A pipeline hook runs before the first byte is read, so it must be a plain def.")
        self.pipeline_hooks.append(hook)
        return hook

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Mapping[str, Any]]:
        """Entered by each worker around its serving. Gives what `request.state` starts with."""
        if self._lifespan is None:
            yield {}
            return
        async with self._lifespan(self) as state:
            if state is not None and not isinstance(state, Mapping):
                raise TypeError(f"A lifespan yields a dict or nothing, not a {type(state).__name__}.")
            yield state or {}

    def respond(self, request: Request) -> Awaitable[Response]:
        request.app = self
        head = request.head
        path = head.target.partition("?")[0]
        found = self._table.match(WEBSOCKET, path) if head.offers_websocket else None
        if not (found := found or self._table.match(head.method, path)):
            request.path_params = {}
            return self._unmatched(request)
        route, request.path_params = found
        request.route, request.max_body_size = route, route.max_body_size
        return route.endpoint(request)

    async def _unmatched(self, request: Request) -> Response:
        path, mark, query = request.head.target.partition("?")
        methods = self._table.methods(path)
        if WEBSOCKET in methods and (request.method == "GET" or len(methods) == 1):
            raise HTTPException(426, "This path serves WebSockets only.", {"upgrade": "websocket"})
        if methods:
            raise HTTPException(405, headers={"allow": ", ".join(sorted(methods - {WEBSOCKET}))})
        other = path.removesuffix("/") if path.endswith("/") else path + "/"
        if self._table.methods(other) and not other.startswith("//"):  # that would name another host
            return RedirectResponse(other + mark + query, 308)
        raise HTTPException(404)
