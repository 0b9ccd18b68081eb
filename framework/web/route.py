"""A route: its path's grammar, its options, and the URLs that lead to it."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeGuard
from urllib.parse import quote, urlencode

from framework.http.request import Request
from framework.http.responses import Response
from framework.web.binding.markers import Dependency, Overridable
from framework.web.threads import name_of

Endpoint = Callable[[Request], Awaitable[Response]]
Middleware = Callable[[Request, Endpoint], Awaitable[Response]]

# These stand in for methods, and no request can have them as one.
WEBSOCKET = "<websocket>"
ANY = "<any>"

PLACEHOLDER = re.compile(r"\{([^\W\d]\w*)(:path)?\}")


@dataclass(slots=True, eq=False)
class Route:
    """`make_endpoint` waits until the route is the app's, as routers add to its path and dependencies."""

    path: str
    methods: tuple[str, ...]
    handler: Callable[..., Any]
    make_endpoint: Callable[[Route, Overridable], Endpoint]
    name: str = ""
    status_code: int | None = None
    max_body_size: int | None = None
    tags: tuple[str, ...] = ()
    include_in_schema: bool = True
    middleware: tuple[Middleware, ...] = ()  # of the routers that it came through, outermost first
    dependencies: tuple[Dependency, ...] = ()  # its routers' and then its own
    names: tuple[str, ...] = field(init=False)
    endpoint: Endpoint = field(init=False, repr=False)  # set by the app, with all middleware around it

    def __post_init__(self) -> None:
        self.name = self.name or getattr(self.handler, "__name__", "")
        self.names = placeholders(self.path or "/")

    def url(self, values: Mapping[str, object]) -> str:
        """The path with `values` filled in. Those it has no place for make the query."""

        def fill(segment: str) -> str:
            if not (match := PLACEHOLDER.fullmatch(segment)):
                return quote(segment, safe="!$&'()*+,;=:@")
            text = quote(_as_text(values[match[1]]), safe="/" if match[2] else "")
            if not (text or match[2]) or {".", ".."} & set(text.split("/")):
                raise ValueError(f"{text!r} cannot stand for {segment} in a URL: it would lead elsewhere.")
            return text

        path = "/".join(map(fill, self.path.split("/")))
        if path.startswith("//"):  # that would name another host
            path = "/%2F" + path[2:]
        query = [
            (name, _as_text(each))
            for name, value in values.items()
            if name not in self.names and value is not None
            for each in (value if _is_several(value) else [value])
        ]
        return f"{path}?{urlencode(query)}" if query else path


def _is_several(value: object) -> TypeGuard[Collection[object]]:
    return isinstance(value, Collection) and not isinstance(value, str | bytes | Enum)


def _as_text(value: object) -> str | bytes:
    """As a parameter of its type reads it."""
    if isinstance(value, Enum):
        value = value.value
    return value if isinstance(value, bytes) else str(value)


def placeholders(path: str) -> tuple[str, ...]:
    """The names of a path's parameters. Raises `ValueError` if the path is malformed."""
    if not isinstance(path, str) or not path.startswith("/") or "?" in path:
        raise ValueError(f"A route's path starts with a slash and has no query, unlike {path!r}.")
    if "%" in path:
        raise ValueError(f"A route's path has the characters themselves, not percent escapes as in {path!r}.")
    segments, names = path.split("/"), []
    for index, segment in enumerate(segments, 1):
        if match := PLACEHOLDER.fullmatch(segment):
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


@contextmanager
def blaming(route: Route) -> Iterator[None]:
    try:
        yield
    except (TypeError, NameError) as error:
        raise TypeError(f"{name_of(route.handler)} cannot serve {route.path}: {error}.") from None


def as_tuple(names: Iterable[str]) -> tuple[str, ...]:
    """Options take one name or many, and a lone string must not be split into its letters."""
    return (names,) if isinstance(names, str) else tuple(names)
