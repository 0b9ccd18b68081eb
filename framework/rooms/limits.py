"""The limits on what users hand to a room, checked before it reaches a backplane that others share."""

import hashlib
import re
from typing import Any

import msgspec

from framework.http.errors import HTTPException
from framework.typed import encode_json

# It begins the names of the framework's own rooms, such as users' inboxes. Apps and clients cannot use those.
INTERNAL_PREFIX = "$gateway:"
MAX_SIZE = 8192  # bytes in a room's name, a member, its meta or a key

_INTEGER = re.compile("0|-?[1-9][0-9]*")
_KEY_HASHER, _pack = hashlib.blake2b(digest_size=16), msgspec.msgpack.Encoder().encode


class Unacceptable(HTTPException, ValueError):
    """These values often come from a client, so uncaught this is a 400, or closes a WebSocket with 1008."""

    def __init__(self, detail: str) -> None:
        super().__init__(400, detail)


def check_name(name: str, what: str = "A room's name") -> str:
    if not isinstance(name, str):
        raise TypeError(f"A room's name is a str, not {name!r}. Try f'user:{{id}}'.")
    if len(name) > MAX_SIZE or not name.isascii():
        _encode(what, name)
    return name


def check_public_name(name: str) -> str:
    if check_name(name).startswith(INTERNAL_PREFIX):
        raise Unacceptable(f"Names that begin with {INTERNAL_PREFIX!r} are the gateway's own.")
    return name


def digest_key(room: str, key: str | None, repeat: bool = False) -> bytes:
    """A key is stored as a digest, so that each costs the same, and counts only in its own room."""
    if key is None:
        if repeat:
            raise ValueError("A repeat is recognised by its key, so repeat=True needs key=.")
        return b""
    if not isinstance(key, str):
        raise TypeError(f"A key is a str, not {key!r}. Try key=str(id).")
    if not key:
        raise Unacceptable("A key cannot be empty. For a message without one, pass None.")
    hasher = _KEY_HASHER.copy()  # which takes half as long as making one
    hasher.update(_pack((room, _encode("A key", key))))
    return hasher.digest()


def canonical_json(what: str, value: Any) -> str:
    """Equal values give equal text, whatever the order of their keys."""
    try:
        text = msgspec.json.encode(msgspec.json.decode(encode_json(value)), order="sorted").decode()
    except UnicodeEncodeError:
        raise _not_unicode(what) from None
    _encode(what, text)
    return text


def id_json(id: Any) -> str:
    """A user's id as a member. An id that JSON cannot express, such as an ObjectId, counts as its text."""
    try:
        return canonical_json("A member", id)
    except TypeError:
        return canonical_json("A member", str(id))


def spellings(member: str) -> list[str]:
    """The JSON of each id that is the same as `member`. 7 and "7" are one user, as for `live.send`."""
    digits = member.strip('"')
    return [digits, f'"{digits}"'] if _INTEGER.fullmatch(digits) else [member]


def _encode(what: str, text: str) -> bytes:
    try:
        encoded = text.encode()
    except UnicodeEncodeError:
        raise _not_unicode(what) from None
    if len(encoded) > MAX_SIZE:
        raise Unacceptable(f"{what} may have up to {MAX_SIZE:,} bytes, and this one has {len(encoded):,}.")
    return encoded


def _not_unicode(what: str) -> Unacceptable:
    return Unacceptable(f"{what} must be valid Unicode, and this one has a lone surrogate.")
