"""What a handler's signature asks for, and from which part of the request."""

import inspect
import operator
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial, reduce
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import msgspec

from framework.http.json import needs_pydantic
from framework.http.request import Request
from framework.http.responses import Response
from framework.web.binding.markers import Body, Form, Header, Marker, Path, Query
from framework.web.binding.schemas import Schemas
from framework.websocket.websocket import WebSocket

REQUIRED: Any = inspect.Parameter.empty


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    marker: Marker
    kind: Any  # the annotation, with the marker's constraints in place of the marker
    default: Any

    @property
    def key(self) -> str:
        """What clients call it."""
        plain = self.name.replace("_", "-") if isinstance(self.marker, Header) else self.name
        return self.marker.alias or plain


class Signature:
    """Raises `TypeError`, naming the parameter, if the handler could never be called."""

    def __init__(self, handler: Callable[..., Any], path_names: Collection[str]) -> None:
        self.function, bound = _underlying(handler)
        self.requests: list[str] = []
        self.websockets: list[str] = []
        self.parameters: list[Parameter] = []
        try:
            hints = get_type_hints(self.function, include_extras=True)
            declared = inspect.signature(handler).parameters
        except NameError as error:
            raise TypeError(f"{error}. Define or import it above the handler, at the top level") from None
        self.returns = hints.get("return", Any)
        for name, each in declared.items():
            if each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
                raise TypeError(f"it is called by keyword, so it cannot take {each}")
            if name not in bound:  # what a partial has fixed is not for clients to change
                try:
                    self._add(name, hints.get(name, each.annotation), each.default, path_names)
                except (TypeError, ValueError, NameError) as error:
                    raise TypeError(f"parameter {name!r}: {str(error).rstrip('.')}") from None

    def at(self, place: str) -> list[Parameter]:
        return [each for each in self.parameters if each.marker.place == place]

    def _add(self, name: str, annotation: Any, default: Any, path_names: Collection[str]) -> None:
        if isinstance(default, Marker):
            raise TypeError(f"write {name}: Annotated[type, {type(default).__name__}()] = default")
        if annotation is REQUIRED and name in ("request", "ws", "websocket") and name not in path_names:
            raise TypeError(f"annotate it as {'Request' if name == 'request' else 'WebSocket'}, or as str")
        options, extras = split(str if annotation is REQUIRED else annotation)
        if Request in options or WebSocket in options:
            (self.requests if Request in options else self.websockets).append(name)
            return
        if Response in options:
            raise TypeError("a handler is not given a Response. Make one and return it")
        markers = [each() if _is_marker_class(each) else each for each in extras]
        markers = [each for each in markers if isinstance(each, Marker)]
        if len(markers) > 1:
            raise TypeError("it can have only one marker")
        rules = [each for each in extras if not (isinstance(each, Marker) or _is_marker_class(each))]
        kind = _constrain(options, [*rules, *(markers[0].constraints if markers else ())])
        marker = markers[0] if markers else Path() if name in path_names else _infer(kind)
        parameter = Parameter(name, marker, kind, default)
        if isinstance(marker, Path) and parameter.key not in path_names:
            raise TypeError(f"the path has no {{{parameter.key}}}")
        Schemas().of(kind)
        self.parameters.append(parameter)


def split(annotation: Any) -> tuple[list[Any], list[Any]]:
    """The members of a union, and the metadata that is on it, or on the `X` of `X | None`."""
    origin = get_origin(annotation)
    if type(annotation).__name__ == "TypeAliasType":
        return split(annotation.__value__)
    if origin is Annotated:
        options, extras = split(annotation.__origin__)
        return options, [*extras, *annotation.__metadata__]
    if origin not in (Union, UnionType):
        return [NoneType if annotation is None else annotation], []
    others = [each for each in get_args(annotation) if each is not NoneType]
    if len(others) > 1:
        return list(get_args(annotation)), []
    options, extras = split(others[0])
    return [*options, NoneType], extras


def union(options: Collection[Any]) -> Any:
    return reduce(operator.or_, options)


def _constrain(options: list[Any], rules: list[Any]) -> Any:
    """Puts the rules on the `X` of `X | None`, as msgspec takes none on a union."""
    if not rules or options == [NoneType]:
        return union(options)
    kind = Annotated[(union([each for each in options if each is not NoneType]), *rules)]  # type: ignore[valid-type]
    if needs_pydantic(kind) and any(isinstance(rule, msgspec.Meta) for rule in rules):
        raise TypeError("Pydantic would ignore these constraints. Give them in a pydantic.Field()")
    return union([kind, NoneType]) if NoneType in options else kind


def _infer(kind: Any) -> Marker:
    """Files come from a form, what has a structure from the body, and the rest from the query."""
    if bytes in split(kind)[0]:
        return Body()
    schemas = Schemas()
    for shape in schemas.alternatives(schemas.of(kind)):
        for item in schemas.alternatives(shape.get("items") or shape):
            if item.get("format") == "binary":
                return Form()
            if item.get("type") in ("object", "array") or "prefixItems" in item:
                return Body()
    return Query()


def _is_marker_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Marker)


def _underlying(handler: Any) -> tuple[Any, set[str]]:
    """The function that has the annotations, and the keywords that partials on the way to it supply."""
    bound: set[str] = set()
    while True:
        handler = inspect.unwrap(handler)
        if isinstance(handler, partial):
            bound.update(handler.keywords)
            handler = handler.func
        elif inspect.isroutine(handler):
            return handler, bound
        elif isinstance(handler, type) or not callable(handler):
            raise TypeError("a handler is a function, or an object with a __call__ method")
        else:
            handler = type(handler).__call__
