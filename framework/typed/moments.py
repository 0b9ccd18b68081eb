"""Dates and times as people and browsers write them, put in the RFC 3339 form that msgspec reads.

Each function gives back unchanged what it cannot read, for msgspec to refuse.
"""

import re
from datetime import datetime, time
from typing import Any

# Python would also read ISO 8601's compact forms, and so take some Unix times for dates.
_DATETIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[Tt ][0-9]{2}:.+)?")
_TIME = re.compile(r"[0-9]{2}:.+")
_CLOCK = re.compile(r"(-?)([0-9]{1,9}):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))?")
_WEEKS = re.compile(r"(-?)P([0-9]{1,9})W")


def full_datetime(value: Any) -> Any:
    """The seconds may be left out, or the whole time of day."""
    moment = _read(datetime, _DATETIME, value)
    return moment.isoformat() if moment else value


def full_time(value: Any) -> Any:
    moment = _read(time, _TIME, value)
    return moment.isoformat() if moment else value


def full_duration(value: Any) -> Any:
    """Weeks, and hours and minutes as a clock shows them."""
    if type(value) is str and (clock := _CLOCK.fullmatch(value)):
        return f"{clock[1]}PT{clock[2]}H{clock[3]}M{clock[4] or 0}S"
    if type(value) is str and (weeks := _WEEKS.fullmatch(value)):
        return f"{weeks[1]}P{int(weeks[2]) * 7}D"
    return value


def only_date(value: Any) -> Any:
    """Midnight stands for its day, since JavaScript has no other way to write a date."""
    moment = _read(datetime, _DATETIME, value)
    return moment.date().isoformat() if moment and moment.time() == time() else value


def _read(cls: type[datetime | time], form: re.Pattern[str], value: Any) -> Any:
    try:
        return cls.fromisoformat(value.upper()) if type(value) is str and form.fullmatch(value) else None
    except ValueError:
        return None
