"""Mappings in which a name can have several values: queries, forms and headers."""

import re
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, TypeVar

from framework.redaction import REDACTED, redact_headers

Value = TypeVar("Value")
Fields = list[tuple[bytes, bytes]]

TOKEN = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_CONTROLS = r"\x00-\x08\x0a-\x1f\x7f"
_CONTROL = re.compile(f"[{_CONTROLS}]")
_FIELD = re.compile(f"{TOKEN.pattern}\n[^{_CONTROLS}]*".encode())


class MultiDict(Mapping[str, Value]):
    """Indexing gives a name's last value, and `getlist` all of them."""

    __slots__ = ("_items", "_values")

    def __init__(self, items: Iterable[tuple[str, Value]] = ()) -> None:
        self._items = list(items)
        self._values: dict[str, list[Value]] = {}
        for name, value in self._items:
            self._values.setdefault(name, []).append(value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({[(name, REDACTED) for name, _ in self._items]})"

    def __getitem__(self, name: str) -> Value:
        return self._values[name][-1]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def getlist(self, name: str) -> list[Value]:
        return list(self._values.get(name, ()))

    def multi_items(self) -> list[tuple[str, Value]]:
        return list(self._items)


class Headers(MutableMapping[str, str]):
    """Names ignore case. Indexing gives a name's first value, and `getlist` all of them.

    `raw` holds the fields as bytes, with names in lower case. Text is UTF-8.
    """

    __slots__ = ("raw",)

    def __init__(self, raw: Fields) -> None:
        self.raw = raw

    def __repr__(self) -> str:
        return f"Headers({redact_headers(self.multi_items())})"

    def __getitem__(self, name: str) -> str:
        if values := self.getlist(name):
            return values[0]
        raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name.lower().encode() in dict(self.raw)

    def __setitem__(self, name: str, value: str) -> None:
        field = encode_field(name, value)
        self.raw[:] = [*(each for each in self.raw if each[0] != field[0]), field]

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        key = name.lower().encode()
        self.raw[:] = [each for each in self.raw if each[0] != key]

    def __iter__(self) -> Iterator[str]:
        return iter({name.decode(): None for name, _ in self.raw})

    def __len__(self) -> int:
        return len(dict(self.raw))

    def append(self, name: str, value: str) -> None:
        """Add a line, keeping others of the same name."""
        self.raw.append(encode_field(name, value))

    def getlist(self, name: str) -> list[str]:
        wanted = name.lower().encode()
        return [value.decode(errors="replace") for key, value in self.raw if key == wanted]

    def multi_items(self) -> list[tuple[str, str]]:
        return [(name.decode(), value.decode(errors="replace")) for name, value in self.raw]

    def split(self, name: str) -> list[str]:
        """The elements of a comma-separated header, across all its lines."""
        return [item for line in self.getlist(name) for part in line.split(",") if (item := part.strip())]

    def has_token(self, name: str, token: str) -> bool:
        return name in self and token in map(str.lower, self.split(name))


def encode_field(name: str, value: str) -> tuple[bytes, bytes]:
    """Checks a field, so that no text can end its line and start another."""
    if not TOKEN.fullmatch(name):
        raise ValueError(f"{name!r} is not a header name: use letters, digits and hyphens.")
    if not isinstance(value, str):
        raise TypeError(f"The value of header {name!r} must be a str, not {type(value).__name__}.")
    if _CONTROL.search(value):
        raise ValueError(f"The value of header {name!r} holds a control character. Percent-encode it.")
    return name.lower().encode(), value.strip(" \t").encode()


def checked_fields(fields: Iterable[tuple[Any, Any]]) -> Fields:
    """The same check for fields that are bytes already. A value's bytes are kept, in any encoding."""
    checked = []
    for name, value in fields:
        if type(name) is str or type(value) is str:
            raise TypeError(f"An ASGI header is a pair of bytes, and {name!r} has a str in it.")
        if not _FIELD.fullmatch(name + b"\n" + value):
            encode_field(name.decode("latin-1"), value.decode("latin-1"))  # raises, and says what is wrong
        checked.append((bytes(name.lower()), bytes(value.strip())))
    return checked
