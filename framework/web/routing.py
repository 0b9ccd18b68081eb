"""Finding the route for a path, at a cost set by the path's depth and not by the number of routes."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote, urlencode

from framework.http.request import Request
from framework.http.responses import Response

Endpoint = Callable[[Request], Awaitable[Response]]
Middleware = Callable[[Request, Endpoint], Awaitable[Response]]

# These stand in for methods, and no request can have them as one.
WEBSOCKET = "<websocket>"
ANY = "<any>"

_PLACEHOLDER = re.compile(r"\{([^\W\d]\w*)(:path)?\}")


@dataclass(slots=True, eq=False)
class Route:
    """`make_endpoint` waits for the whole path, as a router's prefix may have parameters too."""

    path: str
    methods: tuple[str, ...]
    handler: Callable[..., Any]
    make_endpoint: Callable[[str], Endpoint]
    name: str = ""
    status_code: int | None = None
    max_body_size: int | None = None
    tags: tuple[str, ...] = ()
    include_in_schema: bool = True
    middleware: tuple[Middleware, ...] = ()  # of the routers that it came through, outermost first
    names: tuple[str, ...] = field(init=False)
    endpoint: Endpoint = field(init=False, repr=False)  # set by the app, with all middleware around it

    def __post_init__(self) -> None:
        self.name = self.name or getattr(self.handler, "__name__", "")
        self.names = placeholders(self.path or "/")

    def url(self, values: Mapping[str, object]) -> str:
        """The path with `values` filled in. Those it has no place for make the query."""

        def fill(segment: str) -> str:
            if not (match := _PLACEHOLDER.fullmatch(segment)):
                return quote(segment, safe="!$&'()*+,;=:@")
            text = quote(str(values[match[1]]), safe="/" if match[2] else "")
            if not (text or match[2]) or {".", ".."} & set(text.split("/")):
                raise ValueError(f"{text!r} cannot stand for {segment} in a URL: it would lead elsewhere.")
            return text

        path = "/".join(map(fill, self.path.split("/")))
        if path.startswith("//"):  # that would name another host
            path = "/%2F" + path[2:]
        query = {
            name: value for name, value in values.items() if name not in self.names and value is not None
        }
        return f"{path}?{urlencode(query, doseq=True)}" if query else path


def placeholders(path: str) -> tuple[str, ...]:
    """The names of a path's parameters. Raises `ValueError` if the path is malformed."""
    if not isinstance(path, str) or not path.startswith("/") or "?" in path:
        raise ValueError(f"A route's path starts with a slash and has no query, unlike {path!r}.")
    if "%" in path:
        raise ValueError(f"A route's path has the characters themselves, not percent escapes as in {path!r}.")
    segments, names = path.split("/"), []
    for index, segment in enumerate(segments, 1):
        if match := _PLACEHOLDER.fullmatch(segment):
            if match[1] in names:
                raise ValueError(f"{path!r} uses the name {match[1]!r} twice.")
            if match[2] and index < len(segments):
                raise ValueError(f"In {path!r}, {segment} takes the rest of the path, so it must come last.")
            names.append(match[1])
        elif {*"{}<>"} & set(segment) or (segment.startswith(":") and segment[1:].isidentifier()):
            raise ValueError(
                f"In {path!r}, {segment!r} must be a whole segment like {{name}} or {{name:path}}. "
                "Its type comes from the handler's annotation."
            )
    return tuple(names)


@dataclass(slots=True)
class _Node:
    routes: dict[str, Route] = field(default_factory=dict)  # by method
    literals: dict[str, _Node] = field(default_factory=dict)
    parameter: _Node | None = None
    rest: _Node | None = None


class RouteTable:
    """A tree of path segments. A literal beats `{name}`, which beats `{name:path}`, whatever their order."""

    def __init__(self) -> None:
        self._root = _Node()
        # Short cuts into the tree for the two commonest shapes: `/users`, and `/users/{id}` by its stem.
        self._plain: dict[str, dict[str, Route]] = {}
        self._stems: dict[str, dict[str, Route]] = {}

    def add(self, route: Route) -> None:
        node = self._root
        for segment in route.path.split("/"):
            if not (match := _PLACEHOLDER.fullmatch(segment)):
                node = node.literals.setdefault(segment, _Node())
            elif match[2]:
                node.rest = node = node.rest or _Node()
            else:
                node.parameter = node = node.parameter or _Node()
        for method in route.methods:
            if (other := node.routes.get(method)) and method in other.methods:
                raise ValueError(
                    f"{name_of(route.handler)} cannot serve {method} {route.path}: "
                    f"{name_of(other.handler)} already serves {method} {other.path}."
                )
        node.routes.update(dict.fromkeys(route.methods, route))
        if "GET" in route.methods:
            node.routes.setdefault("HEAD", route)
        if not route.names:
            self._plain[route.path] = node.routes
        elif len(route.names) == 1 and route.path.endswith(last := f"/{{{route.names[0]}}}"):
            self._stems[route.path.removesuffix(last)] = node.routes

    def match(self, method: str, path: str) -> tuple[Route, dict[str, Any]] | None:
        if (routes := self._plain.get(path)) and (route := routes.get(method) or routes.get(ANY)):
            return route, {}
        stem, _, last = path.rpartition("/")
        if (routes := self._stems.get(stem)) and last and "%" not in last and (route := routes.get(method)):
            return route, {route.names[0]: last}
        for routes, values in self._candidates(path):
            if route := routes.get(method) or routes.get(ANY):
                return route, dict(zip(route.names, values, strict=True))
        return None

    def methods(self, path: str) -> set[str]:
        return {method for routes, _ in self._candidates(path) for method in routes}

    def _candidates(self, path: str) -> Iterator[tuple[dict[str, Route], tuple[str, ...]]]:
        """Every place in the tree that the path leads to, best first, with the values of its parameters."""
        segments = path.split("/")
        if "%" in path:
            segments = [unquote(segment) for segment in segments]
        end = len(segments)
        pending: list[tuple[_Node, int, tuple[str, ...]]] = [(self._root, 0, ())]
        while pending:
            node, depth, values = pending.pop()
            if depth == end:
                yield node.routes, values
                continue
            segment = segments[depth]
            if node.rest:
                pending.append((node.rest, end, (*values, "/".join(segments[depth:]))))
            if node.parameter and segment:
                pending.append((node.parameter, depth + 1, (*values, segment)))
            if segment in node.literals:
                pending.append((node.literals[segment], depth + 1, values))


def name_of(handler: Callable[..., Any]) -> str:
    return f"{name}()" if (name := getattr(handler, "__qualname__", None)) else repr(handler)


def several(names: Iterable[str]) -> tuple[str, ...]:
    """One name is not a list of its letters."""
    return (names,) if isinstance(names, str) else tuple(names)
