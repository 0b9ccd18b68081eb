"""JSON from any value that FastAPI can send. msgspec writes the common types, and asks here about others."""

import re
from collections import UserString
from collections.abc import Awaitable, Collection, ItemsView, Iterator
from contextlib import suppress
from datetime import date, time, timedelta
from decimal import Decimal
from io import IOBase
from types import ModuleType
from typing import Any

import msgspec

from framework.typed.decoding import is_made_from_text
from framework.typed.models import class_adapter, is_pydantic_class

_ORM_STATE = "_sa_"  # how the attributes that SQLAlchemy adds to a row begin


class _HoldsOrmState(TypeError):
    """The value holds the `__dict__` of a SQLAlchemy row."""


def encode_json(value: Any) -> bytes:
    try:
        return _encode(value)
    except _HoldsOrmState:
        return _encode(_without_orm_state(value))


def _plain(value: Any) -> Any:
    """A value that msgspec can write, in place of one that it cannot."""
    cls: Any = type(value)
    if is_pydantic_class(cls) and hasattr(cls, "__pydantic_serializer__"):
        return msgspec.Raw(cls.__pydantic_serializer__.to_json(value, by_alias=True))
    if value is None or cls is bool:  # as the key of a dict
        return _encode(value).decode()
    if cls in (tuple, frozenset):  # likewise, as msgspec writes them anywhere else
        raise TypeError(f"A {cls.__name__} cannot be a key in JSON. Make a str of it.")
    for base, plain in _SUBCLASSES:
        if isinstance(value, base):
            return plain(value)
    if is_made_from_text(cls) or (cls.__module__.startswith("pydantic_core") and hasattr(cls, "scheme")):
        return str(value)
    if is_pydantic_class(cls):
        return class_adapter(cls).dump_python(value, mode="json", by_alias=True)
    if advice := _advice(value):
        raise TypeError(f"This {cls.__name__} cannot be sent as JSON. {advice}")
    return _contents(value)


def _contents(value: Any) -> Any:
    cls = type(value)
    if hasattr(cls, "keys") or isinstance(value, ItemsView):
        return dict(value)
    if hasattr(cls, "tolist"):  # NumPy's numbers and arrays
        return value.tolist()
    if isinstance(value, Collection | Iterator):
        return list(value)
    if cls.__name__ == "InstanceState":
        raise _HoldsOrmState("SQLAlchemy's state cannot be sent as JSON. Send the row, not its __dict__.")
    with suppress(TypeError, ValueError):
        return dict(value)  # an object that iterates over its fields
    if hasattr(value, "__dict__"):
        return {name: each for name, each in vars(value).items() if not name.startswith(_ORM_STATE)}
    raise TypeError(f"This {cls.__name__} cannot be sent as JSON. Make a dict, dataclass or Struct of it.")


def _advice(value: Any) -> str | None:
    """For values that have attributes to send, but are only ever there by mistake."""
    package = type(value).__module__.partition(".")[0]
    if isinstance(value, Awaitable):
        return "An await is missing."
    if isinstance(value, BaseException):
        return "Raise it instead."
    if package in ("fastapi", "starlette") and callable(value):
        return f"It is {package}'s: import responses from framework."
    if isinstance(value, IOBase) or hasattr(value, "__aiter__"):
        return "Return it in a StreamingResponse."
    if (
        callable(value)
        or isinstance(value, ModuleType)
        or (package == "framework" and not hasattr(value, "keys"))
    ):
        return "Make a dict, dataclass or Struct of it."
    return None


def _without_orm_state(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: _without_orm_state(v) for k, v in value.items() if not str(k).startswith(_ORM_STATE)}
    return list(map(_without_orm_state, value)) if isinstance(value, list | tuple) else value


# msgspec writes these types themselves, but not their subclasses, such as `numpy.float64`.
_SUBCLASSES: list[tuple[Any, Any]] = [
    (str, str.__str__),
    (UserString, str),  # each of whose letters is another
    (int, int.__int__),
    (float, float.__float__),
    (bytes, bytes),
    (Decimal, Decimal),
    (date | time, lambda value: value.isoformat()),
    (timedelta, lambda value: timedelta(value.days, value.seconds, value.microseconds)),
    (re.Pattern, lambda value: value.pattern),
]

_encode = msgspec.json.Encoder(enc_hook=_plain).encode
