"""Typed values from the text of paths, queries, headers, cookies and forms.

A field's schema says what its text should be read as. The annotation's own library then checks the result.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from framework.http.errors import HTTPException
from framework.http.json import converter
from framework.http.uploads import UploadFile
from framework.web.binding.schemas import Schema, Schemas
from framework.web.binding.signatures import REQUIRED, Parameter

Convert = Callable[[Any], Any]

_INTEGER = re.compile(r"\s*[-+]?[0-9]+\s*")
_NUMBER = re.compile(r"\s*[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,4})?\s*")
_MOMENT = re.compile(r"((?:[-0-9]{10}[Tt ])?[0-9]{2}:[0-9]{2})(:[0-9.]+)?([Zz]|[-+ ][0-9]{2}:?[0-9]{2})?")
_BOOLEANS = dict.fromkeys(("true", "1", "on", "yes"), True) | dict.fromkeys(
    ("false", "0", "off", "no"), False
)
_JSON_TYPES = {int: "integer", float: "number", bool: "boolean", str: "string", type(None): "null"}


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    key: str
    required: bool
    convert: Convert  # raises ValueError
    many: bool
    takes_blank: bool  # whether empty text is a value of its type
    nullable: bool


class Fields:
    """The parameters that come from one place."""

    def __init__(self, parameters: Iterable[Parameter] = ()) -> None:
        self._fields: list[Field] = []
        self._groups: list[tuple[Parameter, Fields, Convert]] = []
        self.lists: set[str] = set()  # the keys whose every value is wanted
        for parameter in parameters:
            self._noun = parameter.marker.noun
            try:
                self._add(parameter)
            except TypeError as error:
                raise TypeError(f"parameter {parameter.name!r}: {error}") from None

    def read(self, found: Mapping[str, Any], values: dict[str, Any]) -> None:
        """Put the arguments into `values`. `found` has a list for each key in `lists`."""
        for field in self._fields:
            text = found.get(field.key)
            if text or (text is not None and field.takes_blank):
                try:
                    values[field.name] = field.convert(text)
                except ValueError as error:
                    raise HTTPException(422, f"The {self._noun} {field.key!r} is invalid: {error}") from None
            elif text is not None and field.nullable:
                values[field.name] = None
            elif field.required:
                raise HTTPException(422, f"The {self._noun} {field.key!r} is required.")
        if self._groups:
            self._read_groups(found, values)

    def _read_groups(self, found: Mapping[str, Any], values: dict[str, Any]) -> None:
        for parameter, group, convert in self._groups:
            if parameter.default is REQUIRED or any(field.key in found for field in group._fields):
                members: dict[str, Any] = {}
                group.read(found, members)
                try:
                    values[parameter.name] = convert(members)
                except ValueError as error:
                    raise HTTPException(422, f"The {self._noun}s are invalid: {error}") from None

    def _add(self, parameter: Parameter) -> None:
        schemas, place, kind = Schemas(), parameter.marker.place, parameter.kind
        schema = schemas.of(kind)
        if members := group_members(schemas, schema, place):
            fields = [_field(schemas, key, key, *member, place, None) for key, member in members.items()]
            group = Fields()
            group._fields, group._noun = fields, self._noun
            self._groups.append((parameter, group, converter(kind)))
        else:
            check = None if kind in (str, int, float, bool, UploadFile) else converter(kind)
            required = parameter.default is REQUIRED
            fields = [_field(schemas, parameter.name, parameter.key, schema, required, place, check)]
            self._fields += fields
        self.lists.update(field.key for field in fields if field.many)


def group_members(schemas: Schemas, schema: Schema, place: str) -> dict[str, tuple[Schema, bool]]:
    """If a parameter is a class that groups fields: their schemas, and whether each is required."""
    shapes = [each for each in schemas.alternatives(schema) if each.get("type") != "null"]
    if place not in ("query", "form") or len(shapes) != 1:
        return {}
    required = shapes[0].get("required", ())
    return {key: (each, key in required) for key, each in shapes[0].get("properties", {}).items()}


def _field(
    schemas: Schemas, name: str, key: str, schema: Schema, required: bool, place: str, check: Convert | None
) -> Field:
    shapes = list(schemas.alternatives(schema))
    nullable = any("null" in _types(shape) for shape in shapes)
    array = next((shape for shape in shapes if shape.get("type") == "array"), None)
    if array:
        if place in ("path", "cookie") or "prefixItems" in array:
            raise TypeError(f"{key!r} cannot be read as several values from the {place}")
        shapes = list(schemas.alternatives(array.get("items", {})))
    parse = _parser(shapes, key, place)
    is_text = any(_is_text(shape) for shape in shapes)

    def convert(text: Any) -> Any:
        value = [parse(each) for each in text if each or is_text] if array else parse(text)
        return check(value) if check else value

    takes_blank = is_text and not nullable
    return Field(
        name, key, required, convert if array or check else parse, bool(array), takes_blank, nullable
    )


def _types(shape: Schema) -> set[str]:
    if "enum" in shape:
        return {_JSON_TYPES[type(value)] for value in shape["enum"]}
    return {shape.get("type", "string")}


def _is_choice(shape: Schema) -> bool:
    return "enum" in shape or "const" in shape


def _is_text(shape: Schema) -> bool:
    return _types(shape) == {"string"} and not _is_choice(shape) and "format" not in shape


def _parser(shapes: list[Schema], key: str, place: str) -> Convert:
    types = {each for shape in shapes for each in _types(shape)}
    formats = {shape.get("format") or shape.get("contentEncoding") for shape in shapes}
    if types & {"object", "array"}:
        raise TypeError(f"{key!r} is too nested for the {place}. Take it from a JSON body")
    if "base64" in formats or ("binary" in formats and place != "form"):
        raise TypeError(f"{key!r} must be text, or an UploadFile from a form")
    if "binary" in formats:
        return _file
    parsers: list[Convert] = [_integer] if "integer" in types else []
    if not any(shape.get("type", "string") == "string" for shape in shapes if not _is_choice(shape)):
        parsers += [parse for name, parse in (("number", _number), ("boolean", _boolean)) if name in types]
    if formats & {"date-time", "time"}:
        parsers.append(_moment)
    elif "string" in types:
        parsers.append(_decimal if "decimal" in formats else str)
    if len(parsers) == 1 and place != "form":
        return parsers[0]

    def parse(text: str | UploadFile) -> Any:
        if not isinstance(text, str):
            raise ValueError("Expected text, got a file")
        for each in parsers[:-1]:
            try:
                return each(text)
            except ValueError:
                pass
        return parsers[-1](text) if parsers else text

    return parse


def _integer(text: str) -> int:
    if len(text) < 1000 and ((text.isdigit() and text.isascii()) or _INTEGER.fullmatch(text)):
        return int(text)
    raise ValueError(f"Expected a whole number, got {text!r:.40}")


def _decimal(text: str) -> str:
    if _NUMBER.fullmatch(text):
        return text.strip()
    raise ValueError(f"Expected a number like 1234.5, got {text!r:.40}")


def _number(text: str) -> float:
    if math.isfinite(number := float(_decimal(text))):
        return number
    raise ValueError(f"{text!r:.40} is too large")


def _boolean(text: str) -> bool:
    if (value := _BOOLEANS.get(text.strip().lower())) is None:
        raise ValueError(f"Expected true or false, got {text!r:.40}")
    return value


def _moment(text: str) -> str:
    """Browsers' inputs leave the seconds out, and an offset's unescaped plus arrives as a space."""
    if not (match := _MOMENT.fullmatch(text)):
        return text
    return match[1] + (match[2] or ":00") + (match[3] or "").replace(" ", "+")


def _file(value: str | UploadFile) -> UploadFile:
    if isinstance(value, str):
        raise ValueError("Expected a file, got text. Send it with a filename, as multipart/form-data")
    return value
