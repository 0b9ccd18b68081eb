"""Finding the route for a path, at a cost set by the path's depth and not by the number of routes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from framework.http.url import path_value
from framework.web.functions import name_of
from framework.web.route import ANY, PLACEHOLDER, Route, is_safe_segment, is_safe_subpath


@dataclass(slots=True)
class _Node:
    routes: dict[str, Route] = field(default_factory=dict)  # by method
    literals: dict[str, _Node] = field(default_factory=dict)
    parameter: _Node | None = None
    rest: _Node | None = None


class RouteTable:
    """A tree of path segments. A literal beats `{name}`, which beats `{name:path}`, whatever their order.

    The paths that it looks up are those that `decode_path` returns.
    """

    def __init__(self) -> None:
        self._root = _Node()
        # Shortcuts into the tree for the two commonest shapes: `/users`, and `/users/{id}` under `/users`.
        self._plain: dict[str, dict[str, Route]] = {}
        self._by_parent: dict[str, dict[str, Route]] = {}

    def add(self, route: Route) -> None:
        node = self._root
        for segment in route.path.split("/"):
            if not (match := PLACEHOLDER.fullmatch(segment)):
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
            self._by_parent[route.path.removesuffix(last)] = node.routes

    def match(self, method: str, path: str) -> tuple[Route, dict[str, Any]] | None:
        if (routes := self._plain.get(path)) and (route := routes.get(method) or routes.get(ANY)):
            return route, {}
        parent, slash, last = path.rpartition("/")
        if not slash:  # the target of `OPTIONS *` is not a path
            return None
        routes = self._by_parent.get(parent)
        if (
            routes
            and (route := routes.get(method))
            and "%" not in last
            and (last.isalnum() or is_safe_segment(last))
        ):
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
            segments = [path_value(segment) for segment in segments]
        end = len(segments)
        pending: list[tuple[_Node, int, tuple[str, ...]]] = [(self._root, 0, ())]
        while pending:
            node, depth, values = pending.pop()
            if depth == end:
                yield node.routes, values
                continue
            segment = segments[depth]
            if node.rest and is_safe_subpath(rest := "/".join(segments[depth:])):
                pending.append((node.rest, end, (*values, rest)))
            if node.parameter and is_safe_segment(segment):
                pending.append((node.parameter, depth + 1, (*values, segment)))
            if segment in node.literals:
                pending.append((node.literals[segment], depth + 1, values))
