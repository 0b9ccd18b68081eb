"""Typed values from the named pieces of text in paths, queries, headers, cookies and forms."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, repeat
from types import NoneType
from typing import Any, Literal

from framework.http.errors import HTTPException
from framework.http.uploads import UploadFile
from framework.typed.annotations import Contents
from framework.typed.decoding import converter
from framework.typed.models import needs_pydantic, notes_with_rules
from framework.web.binding.markers import Marker
from framework.web.binding.shapes import is_a, is_structured, items_of, options_of
from framework.web.binding.signatures import REQUIRED, Parameter
from framework.web.binding.text import Parse, choices_of, exact_parser, lenient_parser

# How much is done to a text before its library sees it. A validator that reads input gets it "raw".
Style = Literal["exact", "lenient", "raw"]

_INPUT_VALIDATORS = ("BeforeValidator", "WrapValidator", "PlainValidator")


@dataclass(slots=True)
class Field:
    name: str  # of the argument, or of the member of a class
    key: str  # what clients call it
    required: bool
    convert: Parse
    many: bool  # whether it takes every value of its key, as a list
    takes_blank: bool  # whether empty text is a value of its type
    nullable: bool


def read_fields(fields: Iterable[Field], noun: str, found: Mapping[str, Any], values: dict[str, Any]) -> None:
    """Put each field's value into `values`. `found` has a list for a key that any field takes many of."""
    for field in fields:
        text = found.get(field.key)
        if type(text) is list and not field.many:
            text = text[-1]
        if text or (text is not None and field.takes_blank):
            try:
                values[field.name] = field.convert(text)
            except ValueError as error:
                raise invalid(noun, field.key, error) from None
        elif text is not None and field.nullable:
            values[field.name] = None
        elif field.required:
            raise missing(noun, field.key)


def invalid(noun: str, key: str, cause: object) -> HTTPException:
    return HTTPException(422, f"The {noun} {key!r:.80} is invalid: {cause}")


def missing(noun: str, key: str) -> HTTPException:
    return HTTPException(422, f"The {noun} {key!r} is required.")


def parameter_field(parameter: Parameter) -> Field:
    kind = parameter.kind
    check = None if kind in (str, int, float, bool, UploadFile) else converter(kind)
    style = pydantic_style(Contents(kind).notes) if needs_pydantic(kind) else "exact"
    field = text_field(parameter.name, parameter.key, kind, parameter.marker, style)
    field.required = parameter.default is REQUIRED
    if check and not (parameter.in_model and needs_pydantic(kind)):  # or its validators would run twice
        parse = field.convert
        field.convert = lambda text: check(parse(text))
    return field


def pydantic_style(notes: list[Any], strict: bool = False) -> Style:
    notes = notes_with_rules(notes)
    if any(type(note).__name__ in _INPUT_VALIDATORS for note in notes):
        return "raw"
    settings = [note.strict for note in notes if type(note).__name__ == "Strict"]
    return "exact" if (settings[-1] if settings else strict) else "lenient"


def text_field(name: str, key: str, kind: Any, marker: Marker, style: Style) -> Field:
    """An optional field that parses its text for a `kind`, and leaves the checking to the caller."""
    place, options = marker.place, options_of(kind)
    items = next(filter(None, map(items_of, options)), [])
    if items and place not in ("query", "header", "form"):
        raise TypeError(f"{key!r} cannot be read as several values from the {place}")
    slots = [options_of(each) for each in items] or [options]
    parsers = [_parser(each, key, place, style) for each in slots]
    # Browsers send every input of a form, so a blank there means nothing even to a field's own validator.
    is_raw = style == "raw" and place != "form"
    is_text = any(map(_is_text, chain(*slots)))
    nullable = NoneType in options

    def parse_each(texts: list[Any]) -> list[Any]:
        given = [each for each in texts if each or is_text or is_raw]
        return [parse(text) for text, parse in zip(given, chain(parsers, repeat(parsers[-1])), strict=False)]

    takes_blank = is_raw or (is_text and (style == "raw" or not nullable))
    convert = parse_each if items else parsers[0]
    return Field(name, key, False, convert, bool(items), takes_blank, nullable and style != "raw")


def _is_text(option: Any) -> bool:
    if choices := choices_of(option):
        return "" in choices
    return option in (str, Any, object) or is_a(option, str)


def _parser(options: list[Any], key: str, place: str, style: Style) -> Parse:
    if style == "raw":
        return lambda value: value
    takes_file = UploadFile in options
    options = [each for each in options if each not in (NoneType, UploadFile)]
    if options and all(map(is_structured, options)):
        raise TypeError(f"{key!r} is too nested for the {place}. Take it from a JSON body")
    if (takes_file and place != "form") or (style == "exact" and (bytes in options or bytearray in options)):
        raise TypeError(f"{key!r} must be text, or an UploadFile from a form")
    parse = exact_parser(options) if style == "exact" else lenient_parser(options)

    def parse_part(value: str | UploadFile) -> Any:
        if not isinstance(value, str):
            if takes_file:
                return value
            raise ValueError("Expected text, got a file")
        if takes_file and not options:
            raise ValueError("Expected a file, got text. Send it with a filename, as multipart/form-data")
        return parse(value)

    return parse_part if place == "form" else parse
