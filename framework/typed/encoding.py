"""JSON from values that no annotation describes. msgspec asks here about the types that it does not know."""

import operator
import re
import sys
from collections import UserString, deque
from collections.abc import Awaitable, Callable, Collection, ItemsView, Iterable, Iterator, Mapping
from copy import copy
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache, partial
from io import IOBase
from typing import Any
from uuid import UUID

import msgspec
from msgspec.structs import force_setattr

from framework.typed.core_schemas import Rebuilt, for_results
from framework.typed.models import field_infos, has_pydantic_rules, is_model
from framework.typed.shapes import Shape

SCALARS = frozenset([str, int, float, bool, type(None), datetime, date, Decimal, UUID, msgspec.Raw])
_SERIES = (list, tuple, set, frozenset, deque)


def encode_json(value: Any) -> bytes:
    """Raises `TypeError` for an object whose class does not declare its fields, such as a database row."""
    return encode(_with_rules(value, _as_json) if "pydantic" in sys.modules else value)


def pydantic_writer(shape: Shape) -> Rebuilt:
    """Where it meets `Any`, it applies the same rules as `encode_json` does."""

    def prepare(value: Any) -> Any:
        return value if type(value) in SCALARS else _with_rules(value, _as_builtins)

    return Rebuilt(shape, partial(for_results, prepare))


@lru_cache(maxsize=1024)
def _serializer(cls: type) -> Any:
    """Pydantic's serializer for a class that has its rules, or else `None`."""
    shape = Shape(cls)
    return pydantic_writer(shape).serializer if has_pydantic_rules(shape) else None


def _as_json(serializer: Any, value: Any) -> Any:
    return msgspec.Raw(serializer.to_json(value, by_alias=True))


def _as_builtins(serializer: Any, value: Any) -> Any:
    return serializer.to_python(value, mode="json", by_alias=True)


@lru_cache(maxsize=1024)
def simplifier(cls: type) -> Any:
    """For a class that msgspec does not know, a function that makes an instance into a value that it does."""
    shape = Shape(cls)
    if serializer := _serializer(cls):  # a type such as `AnyUrl` may be the key of a dict, where JSON may not
        return partial(_as_json if shape.fields else _as_builtins, serializer)
    if shape.is_made_from_text or (cls.__module__.startswith("pydantic_core") and hasattr(cls, "scheme")):
        return str
    if hasattr(cls, "keys"):  # a mapping, or a row of a database driver
        return dict
    if hasattr(cls, "tolist"):  # NumPy's numbers and arrays
        return cls.tolist
    if issubclass(cls, IOBase):  # a file is an iterator, but nobody means to send its lines
        return None
    return next((simplify for base, simplify in _BASES if issubclass(cls, base)), None)


def _simplify(value: Any) -> Any:
    cls: type = type(value)
    if value is None or cls is bool:  # msgspec asks about these four only when they are the key of a dict
        return encode(value).decode()
    if cls in (tuple, frozenset):
        raise TypeError(f"A {cls.__name__} cannot be a key in JSON. Make a str of it.")
    if simplify := simplifier(cls):
        return _with_rules(simplify(value), _as_json) if "pydantic" in sys.modules else simplify(value)
    raise TypeError(f"This {cls.__name__} cannot be sent as JSON. {_advice(value)}")


def _advice(value: Any) -> str:
    package = type(value).__module__.partition(".")[0]
    if isinstance(value, Awaitable):
        return "An await is missing."
    if isinstance(value, BaseException):
        return "Raise it instead."
    if package in ("fastapi", "starlette") and callable(value):
        return f"It is {package}'s: import responses from framework."
    if isinstance(value, IOBase) or hasattr(value, "__aiter__"):
        return "Return it in a StreamingResponse."
    return (
        "Make a dict of it, or annotate the result with a dataclass, Struct, TypedDict or Pydantic model "
        "that names the fields to send."
    )


def _with_rules(value: Any, write: Callable[[Any, Any], Any]) -> Any:
    """Replaces each model, and each dataclass that has a rule such as `Field(exclude=True)`, using `write`.

    Where no annotation describes a dataclass, both msgspec and Pydantic send all of its fields without
    asking. So these must be found first. A container that holds none is returned as it is.
    """
    cls: type = type(value)
    pairs: Iterable[tuple[Any, Any]]
    if isinstance(value, dict):
        pairs = value.items()
    elif isinstance(value, _SERIES):
        pairs = enumerate(value)
    elif isinstance(value, Iterator) and not isinstance(value, IOBase):
        pairs = enumerate(value := list(value))
    elif (is_model(cls) or hasattr(cls, "__dataclass_fields__")) and (serializer := _serializer(cls)):
        return write(serializer, value)
    else:
        pairs = _attributes(value)
    changed = value
    for key, each in pairs:
        if type(each) not in SCALARS and (written := _with_rules(each, write)) is not each:
            if changed is value:
                changed = list(value) if isinstance(value, _SERIES) else copy(value)
            assign: Any = force_setattr if isinstance(value, msgspec.Struct) else object.__setattr__
            (operator.setitem if isinstance(changed, dict | list) else assign)(changed, key, written)
    return changed


def _attributes(value: Any) -> list[tuple[str, Any]]:
    """The name and the value of each field of a dataclass, a Struct or an attrs class."""
    cls: type = type(value)
    names = getattr(cls, "__dataclass_fields__", None) or getattr(cls, "__struct_fields__", ())
    names = names or [each.name for each in getattr(cls, "__attrs_attrs__", ())]
    return [(name, getattr(value, name, None)) for name in names]


def loses_data(value: Any) -> bool:
    """Whether its JSON would leave out a field, or have asterisks for a secret such as a `SecretStr`."""
    cls: type = type(value)
    if cls in SCALARS:
        return False
    if isinstance(value, (Mapping, *_SERIES)):
        return any(map(loses_data, value.values() if isinstance(value, Mapping) else value))
    if hasattr(cls, "model_fields") and is_model(cls):
        return _excludes_a_field(cls) or loses_data([vars(value), value.model_extra])
    if attributes := _attributes(value):
        return _excludes_a_field(cls) or loses_data(attributes)
    return hasattr(value, "get_secret_value")


@lru_cache(maxsize=1024)
def _excludes_a_field(cls: type) -> bool:
    return any(info.exclude is True for field in Shape(cls).fields for info in field_infos(field))


# msgspec writes most of these types itself, but not their subclasses.
_BASES: list[tuple[Any, Any]] = [
    (str, str.__str__),
    (UserString, str),
    (int, int.__int__),
    (float, float.__float__),
    (bytes, bytes),
    (Decimal, Decimal),
    (date | time, lambda value: value.isoformat()),
    (timedelta, lambda value: timedelta(value.days, value.seconds, value.microseconds)),
    (re.Pattern, lambda value: value.pattern),
    (ItemsView, dict),
    (Collection | Iterator, list),
]

encode = msgspec.json.Encoder(enc_hook=_simplify).encode
