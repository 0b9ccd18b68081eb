"""Declaring routes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, TypedDict, TypeVar, Unpack

from framework.web.endpoints import http_endpoint, websocket_endpoint
from framework.web.middleware.layers import check_middleware
from framework.web.route import WEBSOCKET, Middleware, Route, as_tuple, placeholders
from framework.web.static import StaticFiles

Handler = TypeVar("Handler", bound=Callable[..., Any])

_METHOD = re.compile(r"[-A-Z]+")


class RouteOptions(TypedDict, total=False):
    name: str
    status_code: int
    max_body_size: int
    tags: Iterable[str]
    include_in_schema: bool


class Router:
    """A group of routes for an app to include. `middleware` runs around these alone, inside the app's."""

    def __init__(self, *, middleware: Iterable[Middleware] = ()) -> None:
        self.routes: list[Route] = []
        self._own_middleware = tuple(map(check_middleware, middleware))
        self._includers: list[tuple[Router, str]] = []  # with their prefixes

    def route(
        self,
        path: str,
        methods: Iterable[str] = ("GET",),
        *,
        name: str = "",
        status_code: int | None = None,
        max_body_size: int | None = None,
        tags: Iterable[str] = (),
        include_in_schema: bool = True,
    ) -> Callable[[Handler], Handler]:
        """Serve `path` for any of `methods`. A plain `def` handler runs in a thread pool."""
        _check_path(path)
        verbs = tuple(method.upper() for method in as_tuple(methods))
        if not verbs or not all(map(_METHOD.fullmatch, verbs)):
            raise ValueError(f"The methods of {path} are a list like ['GET', 'POST'], not {methods!r}.")
        if status_code is not None and status_code not in range(200, 600):
            raise ValueError(f"The status_code of {path} must be from 200 to 599, not {status_code!r}.")
        if max_body_size is not None and (not isinstance(max_body_size, int | float) or max_body_size < 0):
            raise ValueError(f"The max_body_size of {path} is a number of bytes, not {max_body_size!r}.")

        def register(handler: Handler) -> Handler:
            route = Route(
                path,
                verbs,
                handler,
                lambda whole_path: http_endpoint(handler, whole_path, status_code),
                name=name,
                status_code=status_code,
                max_body_size=max_body_size,
                tags=as_tuple(tags),
                include_in_schema=include_in_schema,
            )
            self._add(route)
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

    def websocket(
        self, path: str, *, name: str = "", tags: Iterable[str] = (), include_in_schema: bool = True
    ) -> Callable[[Handler], Handler]:
        _check_path(path)

        def register(handler: Handler) -> Handler:
            route = Route(
                path,
                (WEBSOCKET,),
                handler,
                partial(websocket_endpoint, handler),
                name=name,
                tags=as_tuple(tags),
                include_in_schema=include_in_schema,
            )
            self._add(route)
            return handler

        return register

    def static(
        self,
        path: str,
        directory: str | PathLike[str],
        *,
        name: str = "static",
        cache_control: str = "no-cache",
    ) -> None:
        """Serve the files in `directory` under `path`. `url_for(name, path=...)` gives a file's URL."""
        files = StaticFiles(directory, cache_control)
        pattern = as_prefix(path) + "/{path:path}"
        self._add(Route(pattern, ("GET",), files, lambda _: files, name=name, include_in_schema=False))

    def include_router(self, router: Router, *, prefix: str = "") -> None:
        """Serve the routes of `router` under `prefix`, including those that it gets later."""
        if not isinstance(router, Router):
            raise TypeError(
                f"include_router takes a Router, not {router!r}. For an ASGI application, use mount."
            )
        router._join(self, as_prefix(prefix))

    def _join(self, includer: Router, prefix: str) -> None:
        if includer._is_within(self):
            raise ValueError("A router cannot include itself, directly or through another.")
        self._includers.append((includer, prefix))
        for route in self.routes:
            self._hand_up(route, includer, prefix)

    def _is_within(self, other: Router) -> bool:
        return self is other or any(includer._is_within(other) for includer, _ in self._includers)

    def _add(self, route: Route) -> None:
        for includer, prefix in self._includers:
            self._hand_up(route, includer, prefix)
        self.routes.append(route)

    def _hand_up(self, route: Route, includer: Router, prefix: str) -> None:
        middleware = self._own_middleware + route.middleware
        includer._add(replace(route, path=prefix + route.path, middleware=middleware))


def as_prefix(path: str) -> str:
    _check_path(path)
    return path.rstrip("/")


def _check_path(path: str) -> None:
    """An empty path stands for the prefix itself."""
    if callable(path):
        raise TypeError('A route decorator needs a path, as in @app.get("/").')
    placeholders(path or "/")
