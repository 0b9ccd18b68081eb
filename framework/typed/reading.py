"""Reading typed values from JSON, and from values that were parsed from text.

Pydantic or msgspec does the checking. Where msgspec alone would give the wrong answer, the annotation that it
is handed has a *hook* in that place: a class that stands for a function, which msgspec calls with the parsed
value. A hook can complete `"10:30"` with its seconds, choose a member of a union, or pass the value to
Pydantic. A class with a hook in one of its fields is read into a Struct of the same layout, and then built
from that.
"""

import inspect
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from decimal import Decimal
from functools import cache
from types import NoneType
from typing import Any

import msgspec
from msgspec import NODEFAULT, UNSET, DecodeError, ValidationError
from msgspec.structs import astuple

from framework.typed import scalars
from framework.typed.core_schemas import validator
from framework.typed.models import has_pydantic_rules, uses_pydantic
from framework.typed.shapes import File, Kind, Shape, annotated, union
from framework.typed.unions import Member, members_for_input

Read = Callable[[Any], Any]

_NESTED_LOCATIONS = re.compile(r" - at `\$([^`]*)` - at `\$([^`]*)`\Z")
# Other escapes and whole pairs are matched too, so that only half of a surrogate pair is left for the group.
_ESCAPE = re.compile(rb"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f][0-9a-f]{2})|.)", re.IGNORECASE)


def json_reader(shape: Shape) -> Callable[[bytes | str], Any]:
    """Raises `TypeError` if JSON cannot hold the shape.

    A hook is a Python call, and one for every int would make a large body several times slower to read. So
    the hooks that accept other spellings, such as `3.0` for an int, see only input that was refused without
    them.
    """
    by_pydantic = uses_pydantic(shape)
    read = validator(shape, is_json=True) if by_pydantic else _Hooks(shape, lenient=False).reader()
    has_spellings = not by_pydantic and any(map(scalars.normalizer, shape.walk(stop=uses_pydantic)))

    @cache
    def lenient_reader() -> Read:
        try:
            return _Hooks(shape).reader()
        except TypeError:  # only msgspec can build a class whose `__init__` does not take its fields
            return read

    def read_json(data: bytes | str) -> Any:
        data = data.removeprefix(BOM_UTF8) if isinstance(data, bytes) else data
        try:
            try:
                return read(data)
            except ValidationError:
                msgspec.json.decode(data, type=msgspec.Raw)  # broken syntax further on is the greater fault
                if not has_spellings:
                    raise
            return lenient_reader()(data)
        except ValidationError as error:
            raise _with_one_location(error) from None
        except RecursionError:
            raise DecodeError("JSON is nested too deeply") from None
        except (DecodeError, UnicodeError) as error:
            raise DecodeError(_unicode_fault(data) or str(error)) from None

    return read_json


def text_converter(shape: Shape) -> Read:
    """A function that checks values which came as text, and builds the shape's value from them."""
    if uses_pydantic(shape):
        return validator(shape, is_json=False)
    convert = _Hooks(shape, from_text=True).reader()

    def convert_text(value: Any) -> Any:
        try:
            return convert(value)
        except ValidationError as error:
            raise _with_one_location(error) from None

    return convert_text


class _Hook(type):
    """The metaclass of hooks. msgspec requires a result to be an instance of its hook, so all are."""

    read: Read

    def __instancecheck__(cls, instance: object) -> bool:
        return True


def _call_hook(hook: type, value: Any) -> Any:
    try:
        return hook.read(value) if isinstance(hook, _Hook) else value  # such as a file, or `object`
    except DecodeError as error:
        # msgspec adds the hook's location to a ValueError, but not to its own errors.
        problems = getattr(error, "problems", [error])
        raise ValueError(problems[0]) from None


class _Hooks:
    """Rewrites the annotations of one tree of shapes, with hooks where they are needed."""

    def __init__(self, root: Shape, lenient: bool = True, from_text: bool = False) -> None:
        self._root, self._lenient, self._from_text = root, lenient, from_text
        self._hooks: dict[Shape, _Hook] = {}
        # A Decimal must get every digit of a JSON number, so hooks then get Decimals in place of floats.
        self._keeps_digits = not from_text and any(each.cls is Decimal for each in root.walk())
        self._needs_hook = cache(self._is_beyond_msgspec)

    def reader(self) -> Read:
        annotation = self.annotation(self._root)
        if self._from_text:
            return _setting_defaults(self._root, _converter(annotation))
        float_hook = scalars.parse_decimal if self._keeps_digits else None
        decoder = msgspec.json.Decoder(annotation, dec_hook=_call_hook, float_hook=float_hook)
        return _setting_defaults(self._root, decoder.decode)

    def annotation(self, shape: Shape) -> Any:
        if shape in self._hooks:
            return self._hooks[shape]
        if not any(map(self._needs_hook, shape.walk())):
            return shape.annotation
        if shape.kind in (Kind.ARRAY, Kind.TUPLE, Kind.MAPPING) and not uses_pydantic(shape):
            parts = list(map(self.annotation, shape.parts))
            if shape.kind is Kind.MAPPING and scalars.normalizer(shape.parts[0]) is scalars.whole_number:
                parts[0] = shape.parts[0].annotation  # only msgspec knows that a key holds a number as text
            variadic = [...] if shape.cls is tuple and shape.kind is Kind.ARRAY else []
            return annotated(shape.cls[(*parts, *variadic)], shape.notes)
        hook = self._hooks[shape] = _Hook(shape.name, (), {})  # first, since the shape may contain itself
        hook.read = self._reader(shape)
        return hook

    def _is_beyond_msgspec(self, shape: Shape) -> bool:
        if has_pydantic_rules(shape) or shape.is_made_from_text:
            return True
        if shape.kind is Kind.UNION:
            objects = [each for each in shape.options if each.kind in (Kind.RECORD, Kind.MAPPING)]
            return bool(shape.records) and len(objects) > 1 and not all(each.struct_tag for each in objects)
        if shape.kind is Kind.RECORD:
            return shape.has_server_fields  # msgspec would let a client set them
        if shape.kind is Kind.ANY:
            return self._keeps_digits
        if not (shape.is_known_to_msgspec or shape.is_a(File)):
            raise shape.unsupported()
        return scalars.has_own_check(shape) or (self._lenient and scalars.normalizer(shape) is not None)

    def _reader(self, shape: Shape) -> Read:
        if uses_pydantic(shape):
            if self._from_text:
                return text_converter(shape)
            validate = validator(shape, is_json=True)  # a strict model takes a date as text only from JSON
            return lambda value: validate(scalars.encode_parsed(value))
        if shape.kind is Kind.ANY:
            return lambda value: msgspec.json.decode(scalars.encode_parsed(value))  # with floats again
        if shape.kind is Kind.RECORD:
            return self._record_reader(shape)
        if shape.is_made_from_text:
            return lambda value: shape.cls(msgspec.convert(value, str))
        if shape.kind is Kind.UNION and scalars.constraints(shape):
            raise TypeError("a union takes no constraints. Put them on its members")
        read = self._union_reader(shape) if shape.records else self._plain_reader(shape.options)
        if shape.annotation is int:  # the commonest hook, which one `3.0` brings to every item of a list
            return lambda value: value if type(value) is int else read(value)
        return read

    def _record_reader(self, record: Shape) -> Read:
        """msgspec reads the fields that a client may set into a Struct, and the class is called with them."""
        fields, build = [field for field in record.fields if field.init], record.cls
        aliases = {each.name: each.alias for each in getattr(build, "__attrs_attrs__", ())}
        names, layout = [aliases.get(field.name, field.name) for field in fields], []
        if not record.is_a(dict):
            try:
                inspect.signature(build).bind(**dict.fromkeys(names))
            except TypeError as error:
                raise TypeError(f"{record.name} cannot be built from its fields: {error}") from None
        for index, field in enumerate(fields):
            slot = msgspec.field(name=field.key, default=NODEFAULT if field.required else UNSET)
            layout.append((f"field_{index}", self.annotation(field.shape), slot))
        convert = _converter(msgspec.defstruct(record.name, layout, kw_only=True, **record.struct_options))

        def read_record(value: Any) -> Any:
            values = zip(names, astuple(convert(value)), strict=True)
            return build(**{name: each for name, each in values if each is not UNSET})

        return read_record

    def _plain_reader(self, options: list[Shape]) -> Read:
        """For a scalar, or for a union that has no class with fields. msgspec tells its members apart."""
        plain = [each for each in options if each.kind is Kind.SCALAR and not has_pydantic_rules(each)]
        known = [each for each in plain if each.is_known_to_msgspec]
        members = (scalars.annotation(each) if each in known else self.annotation(each) for each in options)
        return scalars.reader(known, _converter(union(members)))

    def _union_reader(self, shape: Shape) -> Read:
        readers = {Member(each): _converter(self.annotation(each)) for each in shape.records}
        objects = [each for each in readers if not each.record.struct_options["array_like"]]
        arrays = [each for each in readers if each not in objects]
        others = [each for each in shape.options if each.kind is not Kind.RECORD]
        takes_dicts = any(each.kind in (Kind.MAPPING, Kind.ANY) for each in others)
        takes_only_null = all(each.cls is NoneType for each in others)
        read_first = next(iter(readers.values()))
        read_other = self._plain_reader(others) if others else read_first
        # msgspec requires the tag in a union that it could tell apart itself, so this does too.
        tags = objects[0].record.struct_tag if len(objects) > 1 and not self._needs_hook(shape) else {}

        def read_union(value: Any) -> Any:
            if type(value) is dict and (missing := [key for key in tags if key not in value]):
                raise ValidationError(f"Object missing required field `{missing[0]}`")
            candidates = objects if type(value) is dict else arrays if type(value) is list else []
            members = members_for_input(candidates, value)
            if not members or (takes_dicts and type(value) is dict and not members[0].claims(value)):
                return read_first(value) if takes_only_null and value is not None else read_other(value)
            problems = []
            for member in members:
                try:
                    return readers[member](value)
                except ValidationError as error:
                    if len(members) == 1:
                        raise
                    problems.append(f"as {member.record.name}: {_with_one_location(error)}")
            raise ValidationError("; ".join(problems))

        return read_union


def _setting_defaults(root: Shape, read: Read) -> Read:
    """Stores a dataclass's defaults in each instance, in case the handler returns it.

    msgspec does not put them in the `__dict__` of what it decodes, and it encodes only what is there.
    """
    defaults: dict[type, dict[str, Any]] = {}
    inner: dict[type, set[str]] = {}  # the fields in which there may be another dataclass
    for record in root.walk(stop=uses_pydantic):
        is_dataclass = hasattr(record.cls, "__dataclass_fields__")
        for field in record.fields:
            if is_dataclass and getattr(record.cls, field.name, UNSET) is field.default:
                defaults.setdefault(record.cls, {})[field.name] = field.default
            if field.shape.holds_records:
                inner.setdefault(record.cls, set()).add(field.name)

    def complete(value: Any) -> Any:
        if (cls := type(value)) in defaults:
            for name, default in defaults[cls].items():
                value.__dict__.setdefault(name, default)
        if cls in inner:
            for name in inner[cls]:
                complete(getattr(value, name, None))
        elif cls in (list, dict, tuple, set, frozenset):
            for each in value.values() if cls is dict else value:
                complete(each)
        return value

    return (lambda data: complete(read(data))) if defaults else read


def _converter(annotation: Any) -> Read:
    msgspec.json.Decoder(annotation)  # so that an annotation which msgspec refuses fails at registration
    return lambda value: msgspec.convert(value, annotation, dec_hook=_call_hook, str_keys=True)


def _with_one_location(error: ValidationError) -> ValidationError:
    """Each hook on the way out has added its own location to the message. This joins them into one path."""
    message, count = str(error), 1
    while count:
        message, count = _NESTED_LOCATIONS.subn(r" - at `$\2\1`", message)
    return ValidationError(message)


def _unicode_fault(data: bytes | str) -> str | None:
    """Explains text that is not valid Unicode, which the parsers report only as broken JSON."""
    half = "half of a surrogate pair. Was an emoji cut in two, by shortening a string?"
    try:
        data = data.encode() if isinstance(data, str) else data
        data.decode()
    except UnicodeEncodeError as error:
        return f"character {error.start} is {half}"
    except UnicodeDecodeError as error:
        return f"JSON must be encoded as UTF-8, and byte {error.start} is not"
    lone = next((match for match in _ESCAPE.finditer(data) if match[1]), None)
    return f"{lone[0].decode()} at byte {lone.start()} is {half}" if lone else None
