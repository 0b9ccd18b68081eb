"""Reading one piece of text as a number, a truth value, a moment or one of some choices.

This only gets a value to the type that JSON would have given it. The annotation's library then checks it.
"""

import math
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, Literal, get_args, get_origin
from uuid import UUID

from framework.typed.moments import full_datetime, full_duration, full_time, only_date
from framework.web.binding.shapes import is_a

Parse = Callable[[Any], Any]  # raises ValueError

_INTEGER = re.compile(r"\s*[-+]?[0-9]+\s*")
_NUMBER = re.compile(r"\s*[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,4})?\s*")
_SPACE_FOR_PLUS = re.compile(r"(.*:[0-9.]+) ([0-9]{2}:?[0-9]{2})")
_BOOLEANS = {
    **dict.fromkeys(("true", "1", "on", "yes", "t", "y"), True),
    **dict.fromkeys(("false", "0", "off", "no", "f", "n"), False),
}


def exact_parser(options: list[Any]) -> Parse:
    """For msgspec and for strict models, which turn no text into a number themselves."""
    types = {type(choice) for each in options for choice in choices_of(each)}
    types |= {each for each in options if isinstance(each, type) and not choices_of(each)}
    parsers: list[Parse] = [_integer] if int in types else []
    if texts := [each for each in options if not choices_of(each) and each not in (int, float, bool)]:
        parsers += [_SPELLINGS.get(each, str) for each in texts]
    else:
        parsers += [parse for cls, parse in ((float, _number), (bool, _boolean), (str, str)) if cls in types]
    return _first_of(parsers or [str])


def lenient_parser(options: list[Any]) -> Parse:
    """For Pydantic, which reads text itself. This mends only what having come in a URL has spoilt."""
    choices = {str(choice).lower(): choice for each in options for choice in choices_of(each)}
    if numbers := {text: choice for text, choice in choices.items() if isinstance(choice, int | float)}:
        return lambda text: numbers.get(text.lower(), text)
    is_moment = any(each in (datetime, time) or _is_pydantic_moment(each) for each in options)
    return _restore_plus if is_moment else str


def choices_of(option: Any) -> list[Any]:
    values = get_args(option) if get_origin(option) is Literal else option if is_a(option, Enum) else ()
    return [each.value if isinstance(each, Enum) else each for each in values]


def _is_pydantic_moment(option: Any) -> bool:
    return getattr(option, "__name__", "") in ("AwareDatetime", "PastDatetime", "FutureDatetime")


def _first_of(parsers: list[Parse]) -> Parse:
    *firsts, last = parsers

    def parse(text: str) -> Any:
        for each in firsts:
            try:
                return each(text)
            except ValueError:
                pass
        return last(text)

    return parse if firsts else last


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


def _moment(respell: Parse, example: str) -> Parse:
    def parse(text: str) -> Any:
        if _NUMBER.fullmatch(text):
            raise ValueError(f"Expected {example}, got {text!r:.40}")
        return respell(_restore_plus(text))

    return parse


_SPELLINGS: dict[Any, Parse] = {
    Decimal: _decimal,
    UUID: lambda text: text.removeprefix("urn:uuid:").strip("{}"),
    datetime: _moment(full_datetime, "a datetime like 2024-02-29T10:30"),
    date: _moment(only_date, "a date like 2024-02-29"),
    time: _moment(full_time, "a time like 10:30"),
    timedelta: _moment(full_duration, "a duration like PT90S"),
}
