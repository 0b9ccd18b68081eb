"""JSON Schemas of shapes, for OpenAPI and for the gateway's description."""

import inspect
import re
from collections.abc import Iterator
from datetime import datetime, time
from functools import cache
from itertools import count
from typing import Any, Literal, get_args

import msgspec
from msgspec import NODEFAULT, UNSET

from framework.typed.models import has_pydantic_rules, type_adapter, uses_pydantic
from framework.typed.shapes import Field, File, Kind, Shape, annotated

Schema = dict[str, Any]
Mode = Literal["validation", "serialization"]  # what a client may send, or what it is sent

_PREFIX = "#/components/schemas/"


class Schemas:
    """Makes schemas, and keeps the named `components` to which they refer.

    Pydantic describes its shapes and msgspec describes single values. Containers, unions and other classes
    are put together here, because msgspec can describe neither a union of dataclasses nor an `init=False`
    field.
    """

    def __init__(self) -> None:
        self.components: dict[str, Schema] = {}
        self.omitting_defaults: set[str] = set()  # the titles of Structs that are sent without their defaults
        self._names: list[tuple[object, str]] = []  # not a dict, since an annotation may be unhashable
        self._open: list[Shape] = []  # the containers and unions that are being described

    def of(self, annotation: Any, mode: Mode = "validation") -> Schema:
        """What cannot be described gets the empty schema, which allows anything."""
        return self._of(Shape(annotation), mode)

    def _of(self, shape: Shape, mode: Mode) -> Schema:
        if shape in self._open:  # a type alias that contains itself
            return {}
        try:
            if uses_pydantic(shape):
                return self._generated(shape, mode, _by_pydantic)
            if shape.kind is Kind.SCALAR:
                return self._generated(shape, mode, _by_msgspec)
        except TypeError:
            return {}
        if shape.kind is Kind.RECORD:
            return self._reference(shape, mode) | _notes(shape, Any)
        self._open.append(shape)
        parts = [self._of(each, mode) for each in shape.parts if each.cls is not msgspec.UnsetType]
        self._open.pop()
        if shape.kind is Kind.ARRAY:
            container = set if shape.is_a((set, frozenset)) else list
            return _notes(shape, container) | ({"items": parts[0]} if parts[0] else {})
        if shape.kind is Kind.MAPPING:
            return _notes(shape, dict) | ({"additionalProperties": parts[1]} if parts[1] else {})
        if shape.kind is Kind.TUPLE:
            return _array(parts, len(parts), is_closed=True) | _notes(shape, Any)
        return ({"anyOf": parts} if len(parts) > 1 else dict(*parts)) | _notes(shape, Any)

    def alternatives(self, schema: Schema) -> Iterator[Schema]:
        """The plain schemas behind references and unions."""
        if "$ref" in schema:
            yield from self.alternatives(self.components[schema["$ref"].removeprefix(_PREFIX)])
        elif options := schema.get("anyOf") or schema.get("oneOf"):
            for option in options:
                yield from self.alternatives(option)
        else:
            yield schema

    def _generated(self, shape: Shape, mode: Mode, generate: Any) -> Schema:
        """Takes a library's schema, and numbers its components if their names are taken by other classes."""
        for suffix in _suffixes():
            schema, named = generate(shape, mode, suffix)
            named = {name + suffix: each for name, each in named.items()}
            if all(self.components.get(name, each) == each for name, each in named.items()):
                break
        self.components |= named
        return dict(schema)

    def _reference(self, record: Shape, mode: Mode) -> Schema:
        """A class has one component for both modes, unless they may differ."""
        differs = any(has_pydantic_rules(each) or each.has_server_fields for each in record.walk())
        identity = record.bare, differs and mode
        if not (name := next((name for each, name in self._names if each == identity), None)):
            stem = re.sub(r"[^a-zA-Z0-9.\-_]", "_", _title(record.bare))
            name = next(stem + each for each in _suffixes() if stem + each not in self.components)
            self._names.append((identity, name))
            self.components[name] = {}  # the name is taken first, since the class may refer to itself
            outer, self._open = self._open, []
            self.components[name] = self._record(record, mode)
            self._open = outer
        return {"$ref": _PREFIX + name}

    def _record(self, record: Shape, mode: Mode) -> Schema:
        options, schema = record.struct_options, Schema(title=_title(record.bare))
        # A dataclass or a NamedTuple with no docstring is given its signature as one.
        if (text := vars(record.cls).get("__doc__")) and not text.startswith(f"{record.name}("):
            schema["description"] = inspect.cleandoc(text)
        if options.get("omit_defaults"):
            self.omitting_defaults.add(record.name)
        fields = [field for field in record.fields if field.init or mode == "serialization"]
        tag = {key: {"enum": [value]} for key, value in record.struct_tag.items()}
        properties = tag | {each.key: self._of(each.shape, mode) | _field_default(each) for each in fields}
        required = [*tag, *(field.key for field in fields if field.required)]
        if options["array_like"]:
            return schema | _array(list(properties.values()), len(required), options["forbid_unknown_fields"])
        closed = {"additionalProperties": False} if options.get("forbid_unknown_fields") else {}
        return schema | {"type": "object", "properties": properties, "required": required} | closed


def default_keyword(value: Any) -> Schema:
    """An instance of an unknown class is taken for a sentinel, and so is not described as a default."""

    def as_text(value: object) -> str:
        if not Shape(type(value)).is_made_from_text:
            raise TypeError
        return str(value)

    try:
        return {"default": msgspec.json.decode(msgspec.json.encode(value, enc_hook=as_text))}
    except TypeError:
        return {}


def _field_default(field: Field) -> Schema:
    default = field.factory() if field.factory in (list, dict, set) else field.default
    return {} if default is NODEFAULT or default is UNSET else default_keyword(default)


def _suffixes() -> Iterator[str]:
    return (str(number) if number > 1 else "" for number in count(1))


def _title(annotation: Any) -> str:
    arguments = ", ".join(map(_title, get_args(annotation)))
    name = Shape(annotation).name
    return f"{name}[{arguments}]" if arguments else name


def _array(items: list[Schema], required: int, is_closed: bool) -> Schema:
    limit = {"maxItems": len(items), "items": False} if is_closed else {}
    return {"type": "array", "prefixItems": items, "minItems": required} | limit


def _notes(shape: Shape, stand_in: Any) -> Schema:
    """msgspec's schema of the constraints and descriptions on a shape, as if they were on `stand_in`."""
    return msgspec.json.schema(annotated(stand_in, shape.metas))


def _by_msgspec(scalar: Shape, mode: Mode, suffix: str) -> tuple[Schema, dict[str, Schema]]:
    if scalar.is_a(File):
        return File.__get_pydantic_json_schema__(), {}
    annotation = annotated(str if scalar.is_made_from_text else scalar.bare, scalar.notes)
    (schema,), named = msgspec.json.schema_components([annotation], ref_template=_PREFIX + "{name}" + suffix)
    if scalar.cls in (datetime, time):  # msgspec gives a format only to those that must have a time zone
        schema["format"] = "time" if scalar.cls is time else "date-time"
    return schema, named


def _by_pydantic(shape: Shape, mode: Mode, suffix: str) -> tuple[Schema, dict[str, Schema]]:
    adapter = type_adapter(shape.annotation)
    schemas, rest = adapter.json_schemas(
        [(None, mode, adapter)], ref_template=_PREFIX + "{model}" + suffix, schema_generator=_generator()
    )
    return schemas[None, mode], rest.get("$defs", {})


@cache
def _generator() -> type:
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
            return {}

        def field_is_present(self, field: Any) -> bool:
            """Pydantic ignores input for an `init=False` field, but would still list it."""
            is_ignored = self.mode == "validation" and field.get("init") is False
            return not is_ignored and super().field_is_present(field)

    return Generator
