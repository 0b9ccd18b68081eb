"""Parsing the text of a query, a form, a header or a cookie.

This only brings a value to the type that it would have in JSON, such as `"3"` to `3`. The adapter then checks
it.
"""

import math
import operator
import re
from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, repeat
from types import NoneType
from typing import Any
from uuid import UUID

from msgspec import UnsetType

from framework.typed import models
from framework.typed.shapes import File, Kind, Shape

Parse = Callable[[Any], Any]  # raises ValueError

_INTEGER = re.compile(r"\s*[-+]?[0-9]+\s*")
_NUMBER = re.compile(r"\s*[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,4})?\s*")
_SPACE_FOR_PLUS = re.compile(r"(.*:[0-9.]+) ([0-9]{2}:?[0-9]{2})")
_INPUT_VALIDATORS = frozenset(["BeforeValidator", "WrapValidator", "PlainValidator"])
_OF_FIELD, _OF_MODEL = "field_validators", "model_validators"
_BOOLEANS = {
    **dict.fromkeys(("true", "1", "on", "yes", "t", "y"), True),
    **dict.fromkeys(("false", "0", "off", "no", "f", "n"), False),
}


class TextField:
    """How to parse the text under one name. Raises `TypeError` if text from `source` cannot hold the shape.

    For a field of a class, `record` is that class and `name` is the field's name.
    """

    def __init__(self, shape: Shape, source: str, name: str, key: str, record: Shape | None = None) -> None:
        self.name, self.key = name, key  # what the code calls it, and what clients do
        self.required = False
        parts = [part for each in shape.walk(lambda each: each.kind is Kind.RECORD) for part in each.parts]
        notes = [note for each in (shape, *parts) for note in each.notes]
        notes += [rule for note in notes if models.is_field_info(note) for rule in note.metadata]
        rules = {type(note).__name__: note for note in notes}
        # A validator that runs before Pydantic's own is given the text untouched.
        validated = [name for each in _input_validators(record, _OF_FIELD) for name in each.fields]
        is_raw = name in validated or "*" in validated or not _INPUT_VALIDATORS.isdisjoint(rules)
        is_strict = record and models.config_of(record.cls).get("strict")
        is_strict = rules["Strict"].strict if "Strict" in rules else is_strict
        is_lax = not is_strict and any(map(models.uses_pydantic, [shape, record or shape]))

        options = value_options(shape)
        lists = [each for each in options if each.kind in (Kind.ARRAY, Kind.TUPLE) and is_structured(each)]
        self.many = bool(lists) and not _is_json_text(shape)  # whether it takes every value of its name
        if self.many and source not in ("query", "header", "form"):
            raise TypeError(f"it cannot be read as several values from the {source}")
        items = [value_options(each) for each in lists[0].parts] if self.many else [options]
        parsers = [
            unchanged if is_raw or "Json" in rules else _parser(each, is_lax, source) for each in items
        ]

        is_text = any(map(_is_text, chain(*items)))
        # A browser sends every input of a form, so a blank there means nothing even to a field's validator.
        keeps_blanks = is_text or (is_raw and source != "form")
        self.blank_is_none = not is_raw and any(
            each.is_a(NoneType) or None in each.choices for each in options
        )
        self.takes_blank = keeps_blanks and not self.blank_is_none

        def parse_each(texts: list[Any]) -> list[Any]:
            given = texts if keeps_blanks else filter(None, texts)
            return list(map(operator.call, chain(parsers, repeat(parsers[-1])), given))

        self.parse: Parse = parse_each if self.many else parsers[0]


def text_fields(record: Shape, source: str, key_for: Callable[[str], str]) -> Iterator[TextField]:
    """One for each name under which a class looks for a field. `key_for` spells a name that is no alias."""
    by_pydantic = models.uses_pydantic(record)
    for field in filter(lambda field: field.init, record.fields):
        for name, *deeper in models.input_paths(record, field):
            shape = record.related(list[Any]) if deeper else field.shape  # an AliasPath picks from a list
            key = key_for(name) if name == field.name else name
            try:
                made = TextField(shape, source, field.name, key, record)
            except TypeError as error:
                if by_pydantic and (not field.required or _input_validators(record, _OF_MODEL)):
                    continue  # text cannot fill it, but its default or the model's own validator may
                raise TypeError(f"in its field {field.name!r}, {error}") from None
            # Pydantic reports its own missing fields, since a validator may supply them.
            made.name, made.required = name, field.required and not by_pydantic
            yield made


def value_options(shape: Shape) -> list[Shape]:
    """The shapes that a value may have, with a `RootModel` counting as its root."""
    found = []
    for option in shape.options:
        found += value_options(option.fields[0].shape) if models.is_root_model(option) else [option]
    return [each for each in found if each.cls is not UnsetType]


def is_structured(option: Shape) -> bool:
    """Whether it has parts, so that one piece of text cannot stand for it."""
    if models.is_pydantic_class(option.cls) and not models.is_model(option.cls):
        try:  # only its schema says what a class such as `AnyUrl` is made from
            schema = models.type_adapter(option.bare).json_schema()
        except (TypeError, RuntimeError):  # it has none, and the error depends on Pydantic's version
            return False
        return "$ref" in schema or schema.get("type") in ("object", "array")
    return option.kind not in (Kind.SCALAR, Kind.ANY) and not _is_json_text(option)


def _is_json_text(shape: Shape) -> bool:
    return any(type(note).__name__ == "Json" for note in shape.notes)


def _input_validators(record: Shape | None, group: str) -> list[Any]:
    """The `field_validators` or `model_validators` of a model that see its input before it is validated."""
    decorators = getattr(getattr(record and record.cls, "__pydantic_decorators__", None), group, {})
    return [each.info for each in decorators.values() if each.info.mode != "after"]


def _is_text(option: Shape) -> bool:
    return "" in option.choices if option.choices else option.kind is Kind.ANY or option.is_a(str)


def _parser(options: list[Shape], is_lax: bool, source: str) -> Parse:
    takes_file = any(each.is_a(File) for each in options)
    options = [each for each in options if not each.is_a((NoneType, File))]
    # A model with a validator for its input may parse the text itself, for example as JSON.
    plain = [each for each in options if not is_structured(each) or _input_validators(each, _OF_MODEL)]
    if options and not plain:
        raise TypeError("it is too nested to be sent as text. Take it from a JSON body")
    takes_bytes = any(each.is_a((bytes, bytearray)) for each in options)
    if (takes_file and source != "form") or (takes_bytes and not is_lax):
        raise TypeError("it must be text, or an UploadFile from a form")
    parse = _pydantic_parser(options) if is_lax else _exact_parser(options)

    def parse_part(value: str | File) -> Any:
        if isinstance(value, File):
            if takes_file:
                return value
            raise ValueError("Expected text, got a file")
        if takes_file and not options:
            raise ValueError("Expected a file, got text. Send it with a filename, as multipart/form-data")
        return parse(value)

    return parse_part if source == "form" else parse


def _exact_parser(options: list[Shape]) -> Parse:
    """For msgspec, which turns no text into a number itself, and for strict models.

    A strict model would refuse all text for a number or a date, so `core_schemas.validator` turns its
    strictness off. These parsers stand in for it, and refuse spellings such as `1.0` for an int.
    """
    types = {cls for each in options for cls in (map(type, each.choices) if each.choices else [each.cls])}
    if not all(each.choices or each.cls in _PARSERS for each in options):  # a member such as `str`
        types = types & {int} | {str}
    parsers = [parse for cls, parse in {**_PARSERS, str: str}.items() if cls in types]
    *firsts, last = parsers or [str]

    def parse(text: str) -> Any:
        for each in firsts:
            try:
                return each(text)
            except ValueError:
                pass
        return last(text)

    return parse if firsts else last


def _pydantic_parser(options: list[Shape]) -> Parse:
    """Pydantic parses text itself, except for a number in a `Literal`, and an offset whose plus was lost."""
    choices = {str(choice).lower(): choice for each in options for choice in each.choices}
    if numbers := {text: choice for text, choice in choices.items() if isinstance(choice, int | float)}:
        return lambda text: numbers.get(text.lower(), text)
    names = ("datetime", "time", "AwareDatetime", "PastDatetime", "FutureDatetime")
    return _restore_plus if any(each.name in names for each in options) else str


def unchanged(value: Any) -> Any:
    return value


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


def _restore_plus(text: str) -> str:
    """The plus of a time zone's offset arrives as a space, unless the client has escaped it."""
    match = _SPACE_FOR_PLUS.fullmatch(text) if len(text) < 50 else None
    return f"{match[1]}+{match[2]}" if match else text


def _not_a_number(text: str) -> str:
    """Pydantic, with its strictness turned off for text, would take a number as Unix time or as seconds."""
    if _NUMBER.fullmatch(text):
        raise ValueError(
            f"Expected a datetime like 2024-02-29T10:30 or a duration like PT90S, got {text!r:.40}"
        )
    return _restore_plus(text)


# The members of a union are tried in this order.
_PARSERS: dict[Any, Parse] = {
    int: _integer,
    Decimal: _decimal,
    float: _number,
    bool: _boolean,
    UUID: lambda text: text.removeprefix("urn:uuid:").strip("{}"),
    **dict.fromkeys([datetime, date, time, timedelta], _not_a_number),
}
