"""Rewriting JSON so that msgspec reads what its sender meant: `3.0` as 3, `"10:30"` as a time.

msgspec's own lax mode goes too far (`"null"` becomes `None`) and not far enough (it needs the seconds).
Nothing is validated here: a value that cannot be respelt stays as it is, and msgspec says where it is.
"""

from collections.abc import Callable
from decimal import Decimal
from functools import reduce
from typing import Any

import msgspec
from msgspec import Raw, inspect

from framework.typed.moments import full_datetime, full_duration, full_time, only_date

Respell = Callable[[Any], Any]
_Known = dict[int, Respell]  # the classes met so far, as one may hold itself

_parse = msgspec.json.Decoder(float_hook=Raw).decode  # a fraction keeps its digits, for a Decimal


def respeller(kind: Any) -> Callable[[bytes | str], bytes]:
    respell = _plan(inspect.type_info(kind), {}) or _same
    return lambda data: msgspec.json.encode(respell(_parse(data)))


def _plan(info: Any, known: _Known) -> Respell | None:
    """A function for values of one type, or `None` if they are never respelt."""
    match info:
        case inspect.Metadata():
            return _plan(info.type, known)
        case inspect.UnionType():  # msgspec lets no two members take the same kind of JSON value
            steps = [step for each in info.types if (step := _plan(each, known))]
            if any(isinstance(getattr(each, "type", each), inspect.FloatType) for each in info.types):
                steps = [step for step in steps if step is not _whole]
            return (lambda value: reduce(lambda so_far, step: step(so_far), steps, value)) if steps else None
        case inspect.CollectionType():
            item = _plan(info.item_type, known)
            return item and (lambda value: list(map(item, value)) if type(value) is list else value)
        case inspect.DictType():
            return _mapping(_plan(info.key_type, known), _plan(info.value_type, known))
        case inspect.TupleType():
            return _at(dict(enumerate(_plan(each, known) for each in info.item_types)), list)
        case _ if hasattr(info, "fields"):
            return _record(info, known)
    return _SCALARS.get(type(info))


def _record(info: Any, known: _Known) -> Respell:
    if id(info) not in known:
        tag_field = getattr(info, "tag_field", None)
        is_array = isinstance(info, inspect.NamedTupleType) or getattr(info, "array_like", False)

        def respell(value: Any) -> Any:
            if tag_field and type(value) is (list if is_array else dict):  # it may be another of a union
                tags = value[:1] if isinstance(value, list) else [value.get(tag_field, info.tag)]
                if tags != [info.tag]:
                    return value
            return fields(value)

        known[id(info)] = respell
        steps = {
            index if is_array else field.encode_name: _plan(field.type, known)
            for index, field in enumerate(info.fields, 1 if tag_field else 0)
        }
        fields = _at(steps, list if is_array else dict)
    return known[id(info)]


def _at(steps: dict[Any, Respell | None], container: type) -> Respell:
    """Respells what a list has at some indexes, or a dict at some keys."""
    needed = [(key, step) for key, step in steps.items() if step]

    def respell(value: Any) -> Any:
        if isinstance(value, list | dict) and type(value) is container:
            for key, step in needed:
                if key in (value if container is dict else range(len(value))):
                    value[key] = step(value[key])
        return value

    return respell


def _mapping(for_keys: Respell | None, for_values: Respell | None) -> Respell | None:
    if not (for_keys or for_values):
        return None
    key, item = for_keys or _same, for_values or _same
    return lambda value: {key(k): item(v) for k, v in value.items()} if type(value) is dict else value


def _whole(value: Any) -> Any:
    if type(value) is Raw and abs(float(text := bytes(value).decode())) < 1e19 and len(text) < 40:
        try:
            number = Decimal(text)
        except ArithmeticError:  # its exponent is out of range
            return value
        return int(number) if number == number.to_integral_value() else value
    return value


def _finite(value: Any) -> Any:
    """msgspec would accept NaN and Infinity, so they are replaced with text that it refuses."""
    try:
        return value if type(value) is not str or Decimal(value).is_finite() else "not finite"
    except ArithmeticError:
        return value


def _duration(value: Any) -> Any:
    """A number is seconds."""
    if type(value) not in (int, Raw):
        return full_duration(value)
    text = bytes(value).decode() if type(value) is Raw else str(value)
    return f"-PT{text[1:]}S" if text.startswith("-") else f"PT{text}S"


def _same(value: Any) -> Any:
    return value


_SCALARS: dict[type, Respell] = {
    inspect.IntType: _whole,
    inspect.EnumType: _whole,
    inspect.LiteralType: _whole,
    inspect.DecimalType: _finite,
    inspect.DateTimeType: full_datetime,
    inspect.DateType: only_date,
    inspect.TimeType: full_time,
    inspect.TimeDeltaType: _duration,
}
