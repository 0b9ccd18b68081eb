"""Whether an annotation stands for one value, a series of them, or something with named parts."""

from collections.abc import Collection, Iterable, Mapping
from enum import Enum
from types import NoneType
from typing import Any, Literal, get_args, get_origin

from msgspec import UnsetType

from framework.typed.annotations import Contents, plain_types
from framework.typed.models import adapter, is_pydantic_class
from framework.typed.records import class_of, members_of


class _JsonText:
    """Stands for `pydantic.Json[X]`: one piece of text, which may not be blank."""


def options_of(kind: Any) -> list[Any]:
    """The plain types that a value may have. A `RootModel` counts as its root, and `Json[X]` as its text."""
    if any(type(note).__name__ == "Json" for note in Contents(kind, fields=False).notes):
        return [_JsonText, NoneType] if NoneType in plain_types(kind) else [_JsonText]
    options = []
    for each in plain_types(kind):
        if getattr(each, "__pydantic_root_model__", False):
            options += options_of(each.__pydantic_fields__["root"].annotation)
        elif get_origin(each) is Literal and None in get_args(each):
            options += [each, NoneType]
        elif each is not UnsetType:
            options.append(each)
    return options


def items_of(option: Any) -> list[Any]:
    """For a series, its item's annotation, or one for each place of a fixed tuple. Otherwise nothing."""
    cls = class_of(option)
    if not (cls is Iterable or is_a(cls, Collection)) or is_record(cls):
        return []
    if issubclass(cls, str | bytes | bytearray | memoryview | Mapping | Enum):
        return []
    if is_pydantic_class(cls) and _described_as(option) != "array":
        return []
    return [each for each in get_args(option) if each is not ...] or [Any]


def is_record(option: Any) -> bool:
    cls = class_of(option)
    return members_of(cls) is not None and not (_is_custom(cls) and _described_as(option) != "object")


def is_structured(option: Any) -> bool:
    """Whether one piece of text cannot stand for it."""
    cls = class_of(option)
    if _is_custom(cls):
        return _described_as(option) in ("object", "array")
    return is_record(option) or is_a(cls, Mapping) or bool(items_of(option))


def records_in(kind: Any) -> list[Any]:
    """The classes of `A`, `A | None` or `A | B`. Nothing, if a value may be anything else."""
    options = [each for each in options_of(kind) if each is not NoneType]
    return options if all(is_record(each) and not is_a(each, tuple) for each in options) else []


def is_a(option: Any, base: Any) -> bool:
    cls = class_of(option)
    return isinstance(cls, type) and issubclass(cls, base)


def _is_custom(cls: Any) -> bool:
    """A class such as `AnyUrl`, which tells Pydantic how to make it, and has no fields for us to look at."""
    return is_pydantic_class(cls) and not hasattr(cls, "__pydantic_fields__")


def _described_as(option: Any) -> str | None:
    try:
        schema = adapter(option).json_schema()
    except (TypeError, RuntimeError):  # it has none; the error depends on Pydantic's version
        return None
    return "object" if "$ref" in schema else schema.get("type")
