"""A request's URL, and the text formats inside it."""

import re
from typing import NamedTuple
from urllib.parse import urlsplit

_ESCAPE = re.compile(rb"%(?=[0-9A-Fa-f]{2})")
_STRETCH = re.compile(rb".{1,4096}[^%]{0,2}", re.DOTALL)  # it never ends inside an escape


class Address(NamedTuple):
    host: str
    port: int


class URL(NamedTuple):
    """`path` and `query` are as they were sent, with their percent escapes."""

    scheme: str
    netloc: str
    path: str
    query: str

    def __str__(self) -> str:
        return f"{self.scheme}://{self.netloc}{self.path}{'?' if self.query else ''}{self.query}"

    @property
    def hostname(self) -> str | None:
        return urlsplit(f"//{self.netloc}").hostname

    @property
    def port(self) -> int | None:
        return urlsplit(f"//{self.netloc}").port


def parse_query(query: str) -> list[tuple[str, str]]:
    """Like `parse_qsl` with blank values kept, at a fifth of its cost when nothing is escaped."""
    pairs = []
    for part in query.split("&"):
        if part:
            name, _, value = part.partition("=")
            if "%" in part or "+" in part:
                name, value = _unescape_text(name), _unescape_text(value)
            pairs.append((name, value))
    return pairs


def unescape(data: bytes) -> bytes:
    """Like `unquote_to_bytes`, which takes 200 times the input's size in memory if it is all percent signs.

    Percent escapes are rewritten as Python's, a stretch at a time, so that a codec in C can read them.
    """
    if b"%" not in data:
        return data
    stretches = (rb"\x".join(_ESCAPE.split(each.replace(b"\\", b"\\\\"))) for each in _STRETCH.findall(data))
    return b"".join(each.decode("unicode_escape").encode("latin-1") for each in stretches)


def _unescape_text(text: str) -> str:
    text = text.replace("+", " ")
    return unescape(text.encode(errors="replace")).decode(errors="replace") if "%" in text else text
