"""The single values that we read differently from msgspec.

Some are normalized first, so that msgspec reads what the sender meant: `3.0` as 3, or `"10:30"` as a time. A
function that cannot normalize its value returns it unchanged, for msgspec to refuse. msgspec's own lax mode
is no substitute: it takes `"null"` for `None`, and still needs the seconds of a time.
"""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any

import msgspec
from msgspec import Meta, ValidationError

from framework.typed.shapes import Shape, annotated

Normalize = Callable[[Any], Any]

# Python would also read ISO 8601's compact forms, and so take some Unix times for dates.
_DATETIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[Tt ][0-9]{2}:.+)?")
_TIME = re.compile(r"[0-9]{2}:.+")
_CLOCK = re.compile(r"(-?)([0-9]{1,9}):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))?")
_WEEKS = re.compile(r"(-?)P([0-9]{1,9})W")
# Escapes and character classes are matched too, so that only an anchor is left for the group.
_END_ANCHOR = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|(\$)", re.DOTALL)
_CONSTRAINTS = ("gt", "ge", "lt", "le", "multiple_of", "pattern", "min_length", "max_length", "tz")

# Turns parsed JSON back into JSON. A Decimal in it was a number, which `parse_decimal` has read.
encode_parsed = msgspec.json.Encoder(decimal_format="number").encode


def normalizer(shape: Shape) -> Normalize | None:
    if shape.cls is int or int in map(type, shape.choices):
        return whole_number
    return _NORMALIZERS.get(shape.cls) if isinstance(shape.cls, type) else None


def has_own_check(shape: Shape) -> bool:
    """Whether msgspec by itself would accept a bad value, or refuse a good one."""
    pattern = constraints(shape).get("pattern")
    return shape.cls is Decimal or _step(shape) is not None or bool(pattern and _anchored(pattern) != pattern)


def annotation(shape: Shape) -> Any:
    """The annotation that msgspec is given for a scalar, with the constraints that it is left to check."""
    rules = constraints(shape)
    if shape.cls is Decimal and rules:
        raise TypeError("a Decimal takes its constraints only from a pydantic.Field()")
    if _step(shape):
        del rules["multiple_of"]
    if "pattern" in rules:
        rules["pattern"] = _anchored(rules["pattern"])
    return annotated(shape.bare, [Meta(**rules)] if rules else [])


def reader(options: list[Shape], convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Wraps msgspec's `convert`, for a union whose scalar members are `options`."""
    normalizers = [normalize for each in options if (normalize := normalizer(each))]
    # A number belongs to the member that takes numbers: 5 is then no duration, and 3.0 stays a float.
    for_numbers = [whole_number] if whole_number in normalizers else normalizers
    if any(each.cls is float for each in options):
        for_numbers = []
    step = next(filter(None, map(_step, options)), None)

    def read(value: Any) -> Any:
        for normalize in normalizers if type(value) is str else for_numbers:
            value = normalize(value)
        value = convert(value)
        if type(value) is Decimal and not value.is_finite():
            raise ValidationError("Expected a finite decimal")
        # In binary, 19.99 is not a multiple of 0.01. The digits that were sent are what counts.
        if step and type(value) is float and Fraction(repr(value)) % Fraction(repr(step)):
            raise ValidationError(f"Expected `float` that's a multiple of {step}")
        return value

    return read


def parse_decimal(number: str) -> Decimal:
    """The number may be bound for a `float` field, where one that is too large would become infinity."""
    with suppress(ArithmeticError):
        if math.isfinite(float(number)):
            return Decimal(number)
    raise ValidationError("Number out of range")


def whole_number(value: Any) -> Any:
    """Past 2**53 a float has lost digits, so it is not taken for an int."""
    is_whole = type(value) in (float, Decimal) and -(2**53) < value < 2**53 and value == int(value)
    return int(value) if is_whole else value


def _full_datetime(value: Any) -> Any:
    """The seconds may be left out, or the whole time of day."""
    parsed = _parse(datetime, _DATETIME, value)
    return parsed.isoformat() if parsed else value


def _full_time(value: Any) -> Any:
    parsed = _parse(time, _TIME, value)
    return parsed.isoformat() if parsed else value


def _only_date(value: Any) -> Any:
    """Midnight stands for its day, since JavaScript has no other way to write a date."""
    parsed = _parse(datetime, _DATETIME, value)
    return parsed.date().isoformat() if parsed and parsed.time() == time() else value


def _full_duration(value: Any) -> Any:
    """Accepts a number of seconds, weeks such as `P1W`, and a clock's `01:30:00`."""
    if type(value) in (int, float, Decimal) and -1e13 < value < 1e13:
        return timedelta(seconds=float(value))
    if type(value) is str and (clock := _CLOCK.fullmatch(value)):
        return f"{clock[1]}PT{clock[2]}H{clock[3]}M{clock[4] or 0}S"
    if type(value) is str and (weeks := _WEEKS.fullmatch(value)):
        return f"{weeks[1]}P{int(weeks[2]) * 7}D"
    return value


def _parse(cls: type[datetime | time], form: re.Pattern[str], value: Any) -> Any:
    try:
        return cls.fromisoformat(value.upper()) if type(value) is str and form.fullmatch(value) else None
    except ValueError:
        return None


def constraints(shape: Shape) -> dict[str, Any]:
    given = ((name, getattr(meta, name)) for meta in shape.metas for name in _CONSTRAINTS)
    return {name: value for name, value in given if value is not None}


def _step(shape: Shape) -> float | None:
    return constraints(shape).get("multiple_of") if shape.cls is float else None


def _anchored(pattern: str) -> str:
    r"""In JSON Schema `$` is the very end, like Python's `\Z`. Python's `$` allows a newline after it."""
    if re.compile(pattern).flags & re.MULTILINE:
        return pattern
    return _END_ANCHOR.sub(lambda match: r"\Z" if match[1] else match[0], pattern)


_NORMALIZERS: dict[type, Normalize] = {
    datetime: _full_datetime,
    date: _only_date,
    time: _full_time,
    timedelta: _full_duration,
    # A normalizer is given parsed values, so the JSON that a `Raw` holds has to be written again.
    msgspec.Raw: lambda value: msgspec.Raw(encode_parsed(value)),
}
