"""Parsing the text of a query, a form, a header or a cookie.

This only brings a value to the type that it would have in JSON, such as `"3"` to `3`. The adapter then checks
it.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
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
_BOOLEANS = {
    **dict.fromkeys(("true", "1", "on", "yes", "t", "y"), True),
    **dict.fromkeys(("false", "0", "off", "no", "f", "n"), False),
}


@dataclass(slots=True)
class TextParser:
    parse: Parse
    many: bool = False  # whether it takes all the values of a repeated name, as a list
    takes_blank: bool = False  # whether empty text is a value of its type
    nullable: bool = False  # whether empty text otherwise means `None`
    takes_file: bool = False


def text_parser(
    shape: Shape, in_form: bool, by_pydantic: bool, strict: bool = False, has_validator: bool = False
) -> TextParser:
    """Raises `TypeError` if text cannot hold the shape.

    Pydantic parses text itself, unless it is `strict`. A field that `has_validator` of its own for its input
    is given the text untouched.
    """
    notes = [note for each in shape.walk(stop=lambda each: each.kind is Kind.RECORD) for note in each.notes]
    notes += [rule for note in notes if models.is_field_info(note) for rule in note.metadata]
    names = [type(note).__name__ for note in notes]
    has_validator |= not {"BeforeValidator", "WrapValidator", "PlainValidator"}.isdisjoint(names)
    strict = [strict, *(note.strict for note in notes if type(note).__name__ == "Strict")][-1]
    options = value_options(shape)
    nullable = any(each.cls is NoneType or None in each.choices for each in options)
    if "Json" in names:  # `pydantic.Json[X]` is one piece of text, whatever X is
        return TextParser(_same, nullable=nullable)
    series = next(
        (each for each in options if each.kind in (Kind.ARRAY, Kind.TUPLE) and is_structured(each)), None
    )
    slots = [value_options(each) for each in series.parts] if series else [options]
    parsers = [
        _same if has_validator else _parser(each, by_pydantic and not strict, in_form) for each in slots
    ]
    is_text = any(map(_is_text, chain(*slots)))
    # A browser sends every input of a form, so a blank there means nothing even to a field's own validator.
    keeps_blanks = has_validator and not in_form

    def parse_each(texts: list[Any]) -> list[Any]:
        given = [each for each in texts if each or is_text or keeps_blanks]
        return [parse(text) for text, parse in zip(given, chain(parsers, repeat(parsers[-1])), strict=False)]

    return TextParser(
        parse_each if series else parsers[0],
        many=series is not None,
        takes_blank=keeps_blanks or (is_text and (has_validator or not nullable)),
        nullable=nullable and not has_validator,
        takes_file=any(each.is_a(File) for each in chain(*slots)),
    )


def field_parsers(record: Shape, in_form: bool) -> Iterator[tuple[str, bool, bool, TextParser]]:
    """For each name under which a class looks for a field: the name, whether it is an alias, whether we must
    insist on it, and its parser. Pydantic reports its own missing fields, since a validator may supply them.
    """
    by_pydantic, strict = models.uses_pydantic(record), models.config_of(record.cls).get("strict", False)
    validated = {name for each in _input_validators(record, "field_validators") for name in each.fields}
    for field in record.fields:
        if not field.init:
            continue
        for name, *deeper in models.input_paths(record, field):
            if deeper:  # an AliasPath, which picks from the values of a repeated name
                parser = TextParser(_same, many=True)
            else:
                has_validator = not validated.isdisjoint([field.name, "*"])
                try:
                    parser = text_parser(
                        field.shape,
                        in_form,
                        by_pydantic or models.uses_pydantic(field.shape),
                        strict,
                        has_validator,
                    )
                except TypeError as error:
                    if by_pydantic and (not field.required or _input_validators(record, "model_validators")):
                        continue  # text cannot fill it, but its default or the model's own validator may
                    raise TypeError(f"in its field {field.name!r}, {error}") from None
            yield name, name != field.name, field.required and not by_pydantic, parser


def value_options(shape: Shape) -> list[Shape]:
    """The shapes that a value may have, with a `RootModel` counting as its root."""
    roots = (
        value_options(each.fields[0].shape) if models.is_root_model(each) else [each]
        for each in shape.options
    )
    return [each for each in chain(*roots) if each.cls is not UnsetType]


def is_structured(option: Shape) -> bool:
    """Whether it has parts, so that one piece of text cannot stand for it."""
    if models.is_pydantic_class(option.cls) and not models.is_model(option.cls):
        try:  # only its schema says what a class such as `AnyUrl` is made from
            schema = models.type_adapter(option.bare).json_schema()
        except (TypeError, RuntimeError):  # it has none, and the error depends on Pydantic's version
            return False
        return "$ref" in schema or schema.get("type") in ("object", "array")
    is_json_text = any(type(note).__name__ == "Json" for note in option.notes)
    return option.kind not in (Kind.SCALAR, Kind.ANY) and not is_json_text


def _input_validators(record: Shape, group: str) -> list[Any]:
    """The `field_validators` or `model_validators` of a model that see its input before it is validated."""
    decorators = getattr(getattr(record.cls, "__pydantic_decorators__", None), group, {})
    return [each.info for each in decorators.values() if each.info.mode != "after"]


def _is_text(option: Shape) -> bool:
    return "" in option.choices if option.choices else option.kind is Kind.ANY or option.is_a(str)


def _parser(options: list[Shape], by_pydantic: bool, in_form: bool) -> Parse:
    takes_file = any(each.is_a(File) for each in options)
    options = [each for each in options if not each.is_a((NoneType, File))]
    # A model with a validator for its input may parse the text itself, for example as JSON.
    if options and all(
        is_structured(each) and not _input_validators(each, "model_validators") for each in options
    ):
        raise TypeError("it is too nested to be sent as text. Take it from a JSON body")
    if not by_pydantic and any(each.is_a((bytes, bytearray)) for each in options):
        raise TypeError("it must be text, or an UploadFile from a form")
    parse = _pydantic_parser(options) if by_pydantic else _exact_parser(options)

    def parse_part(value: str | File) -> Any:
        if isinstance(value, File):
            if takes_file:
                return value
            raise ValueError("Expected text, got a file")
        if takes_file and not options:
            raise ValueError("Expected a file, got text. Send it with a filename, as multipart/form-data")
        return parse(value)

    return parse_part if in_form else parse


def _exact_parser(options: list[Shape]) -> Parse:
    """For msgspec and for strict models, which turn no text into a number themselves."""
    types = {cls for each in options for cls in (map(type, each.choices) if each.choices else [each.cls])}
    parsers: list[Parse] = [_integer] if int in types else []
    if texts := [each.cls for each in options if not each.choices and each.cls not in (int, float, bool)]:
        parsers += [_SPELLINGS.get(each, str) for each in texts]
    else:
        parsers += [parse for cls, parse in ((float, _number), (bool, _boolean), (str, str)) if cls in types]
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


def _same(value: Any) -> Any:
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
    """A strict model that comes as text is validated laxly, and would take a number as Unix time."""
    if _NUMBER.fullmatch(text):
        raise ValueError(
            f"Expected a datetime like 2024-02-29T10:30 or a duration like PT90S, got {text!r:.40}"
        )
    return _restore_plus(text)


_SPELLINGS: dict[Any, Parse] = {
    Decimal: _decimal,
    UUID: lambda text: text.removeprefix("urn:uuid:").strip("{}"),
    **dict.fromkeys([datetime, date, time, timedelta], _not_a_number),
}
