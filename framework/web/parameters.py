"""A handler's arguments. Its signature is read once, at registration, into a plan for each request."""

import inspect
from collections.abc import Callable, Collection
from typing import Any, get_type_hints

import msgspec

from framework.http.errors import HTTPException
from framework.http.request import Request
from framework.http.url import parse_query
from framework.web.routing import name_of

_REQUIRED = inspect.Parameter.empty


class Arguments:
    """`supplied` is the class of the argument that the caller adds itself, if any: `WebSocket`."""

    def __init__(
        self, handler: Callable[..., Any], path_names: Collection[str], supplied: type | None
    ) -> None:
        self.supplied_name: str | None = None
        self._request_names: list[str] = []
        self._path: list[tuple[str, Any]] = []
        self._query: list[tuple[str, Any, Any]] = []
        hints = get_type_hints(handler, include_extras=True)
        for name, parameter in inspect.signature(handler).parameters.items():
            annotation = hints.get(name, str)
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"{name_of(handler)} is called by keyword, so it cannot take {parameter}.")
            if annotation is supplied:
                self.supplied_name = name
            elif annotation is Request:
                self._request_names.append(name)
            elif name in path_names:
                self._path.append((name, annotation))
            else:
                self._query.append((name, annotation, parameter.default))
        if supplied and not self.supplied_name:
            raise TypeError(f"{name_of(handler)} needs a parameter annotated as {supplied.__name__}.")
        self.needed = bool(self._request_names or self._path or self._query)

    def read(self, request: Request) -> dict[str, Any]:
        arguments: dict[str, Any] = dict.fromkeys(self._request_names, request)
        for name, annotation in self._path:
            arguments[name] = _convert(request.path_params[name], annotation, "path", name)
        if self._query:
            query = dict(parse_query(request.head.target.partition("?")[2]))
            for name, annotation, default in self._query:
                if name in query:
                    arguments[name] = _convert(query[name], annotation, "query", name)
                elif default is _REQUIRED:
                    raise HTTPException(422, f"The query parameter {name!r} is required.")
        return arguments


def _convert(text: str, annotation: Any, place: str, name: str) -> Any:
    if annotation is str:
        return text
    try:
        return msgspec.convert(text, annotation, strict=False)
    except msgspec.ValidationError as error:
        raise HTTPException(422, f"The {place} parameter {name!r} is invalid: {error}") from None
