"""JSON Schemas of annotations."""

from collections.abc import Iterator
from functools import cache
from itertools import count
from typing import Any, Literal

import msgspec
from msgspec import inspect

from framework.http.uploads import FILE_SCHEMA, UploadFile
from framework.typed.annotations import plain_types, union
from framework.typed.decoding import is_made_from_text
from framework.typed.models import adapter, needs_pydantic
from framework.typed.records import class_of, hints_of, members_of
from framework.web.binding.shapes import items_of

Schema = dict[str, Any]
Mode = Literal["validation", "serialization"]

_PREFIX = "#/components/schemas/"


class Schemas:
    """Makes schemas, and keeps the named `components` to which they refer."""

    def __init__(self) -> None:
        self.components: dict[str, Schema] = {}
        self._assembling: list[Any] = []

    def of(self, kind: Any, mode: Mode = "validation") -> Schema:
        """The empty schema, which allows anything, stands for what cannot be described."""
        for attempt in count(1):  # two classes may have one name
            suffix = str(attempt) if attempt > 1 else ""
            try:
                schema, named = self._generate(kind, mode, suffix)
            except TypeError:
                return self._assembled(kind, mode)
            named = {name + suffix: each for name, each in named.items()}
            if all(self.components.get(name, each) == each for name, each in named.items()):
                break
        self.components |= named
        return schema

    def alternatives(self, schema: Schema) -> Iterator[Schema]:
        """The plain schemas behind references and unions."""
        if "$ref" in schema:
            yield from self.alternatives(self.components[schema["$ref"].removeprefix(_PREFIX)])
        elif options := schema.get("anyOf") or schema.get("oneOf"):
            for option in options:
                yield from self.alternatives(option)
        else:
            yield schema

    def _assembled(self, kind: Any, mode: Mode) -> Schema:
        """From its parts, for what msgspec gives up on: a union of dataclasses, or a `Path` as a default."""
        options, cls = plain_types(kind), class_of(kind)
        if kind in self._assembling:
            return {}
        self._assembling.append(kind)
        try:
            if options != [kind]:
                described = [self.of(each, mode) for each in options]
                return {"anyOf": described} if len(options) > 1 else described[0]
            if members := members_of(cls):
                hints = hints_of(kind)
                properties = {each.key: self.of(hints.get(each.name, Any), mode) for each in members}
                required = [each.key for each in members if each.required]
                return {
                    "type": "object",
                    "title": cls.__name__,
                    "properties": properties,
                    "required": required,
                }
            return (
                {"type": "array", "items": self.of(union(items), mode)} if (items := items_of(kind)) else {}
            )
        finally:
            self._assembling.pop()

    def _generate(self, kind: Any, mode: Mode, suffix: str) -> tuple[Schema, dict[str, Schema]]:
        if needs_pydantic(kind):
            schemas, rest = adapter(kind).json_schemas(
                [(None, mode, adapter(kind))],
                ref_template=_PREFIX + "{model}" + suffix,
                schema_generator=_lenient_generator(),
            )
            return schemas[None, mode], rest.get("$defs", {})

        def other(cls: type) -> Schema:
            if cls is UploadFile:
                return dict(FILE_SCHEMA)
            if is_made_from_text(cls):
                return {"type": "string"}
            if cls is object:
                return {"title": "Any"}  # msgspec takes an empty schema for none
            if needs_pydantic(cls):
                return self.of(cls, mode)
            raise NotImplementedError

        (schema,), named = msgspec.json.schema_components(
            [kind], schema_hook=other, ref_template=_PREFIX + "{name}" + suffix
        )
        _add_time_formats(schema, inspect.type_info(kind), dict(named), suffix)
        return schema, named


def _add_time_formats(schema: Schema, info: Any, unseen: dict[str, Schema], suffix: str) -> None:
    """msgspec describes a datetime or a time as any string, unless it must have a time zone."""
    if isinstance(info, inspect.Metadata):
        info = info.type
    inner: list[tuple[Any, Any]] = []
    if isinstance(info, inspect.UnionType):
        inner = [(option, each) for option in schema.get("anyOf", [schema]) for each in info.types]
    elif isinstance(info, inspect.DateTimeType | inspect.TimeType) and schema.get("type") == "string":
        schema["format"] = "time" if isinstance(info, inspect.TimeType) else "date-time"
    elif isinstance(info, inspect.CollectionType):
        inner = [(schema.get("items"), info.item_type)]
    elif isinstance(info, inspect.DictType):
        inner = [(schema.get("additionalProperties"), info.value_type)]
    elif hasattr(info, "fields"):
        name = schema.get("$ref", "").removeprefix(_PREFIX).removesuffix(suffix)
        if name in unseen and unseen[name].get("title", "").partition("[")[0] == info.cls.__name__:
            properties = unseen.pop(name).get("properties", {})
            inner = [(properties.get(field.encode_name), field.type) for field in info.fields]
    for part, each in inner:
        if part:
            _add_time_formats(part, each, unseen, suffix)


@cache
def _lenient_generator() -> type:
    from pydantic.json_schema import GenerateJsonSchema

    class Lenient(GenerateJsonSchema):
        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
            return {}

    return Lenient
