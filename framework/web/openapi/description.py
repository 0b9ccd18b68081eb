"""The OpenAPI 3.1 description of routes, from their handlers' annotations."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from itertools import chain, count
from types import NoneType
from typing import Any, Literal

import msgspec

from framework.http.errors import PHRASES
from framework.http.responses import BODILESS, RedirectResponse, Response
from framework.http.sse import EventSourceResponse
from framework.typed.schemas import Schema, Schemas
from framework.typed.shapes import Shape
from framework.web.dependencies.routes import graph_of
from framework.web.openapi.inputs import BINARY, JSON, Inputs
from framework.web.route import PLACEHOLDER, WEBSOCKET, Route

_METHODS = ("GET", "PUT", "POST", "DELETE", "OPTIONS", "HEAD", "PATCH", "TRACE")


class Error(msgspec.Struct):
    """What was wrong, naming the field and the cause."""

    detail: str


def describe(
    routes: Iterable[Route], title: str, version: str, gateways: Sequence[Callable[[Schemas], object]] = ()
) -> dict[str, Any]:
    """OpenAPI has no place for WebSockets, so they are described under `x-websocket` and `x-gateways`."""
    schemas, identifiers = Schemas(), set()
    schemes: dict[str, Any] = {}
    paths: dict[str, dict[str, Any]] = {}
    firsts: dict[str, Route] = {}  # paths that differ only in their parameters' names are one path
    for route in routes:
        for method in route.methods:
            if route.include_in_schema and (method in _METHODS or method == WEBSOCKET):
                first = firsts.setdefault(PLACEHOLDER.sub("{}", route.path), route)
                item = paths.setdefault(first.path.replace(":path}", "}"), {})
                key = "x-websocket" if method == WEBSOCKET else method.lower()
                if key in item and route.path.endswith(":path}"):
                    continue  # the route with {name} in this place is the one that serves it
                name = route.name or "handler"
                names = chain([name], (f"{name}_{number}" for number in count(2)))
                identifiers.add(identifier := next(each for each in names if each not in identifiers))
                item[key] = {"operationId": identifier} | _operation(route, first.names, schemas, schemes)
    return {
        "openapi": "3.1.0",
        "info": {"title": title, "version": version},
        "paths": paths,
        **({"x-gateways": [each(schemas) for each in gateways]} if gateways else {}),
        "components": {"schemas": schemas.components} | ({"securitySchemes": schemes} if schemes else {}),
    }


def documentation(function: object) -> tuple[str, str]:
    """A docstring's first paragraph, and the rest."""
    summary, _, description = (inspect.getdoc(function) or "").partition("\n\n")
    return " ".join(summary.split()), description


def _operation(route: Route, names: tuple[str, ...], schemas: Schemas, schemes: Schema) -> dict[str, Any]:
    graph = graph_of(route)
    signature = graph.handler.signature
    inputs = Inputs([each for node in graph.nodes for each in node.signature.parameters], schemas)
    summary, description = documentation(signature.function)
    operation = {
        "summary": summary or route.name.replace("_", " ").strip().capitalize(),
        "description": description,
        "tags": [tag.value if isinstance(tag, Enum) else tag for tag in route.tags],
        "parameters": inputs.parameters(dict(zip(route.names, names, strict=True))),
        "requestBody": inputs.body(),
        "security": inputs.security(schemes),
        "responses": WEBSOCKET not in route.methods
        and _responses(route, signature.return_shape, inputs, schemas),
    }
    return {key: value for key, value in operation.items() if value}


def _responses(route: Route, result: Shape, inputs: Inputs, schemas: Schemas) -> dict[str, Any]:
    contents: dict[int, dict[str, Any]] = {}
    json: list[Schema] = []
    for option in result.options:
        if option.cls is NoneType or option.cls is RedirectResponse:
            contents.setdefault(route.status_code or 204 if option.cls is NoneType else 307, {})
            continue
        content = contents.setdefault(route.status_code or 200, {})
        if route.status_code in BODILESS:
            continue
        if media_type := _media_type(option):
            content.setdefault(media_type, {})
        else:
            json.append(schemas.of(option.annotation, "serialization"))
            content[JSON] = {"schema": json[0] if len(json) == 1 else {"anyOf": json}}
    for status in inputs.refusals():
        contents.setdefault(status, {JSON: {"schema": schemas.of(Error)}})
    responses = {
        str(status): {"description": PHRASES.get(status, "")} | ({"content": content} if content else {})
        for status, content in contents.items()
    }
    return responses | {"default": {"description": "Any other response, such as an HTTPException's"}}


def _media_type(result: Shape) -> str | None:
    """For results that are not sent as JSON of their own type."""
    if result.cls is Any:
        return "*/*"
    if result.is_a(Response):
        return "text/event-stream" if result.is_a(EventSourceResponse) else result.cls.media_type or "*/*"
    if result.is_a(str) or (result.cls is Literal and isinstance(result.choices[0], str)):
        return "text/plain"
    return BINARY if result.is_a(bytes) else None
