"""A route: its path's grammar, its options, and the URLs that lead to it."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeGuard
from urllib.parse import quote, unquote, urlencode

from framework.http.request import Request
from framework.http.responses import Response
from framework.web.binding.markers import Dependency, DependencyOverrides
from framework.web.functions import name_of

Endpoint = Callable[[Request], Awaitable[Response]]
Middleware = Callable[[Request, Endpoint], Awaitable[Response]]

# Pseudo-methods for WebSocket routes and mounts. No request can have either as its method.
WEBSOCKET = "<websocket>"
ANY = "<any>"

PLACEHOLDER = re.compile(r"\{([^\W\d]\w*)(:path)?\}")

# U+FFFD stands for bytes that were not UTF-8, so it has many spellings and no one meaning.
_DOT_SEGMENT_OR_NOT_UTF8 = re.compile(r"(?:\A|/)\.\.?(?:/|\Z)|\ufffd")
# The two slashes of a URL, as in `/proxy/https://example.com`, do not count as an empty segment.
_EMPTY_SEGMENT_OR_CONTROL = re.compile(r"\A/|(?<!:)//|[\x00-\x1f]")


@dataclass(slots=True, eq=False)
class Route:
    """`make_endpoint` turns `handler` into a function from a request to a response.

    It is called only when the route reaches the app, because routers add to its path and dependencies.
    """

    path: str
    methods: tuple[str, ...]
    handler: Callable[..., Any]
    make_endpoint: Callable[[Route, DependencyOverrides], Endpoint]
    name: str = ""
    status_code: int | None = None
    max_body_size: int | None = None
    tags: tuple[str, ...] = ()
    include_in_schema: bool = True
    middleware: tuple[Middleware, ...] = ()  # of the routers that it came through, outermost first
    dependencies: tuple[Dependency, ...] = ()  # its routers' and then its own
    names: tuple[str, ...] = field(init=False)  # of the parameters in its path
    endpoint: Endpoint = field(init=False, repr=False)  # set by the app, with all middleware around it

    def __post_init__(self) -> None:
        self.name = self.name or getattr(self.handler, "__name__", "")
        self.names = placeholders(self.path or "/")

    def restore_slashes(self, path: str) -> str:
        """`path`, which this route matches, with a slash for each `%2F` in its `{name:path}` part.

        The handler gets `a/b` for both `a%2Fb` and `a/b`. So guards must see `a/b` in both cases, and the
        path must be routed again, as `a/b` may have a more specific route with guards of its own.
        """
        if not self.path.endswith(":path}"):
            return path
        *start, rest = path.split("/", self.path.count("/"))
        return "/".join([*start, rest.replace("%2F", "/")])

    def url(self, values: Mapping[str, object]) -> str:
        """The path with `values` filled in. Values that are not in the path become the query."""

        def fill(segment: str) -> str:
            if not (match := PLACEHOLDER.fullmatch(segment)):
                return quote(segment, safe="!$&'()*+,;=:@")
            text = quote(_as_text(values[match[1]]), safe="/" if match[2] else "")
            value = unquote(text)
            if not (is_safe_subpath(value) if match[2] else is_safe_segment(value)):
                raise ValueError(f"{value!r} cannot stand for {segment} in a URL: it would lead elsewhere.")
            return text

        path = "/".join(map(fill, self.path.split("/")))
        query = [
            (name, _as_text(each))
            for name, value in values.items()
            if name not in self.names and value is not None
            for each in (value if _is_collection(value) else [value])
        ]
        return f"{path}?{urlencode(query)}" if query else path


def is_safe_segment(value: str) -> bool:
    """Whether `{name}` may match this text. It never holds `..`, which a file system would resolve."""
    return bool(value) and not _DOT_SEGMENT_OR_NOT_UTF8.search(value)


def is_safe_subpath(value: str) -> bool:
    """Whether `{name:path}` may match this text.

    The text is usually read as a path again, by a file system or a mounted application. Those take
    `a//b`, `a/./b` and `a/x/../b` for `a/b`, and some ignore a newline at the end, while a guard on `a/b`
    would see another path. So none of these spellings match.
    """
    return not (_DOT_SEGMENT_OR_NOT_UTF8.search(value) or _EMPTY_SEGMENT_OR_CONTROL.search(value))


def _is_collection(value: object) -> TypeGuard[Collection[object]]:
    return isinstance(value, Collection) and not isinstance(value, str | bytes | Enum)


def _as_text(value: object) -> str | bytes:
    """The text from which a handler's parameter would get `value` back."""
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
def naming_route(route: Route) -> Iterator[None]:
    """Adds the handler's name and the route's path to an error that is raised while the route is set up."""
    try:
        yield
    except (TypeError, NameError) as error:
        raise TypeError(f"{name_of(route.handler)} cannot serve {route.path}: {error}.") from None


def as_tuple(names: Iterable[str]) -> tuple[str, ...]:
    """Options take one name or many, and a lone string must not be split into its letters."""
    return (names,) if isinstance(names, str) else tuple(names)
