"""Conditional requests and ranges (RFC 9110 sections 13 and 14)."""

import re
from datetime import UTC
from email.utils import parsedate_to_datetime

from framework.http.errors import HTTPException
from framework.http.mappings import Headers

_RANGE = re.compile(r"bytes=[ \t]*([0-9]{0,100})-([0-9]{0,100})", re.IGNORECASE | re.ASCII)


def is_unchanged(headers: Headers, etag: str, modified: str) -> bool:
    """Whether the client's copy is current. Raises a 412 if it requires another version."""
    if tags := headers.split("if-match"):
        holds = "*" in tags or (etag in tags and not etag.startswith("W/"))
    else:
        holds = _is_later(modified, headers.get("if-unmodified-since")) is not True
    if not holds:
        raise HTTPException(412, "The file has changed.")
    if tags := headers.split("if-none-match"):
        return "*" in tags or etag.removeprefix("W/") in (tag.removeprefix("W/") for tag in tags)
    return _is_later(modified, headers.get("if-modified-since")) is False


def wanted_range(headers: Headers, etag: str, modified: str, size: int) -> range | None:
    """The bytes to send, or `None` for the whole file. Several ranges, or a malformed one, give `None`."""
    match = _RANGE.fullmatch(",".join(headers.getlist("range")))
    if not match or not any(match.groups()) or not size:
        return None
    if (version := headers.get("if-range", modified)) not in (etag, modified) or version.startswith("W/"):
        return None
    first, last = match.groups()
    if first and last and int(last) < int(first):
        return None
    whole = range(size)
    part = whole[int(first) : int(last) + 1 if last else None] if first else whole[max(size - int(last), 0) :]
    if not part:
        raise HTTPException(416, f"The file has {size} bytes.", {"content-range": f"bytes */{size}"})
    return part


def _is_later(date: str, other: str | None) -> bool | None:
    """Whether `date` is after `other`, or `None` if either is missing or malformed."""
    if other is None:
        return None
    try:
        ours, theirs = parsedate_to_datetime(date), parsedate_to_datetime(other)
    except (ValueError, OverflowError):
        return None
    return ours.replace(tzinfo=ours.tzinfo or UTC) > theirs.replace(tzinfo=theirs.tzinfo or UTC)
