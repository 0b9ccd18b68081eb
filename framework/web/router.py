"""Declaring routes."""

from collections.abc import Callable, Iterable
from typing import Any, TypedDict, TypeVar, Unpack

from framework.web.endpoints import http_endpoint, websocket_endpoint
from framework.web.routing import WEBSOCKET, Route, RouteTable

Handler = TypeVar("Handler", bound=Callable[..., Any])


class RouteOptions(TypedDict, total=False):
    status_code: int
    max_body_size: int


class Router:
    def __init__(self) -> None:
        self.routes: list[Route] = []
        self._table = RouteTable()

    def route(
        self,
        path: str,
        methods: Iterable[str] = ("GET",),
        *,
        status_code: int | None = None,
        max_body_size: int | None = None,
    ) -> Callable[[Handler], Handler]:
        """Serve `path` for any of `methods`. A plain `def` handler runs in a thread pool."""
        names = tuple(method.upper() for method in ([methods] if isinstance(methods, str) else methods))

        def register(handler: Handler) -> Handler:
            self._add(Route(path, names, handler, http_endpoint(handler, path, status_code), max_body_size))
            return handler

        return register

    def get(self, path: str, **options: Unpack[RouteOptions]) -> Callable[[Handler], Handler]:
        return self.route(path, "GET", **options)

    def post(self, path: str, **options: Unpack[RouteOptions]) -> Callable[[Handler], Handler]:
        return self.route(path, "POST", **options)

    def put(self, path: str, **options: Unpack[RouteOptions]) -> Callable[[Handler], Handler]:
        return self.route(path, "PUT", **options)

    def patch(self, path: str, **options: Unpack[RouteOptions]) -> Callable[[Handler], Handler]:
        return self.route(path, "PATCH", **options)

    def delete(self, path: str, **options: Unpack[RouteOptions]) -> Callable[[Handler], Handler]:
        return self.route(path, "DELETE", **options)

    def head(self, path: str, **options: Unpack[RouteOptions]) -> Callable[[Handler], Handler]:
        return self.route(path, "HEAD", **options)

    def options(self, path: str, **options: Unpack[RouteOptions]) -> Callable[[Handler], Handler]:
        return self.route(path, "OPTIONS", **options)

    def websocket(self, path: str) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self._add(Route(path, (WEBSOCKET,), handler, websocket_endpoint(handler, path)))
            return handler

        return register

    def _add(self, route: Route) -> None:
        self._table.add(route)
        self.routes.append(route)
