"""Declaring routes."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from os import PathLike
from typing import Any, TypedDict, TypeVar, Unpack

from framework.web.binding.markers import Dependency, refuse_fastapi
from framework.web.endpoints import http_endpoint, websocket_endpoint
from framework.web.middleware.layers import check_middleware
from framework.web.route import WEBSOCKET, Middleware, Route, as_tuple, placeholders

Handler = TypeVar("Handler", bound=Callable[..., Any])

_METHOD = re.compile(r"[-A-Z]+")


class RouteOptions(TypedDict, total=False):
    name: str
    status_code: int
    max_body_size: int
    tags: Iterable[str]
    include_in_schema: bool
    dependencies: Iterable[Dependency]


@dataclass(frozen=True, slots=True)
class _Additions:
    """What a router, or a call of `include_router`, adds to each of its routes."""

    prefix: str
    tags: tuple[str, ...]
    dependencies: tuple[Dependency, ...]
    middleware: tuple[Middleware, ...] = ()

    def apply(self, route: Route) -> Route:
        return replace(
            route,
            path=self.prefix + route.path,
            tags=tuple(dict.fromkeys(self.tags + route.tags)),
            dependencies=self.dependencies + route.dependencies,
            middleware=self.middleware + route.middleware,
        )


class Router:
    """A group of routes for an app to include. Each gets the `prefix`, `tags` and `dependencies`.

    `middleware` runs around these routes alone, inside the app's.
    """

    def __init__(
        self,
        *,
        prefix: str = "",
        tags: Iterable[str] = (),
        dependencies: Iterable[Dependency] = (),
        middleware: Iterable[Middleware] = (),
    ) -> None:
        self.routes: list[Route] = []
        self._additions = _Additions(
            as_prefix(prefix),
            as_tuple(tags),
            as_guards(dependencies),
            tuple(map(check_middleware, middleware)),
        )
        self._parents: list[tuple[Router, _Additions]] = []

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
        dependencies: Iterable[Dependency] = (),
    ) -> Callable[[Handler], Handler]:
        """Serve `path` for any of `methods`. A plain `def` handler runs in a thread pool."""
        _check_path(path)
        verbs = tuple(method.upper() for method in as_tuple(methods))
        if not verbs or not all(map(_METHOD.fullmatch, verbs)):
            raise ValueError(f"The methods of {path} are a list like ['GET', 'POST'], not {methods!r}.")
        if status_code is not None and status_code not in range(200, 600):
            raise ValueError(f"The status_code of {path} must be from 200 to 599, not {status_code!r}.")
        check_body_size(path, max_body_size)
        options = {"status_code": status_code, "max_body_size": max_body_size}
        return self._decorator(path, verbs, name, tags, include_in_schema, dependencies, **options)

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
        self,
        path: str,
        *,
        name: str = "",
        tags: Iterable[str] = (),
        include_in_schema: bool = True,
        dependencies: Iterable[Dependency] = (),
    ) -> Callable[[Handler], Handler]:
        return self._decorator(path, (WEBSOCKET,), name, tags, include_in_schema, dependencies)

    def _decorator(
        self,
        path: str,
        methods: tuple[str, ...],
        name: str,
        tags: Iterable[str],
        include_in_schema: bool,
        dependencies: Iterable[Dependency],
        **options: Any,
    ) -> Callable[[Handler], Handler]:
        _check_path(path)
        make_endpoint = websocket_endpoint if WEBSOCKET in methods else http_endpoint
        options |= {"tags": as_tuple(tags), "include_in_schema": include_in_schema}

        def register(handler: Handler) -> Handler:
            guards = as_guards(dependencies)
            self.add_route(Route(path, methods, handler, make_endpoint, name, dependencies=guards, **options))
            return handler

        return register

    def static(
        self,
        path: str,
        directory: str | PathLike[str],
        *,
        name: str = "static",
        cache_control: str = "no-cache",
        fallback: str | None = None,
        check_dir: bool = True,
    ) -> None:
        """Serve the files in `directory` under `path`. `url_for(name, path=...)` gives a file's URL.

        `fallback` names the file to send for a missing page, such as the index of a single-page app.
        With `check_dir=False` the directory need not exist yet, and every path is a 404 until it does.
        """
        from framework.web.static import StaticFiles

        files = StaticFiles(directory, cache_control, fallback, check_dir)
        pattern = as_prefix(path) + "/{path:path}"
        self.add_route(Route(pattern, ("GET",), files, http_endpoint, name=name, include_in_schema=False))

    def include_router(
        self,
        router: Router,
        *,
        prefix: str = "",
        tags: Iterable[str] = (),
        dependencies: Iterable[Dependency] = (),
    ) -> None:
        """Serve the routes of `router` under `prefix`, including those that it gets later."""
        if not isinstance(router, Router):
            refuse_fastapi([router])  # a router from FastAPI or Starlette gets a more specific error
            raise TypeError(
                f"include_router takes a Router, not {router!r}. For an ASGI application, use mount."
            )
        router._join(self, _Additions(as_prefix(prefix), as_tuple(tags), as_guards(dependencies)))

    def _join(self, parent: Router, additions: _Additions) -> None:
        if parent._is_within(self):
            raise ValueError("A router cannot include itself, directly or through another.")
        self._parents.append((parent, additions))
        for route in self.routes:
            parent.add_route(additions.apply(route))

    def _is_within(self, other: Router) -> bool:
        return self is other or any(parent._is_within(other) for parent, _ in self._parents)

    def add_route(self, route: Route) -> None:
        """Add a `Route`, with this router's prefix, tags, dependencies and middleware."""
        self._register(self._additions.apply(route))

    def _register(self, route: Route) -> None:
        for parent, additions in self._parents:
            parent.add_route(additions.apply(route))
        self.routes.append(route)


def as_guards(dependencies: Iterable[Dependency]) -> tuple[Dependency, ...]:
    """Checks a `dependencies=` list. Its entries are called guards, since no handler gets their results."""
    guards = tuple(dependencies) if isinstance(dependencies, Iterable) else (dependencies,)
    refuse_fastapi(guards)
    if not all(isinstance(each, Dependency) and each.dependency for each in guards):
        raise TypeError("dependencies= is a list like [Depends(guard)], with a function in each Depends.")
    return guards


def as_prefix(path: str) -> str:
    _check_path(path)
    return path.rstrip("/")


def check_body_size(path: str, size: object) -> None:
    if size is not None and not (isinstance(size, int | float) and not isinstance(size, bool) and size >= 0):
        raise ValueError(f"The max_body_size of {path} is a number of bytes, not {size!r}.")


def _check_path(path: str) -> None:
    """An empty path stands for the prefix itself."""
    if callable(path):
        raise TypeError('A route decorator needs a path, as in @app.get("/").')
    placeholders(path or "/")
