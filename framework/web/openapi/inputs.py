"""What an operation takes, in OpenAPI's terms: parameters, a body and credentials."""

from collections.abc import Iterator, Mapping
from typing import Any

from framework.http.forms import MULTIPART, URLENCODED
from framework.typed.schemas import Schema, Schemas, default_keyword
from framework.web.binding.signatures import REQUIRED, Parameter

BINARY = "application/octet-stream"
JSON = "application/json"

# OpenAPI has tools ignore parameters of these names, because it describes them in other ways.
_RESERVED_HEADERS = ("accept", "authorization", "content-type")


class Inputs:
    """The parameters of a handler and of its dependencies. One that several of them take is listed once."""

    def __init__(self, parameters: list[Parameter], schemas: Schemas) -> None:
        self._parameters = parameters
        self._schemas = schemas

    def parameters(self, path_names: Mapping[str, str]) -> list[dict[str, Any]]:
        """`path_names` gives each of the route's placeholders its name in the description."""
        path = self._fields("path")
        found = {
            ("path", path_names[key]): (path.get(key, ({"type": "string"},))[0], True) for key in path_names
        }
        for source in ("query", "header", "cookie"):
            found |= {(source, key): each for key, each in self._fields(source).items()}
        return [
            {"name": key, "in": source, "required": required, "schema": schema}
            | ({"description": schema["description"]} if "description" in schema else {})
            for (source, key), (schema, required) in found.items()
            if source != "header" or key.lower() not in _RESERVED_HEADERS
        ]

    def body(self) -> dict[str, Any] | None:
        if fields := self._fields("form"):
            return _form(fields)
        if not (bodies := sorted(self._at("body"), key=lambda each: each.is_raw)):
            return None
        body = bodies[0]
        content = (
            {BINARY: {}} if body.is_raw else {JSON: {"schema": self._schemas.of(body.adapter.annotation)}}
        )
        required = any(each.default is REQUIRED for each in bodies)
        return {"required": required, "content": content} | _described(body)

    def security(self, schemes: dict[str, Any]) -> list[dict[str, list[str]]]:
        """The operation's requirements. The scheme that they name is added to `schemes`."""
        headers = {key.lower(): required for key, (_, required) in self._fields("header").items()}
        if tokens := self._at("bearer"):
            name, required = "bearer", any(each.default is REQUIRED for each in tokens)
            schemes.setdefault(name, {"type": "http", "scheme": "bearer"}).update(_described(tokens[0]))
        elif "authorization" in headers:
            name, required = "authorization", headers["authorization"]
            schemes[name] = {"type": "apiKey", "in": "header", "name": "Authorization"}
        else:
            return []
        return [{name: []}] if required else [{name: []}, {}]

    def refusals(self) -> list[int]:
        return sorted({401 if each.marker.source == "bearer" else 422 for each in self._parameters})

    def _at(self, source: str) -> list[Parameter]:
        return [each for each in self._parameters if each.marker.source == source]

    def _fields(self, source: str) -> dict[str, tuple[Schema, bool]]:
        """Each key's schema, and whether it is required."""
        fields: dict[str, tuple[Schema, bool]] = {}
        for parameter in self._at(source):
            for key, schema, required in self._fields_of(parameter):
                earlier, was_required = fields.get(key, ({}, False))
                fields[key] = earlier | _as_text(schema), required or was_required
        return fields

    def _fields_of(self, parameter: Parameter) -> Iterator[tuple[str, Schema, bool]]:
        schema, required = parameter_schema(parameter, self._schemas), parameter.default is REQUIRED
        if not parameter.value_classes:
            yield parameter.key, schema, required
            return
        shapes = [each for each in self._schemas.alternatives(schema) if "properties" in each]
        members: dict[str, list[Schema]] = {}
        for shape in shapes:
            for name, member in shape["properties"].items():
                if member not in members.setdefault(name, []):
                    members[name].append(member)
        for name, options in members.items():
            needed = required and all(name in shape.get("required", ()) for shape in shapes)
            yield (
                parameter.marker.key_for(name),
                options[0] if len(options) == 1 else {"anyOf": options},
                needed,
            )


def parameter_schema(parameter: Parameter, schemas: Schemas) -> Schema:
    return (
        schemas.of(parameter.adapter.annotation) | _described(parameter) | default_keyword(parameter.default)
    )


def _described(parameter: Parameter) -> Schema:
    return {"description": parameter.marker.description} if parameter.marker.description else {}


def _as_text(schema: Schema) -> Schema:
    """Text has no null: an optional field is left out instead."""
    schema = {key: value for key, value in schema.items() if (key, value) != ("default", None)}
    if options := [each for each in schema.pop("anyOf", ()) if each != {"type": "null"}]:
        return (options[0] if len(options) == 1 else {"anyOf": options}) | schema
    return schema


def _form(fields: dict[str, tuple[Schema, bool]]) -> dict[str, Any]:
    properties = {key: schema for key, (schema, _) in fields.items()}
    required = [key for key, (_, needed) in fields.items() if needed]
    schema = {"type": "object", "properties": properties, "required": required}
    has_files = any((each.get("items") or each).get("format") == "binary" for each in properties.values())
    return {
        "required": bool(required),
        "content": {MULTIPART if has_files else URLENCODED: {"schema": schema}},
    }
