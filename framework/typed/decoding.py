"""Typed values from JSON."""

import re
from codecs import BOM_UTF8
from collections.abc import Callable
from decimal import Decimal
from functools import cache, lru_cache, partial
from pathlib import PurePath
from typing import Any

import msgspec
from msgspec import DecodeError, ValidationError

from framework.http.uploads import UploadFile
from framework.typed.annotations import Contents, split, union
from framework.typed.defaults import with_defaults
from framework.typed.models import adapter, class_adapter, is_pydantic_class, needs_pydantic, validator
from framework.typed.records import class_of, members_of

Decode = Callable[[bytes | str], Any]

# msgspec's complaints about values that may only be spelt in another way.
_RESPELLABLE = re.compile(
    r"Invalid (?:RFC3339|ISO8601)|Only units|Expected `[^`]*(?:`, got `float`|duration)"
)
# Decimal ignores case and underscores, and JSON can write any letter as an escape.
_MAY_NOT_BE_FINITE = re.compile(rb"n_*a_*n|i_*n_*f|\\u00[4-7]", re.IGNORECASE)
_keys_of = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def decode_json(data: bytes | str, kind: Any = Any) -> Any:
    """Raises `DecodeError` if `data` is not JSON, or its subclass `ValidationError` if it is no `kind`."""
    return _known_decoder(kind)(data)


def decoder(kind: Any) -> Decode:
    """`decode_json` for one `kind`. Raises `TypeError` if JSON cannot hold a `kind`."""
    typed = _typed(kind)

    def decode(data: bytes | str) -> Any:
        if isinstance(data, bytes):
            data = data.removeprefix(BOM_UTF8)
        try:
            try:
                return typed(data)
            except ValidationError:
                msgspec.json.decode(data, type=msgspec.Raw)  # broken syntax further on is the greater fault
                raise
        except RecursionError:
            raise DecodeError("JSON is nested too deeply") from None
        except (DecodeError, UnicodeError):
            if isinstance(data, bytes):
                _check_utf8(data)
            raise

    return decode


_known_decoder = lru_cache(maxsize=1024)(decoder)


def converter(kind: Any) -> Callable[[Any], Any]:
    """A function that makes a `kind` of values that came as text, or raises `ValidationError`.

    A strict Pydantic type is not held to its strictness, because text is the only way to send it a number.
    """
    if needs_pydantic(kind):
        return validator(adapter(kind).validate_python, strict=False)
    _msgspec_decoder(kind)
    return with_defaults(partial(msgspec.convert, type=kind, dec_hook=_convert_other), kind)


def is_made_from_text(cls: type) -> bool:
    """The standard library's classes that msgspec does not know, and whose value is one string."""
    return issubclass(cls, PurePath) or cls.__module__ == "ipaddress"


def _untagged_options(kind: Any) -> list[Any]:
    """The members of a union of classes that msgspec cannot tell apart, or else nothing."""
    options = split(kind)[0]
    classes = [cls for each in options if members_of(cls := class_of(split(each)[0][0])) is not None]
    tagged = all(issubclass(cls, msgspec.Struct) and cls.__struct_config__.tag is not None for cls in classes)
    return options if len(classes) > 1 and not tagged else []


def _typed(kind: Any) -> Decode:
    if needs_pydantic(kind):
        return validator(adapter(kind).validator.validate_json)
    if options := _untagged_options(kind):
        return _best_fit(options)
    exact = with_defaults(_msgspec_decoder(kind), kind)
    has_decimals = Decimal in Contents(kind).classes

    @cache
    def respelling() -> Callable[[bytes | str], bytes]:
        from framework.typed.respelling import respeller

        return respeller(kind)

    def decode(data: bytes | str) -> Any:
        if not (has_decimals and _MAY_NOT_BE_FINITE.search(data.encode() if isinstance(data, str) else data)):
            try:
                return exact(data)
            except ValidationError as error:
                if not _RESPELLABLE.match(str(error)):
                    raise
        return exact(respelling()(data))

    return decode


def _msgspec_decoder(kind: Any) -> Decode:
    try:
        decode = msgspec.json.Decoder(kind, dec_hook=_decode_other).decode
    except TypeError as error:
        if "decimal.Decimal, msgspec.Meta" in str(error):
            raise TypeError("a Decimal takes its constraints only from a pydantic.Field()") from None
        if not re.search("more than one (dataclass|TypedDict|dict)|Struct types", str(error)):
            raise
        raise TypeError(
            f"{error}. To tell classes apart, make each a `msgspec.Struct` with `tag=True`, and send its "
            'name as "type"'
        ) from None
    for cls in Contents(kind).classes:
        if not (
            cls in (object, UploadFile, msgspec.UnsetType) or is_pydantic_class(cls) or is_made_from_text(cls)
        ):
            _check_known(cls)
    return decode


def _check_known(cls: type) -> None:
    if members_of(cls) is None and isinstance(msgspec.inspect.type_info(cls), msgspec.inspect.CustomType):
        raise TypeError(f"{cls.__name__} is not a dataclass, Struct, TypedDict or Pydantic model")


def _best_fit(options: list[Any]) -> Decode:
    """Of the classes that accept an object, the one that uses most of its keys wins, and then the first."""
    records, others = [], []
    for each in options:
        if (members := members_of(cls := class_of(split(each)[0][0]))) is None:
            others.append(each)
        else:
            records.append((cls.__name__, {member.key for member in members}, _typed(each)))
    if others:
        records.append(("other value", set(), _typed(union(others))))

    def decode(data: bytes | str) -> Any:
        try:
            keys = _keys_of(data).keys()
        except ValidationError:
            keys = {}.keys()
        problems = []
        for name, _, typed in sorted(records, key=lambda record: -len(keys & record[1])):
            try:
                return typed(data)
            except ValidationError as error:
                problems.append(f"as {name}: {error}")
        raise ValidationError("; ".join(problems))

    return decode


def _check_utf8(data: bytes) -> None:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        raise DecodeError(f"JSON must be encoded as UTF-8, and byte {error.start} is not") from None


def _decode_other(cls: Any, value: Any) -> Any:
    """A model gets its part as JSON again, since a strict one takes a date as text only from JSON."""
    if is_pydantic_class(cls):
        return _within(validator(class_adapter(cls).validate_json), msgspec.json.encode(value))
    return _convert_other(cls, value)


def _convert_other(cls: Any, value: Any) -> Any:
    """Whatever is returned, msgspec checks that it is a `cls`."""
    if is_pydantic_class(cls):
        return _within(validator(class_adapter(cls).validate_python, strict=False), value)
    return cls(value) if isinstance(value, str) and is_made_from_text(cls) else value


def _within(validate: Callable[[Any], Any], value: Any) -> Any:
    try:
        return validate(value)
    except DecodeError as error:
        raise ValueError(f"({error})") from None  # to which msgspec adds where the model is
