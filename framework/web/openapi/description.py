"""The OpenAPI 3.1 description of routes, from their handlers' annotations."""

import inspect
from collections.abc import Iterable, Iterator
from itertools import chain, count
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import msgspec

from framework.http.errors import PHRASES
from framework.http.forms import MULTIPART, URLENCODED
from framework.http.json import encode_json
from framework.http.responses import RedirectResponse, Response
from framework.http.sse import EventSourceResponse
from framework.web.binding.fields import group_members
from framework.web.binding.parameters import is_raw
from framework.web.binding.schemas import Schema, Schemas
from framework.web.binding.signatures import REQUIRED, Parameter, Signature, split
from framework.web.route import WEBSOCKET, Route

_METHODS = ("GET", "PUT", "POST", "DELETE", "OPTIONS", "HEAD", "PATCH", "TRACE")
_BINARY = "application/octet-stream"
_JSON = "application/json"


class Error(msgspec.Struct):
    """What was wrong, naming the field and the cause."""

    detail: str


def describe(routes: Iterable[Route], title: str, version: str) -> dict[str, Any]:
    """OpenAPI has no place for WebSockets, so a path's handshake is described under `x-websocket`."""
    schemas, identifiers = Schemas(), set()
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        for method in route.methods:
            if route.include_in_schema and (method in _METHODS or method == WEBSOCKET):
                name = route.name or "handler"
                names = chain([name], (f"{name}_{number}" for number in count(2)))
                identifiers.add(identifier := next(each for each in names if each not in identifiers))
                item = paths.setdefault(route.path.replace(":path}", "}"), {})
                key = "x-websocket" if method == WEBSOCKET else method.lower()
                item[key] = {"operationId": identifier} | _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": title, "version": version},
        "paths": paths,
        "components": {"schemas": schemas.components},
    }


def _operation(route: Route, schemas: Schemas) -> dict[str, Any]:
    signature = Signature(route.handler, route.names)
    summary, _, description = (inspect.getdoc(signature.function) or "").partition("\n\n")
    operation = {
        "summary": " ".join(summary.split()) or route.name.replace("_", " ").strip().capitalize(),
        "description": description,
        "tags": list(route.tags),
        "parameters": _parameters(route, signature, schemas),
        "requestBody": _form(signature.at("form"), schemas) or _body(signature.at("body"), schemas),
        "responses": None if WEBSOCKET in route.methods else _responses(route, signature, schemas),
    }
    return {key: value for key, value in operation.items() if value}


def _parameters(route: Route, signature: Signature, schemas: Schemas) -> list[dict[str, Any]]:
    found = {("path", name): ({"type": "string"}, True) for name in route.names}
    for place in ("path", "query", "header", "cookie"):
        for key, schema, required in _fields(signature.at(place), schemas):
            found[place, key] = schema, required or place == "path"
    return [
        {"name": key, "in": place, "required": required, "schema": schema}
        | ({"description": schema["description"]} if "description" in schema else {})
        for (place, key), (schema, required) in found.items()
    ]


def _fields(parameters: list[Parameter], schemas: Schemas) -> Iterator[tuple[str, Schema, bool]]:
    for parameter in parameters:
        schema, required = schemas.of(parameter.kind), parameter.default is REQUIRED
        if members := group_members(schemas, schema, parameter.marker.place):
            for key, (member, needed) in members.items():
                yield key, _as_text(member), required and needed
        else:
            if parameter.marker.description:
                schema = schema | {"description": parameter.marker.description}
            yield parameter.key, _as_text(schema | _default(parameter)), required


def _default(parameter: Parameter) -> Schema:
    try:
        return {"default": msgspec.json.decode(encode_json(parameter.default))}
    except TypeError:  # there is none, or it is a sentinel
        return {}


def _as_text(schema: Schema) -> Schema:
    """Text has no null: an optional field is left out instead."""
    schema = {key: value for key, value in schema.items() if (key, value) != ("default", None)}
    if options := [each for each in schema.pop("anyOf", ()) if each != {"type": "null"}]:
        return (options[0] if len(options) == 1 else {"anyOf": options}) | schema
    return schema


def _form(parameters: list[Parameter], schemas: Schemas) -> dict[str, Any] | None:
    if not (fields := list(_fields(parameters, schemas))):
        return None
    required = [key for key, _, needed in fields if needed]
    schema = {"type": "object", "properties": {key: each for key, each, _ in fields}, "required": required}
    has_files = any((each.get("items") or each).get("format") == "binary" for _, each, _ in fields)
    return {
        "required": bool(required),
        "content": {MULTIPART if has_files else URLENCODED: {"schema": schema}},
    }


def _body(parameters: list[Parameter], schemas: Schemas) -> dict[str, Any] | None:
    if not parameters:
        return None
    (body,) = parameters
    content = {_BINARY: {}} if is_raw(body) else {_JSON: {"schema": schemas.of(body.kind)}}
    described = {"description": body.marker.description} if body.marker.description else {}
    return {"required": body.default is REQUIRED, "content": content} | described


def _responses(route: Route, signature: Signature, schemas: Schemas) -> dict[str, Any]:
    contents: dict[int, dict[str, Any]] = {}
    json: list[Schema] = []
    for kind in split(signature.returns)[0]:
        if kind is NoneType or kind is RedirectResponse:
            contents.setdefault(route.status_code or 204 if kind is NoneType else 307, {})
            continue
        content = contents.setdefault(route.status_code or 200, {})
        if media_type := _media_type(kind):
            content.setdefault(media_type, {})
        else:
            json.append(_result_schema(kind, schemas))
            content[_JSON] = {"schema": json[0] if len(json) == 1 else {"anyOf": json}}
    if signature.parameters:
        contents.setdefault(422, {_JSON: {"schema": schemas.of(Error)}})
    responses = {
        str(status): {"description": PHRASES.get(status, "")} | ({"content": content} if content else {})
        for status, content in contents.items()
    }
    return responses | {"default": {"description": "Any other response, such as an HTTPException's"}}


def _media_type(kind: Any) -> str | None:
    """For results that are not sent as JSON of their own type."""
    kind = split(kind)[0][0]
    if kind is Any:
        return "*/*"
    if get_origin(kind) is Literal:
        kind = type(get_args(kind)[0])
    if not isinstance(kind, type):
        return None
    if issubclass(kind, Response):
        return "text/event-stream" if issubclass(kind, EventSourceResponse) else kind.media_type or "*/*"
    return "text/plain" if issubclass(kind, str) else _BINARY if issubclass(kind, bytes) else None


def _result_schema(kind: Any, schemas: Schemas) -> Schema:
    try:
        return schemas.of(kind, "serialization")
    except TypeError:  # more can be encoded than decoded, such as a list of two kinds of dataclass
        return {}
