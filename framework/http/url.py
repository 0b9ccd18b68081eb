"""A request's URL, and the decoding of its path and query.

A *guard* is any code of the user's, such as middleware, that refuses requests by their path.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from framework.redaction import redact_target

_ESCAPE = re.compile(rb"%(?=[0-9A-Fa-f]{2})")
_BLOCK = re.compile(rb".{1,4096}[^%]{0,2}", re.DOTALL)  # the last part keeps an escape from being split
_AMBIGUOUS_PERCENT = re.compile("%(?=2F|25)")


class Address(NamedTuple):
    host: str
    port: int


@dataclass(frozen=True, slots=True)
class URL:
    """`path` is the request's `path`, so a guard may read either. `str(url)` is what the client asked for."""

    scheme: str
    netloc: str
    path: str
    query: str
    public_path: str  # as the client wrote it: with its percent escapes, and with the root path before it

    def __str__(self) -> str:
        return f"{self.scheme}://{self.netloc}{self.public_path}{'?' if self.query else ''}{self.query}"

    def __repr__(self) -> str:
        return f"URL({redact_target(str(self))!r})"

    @property
    def hostname(self) -> str | None:
        return urlsplit(f"//{self.netloc}").hostname

    @property
    def port(self) -> int | None:
        return urlsplit(f"//{self.netloc}").port


def decode_path(raw: str) -> str:
    """The one form of a path that routing and guards both read, however the client spelled it.

    Every escape is decoded once, so `/%61dmin` is `/admin`. Two exceptions keep different paths apart: a
    slash inside a segment stays `%2F`, and a percent sign stays `%25` if `2F` or `25` follows it.
    Bytes that are not UTF-8 become U+FFFD.
    """
    if "%" not in raw:
        return raw
    segments = (_AMBIGUOUS_PERCENT.sub("%25", unquote(segment)) for segment in raw.split("/"))
    return "/".join([segment.replace("/", "%2F") for segment in segments])


def path_value(text: str) -> str:
    """A part of a decoded path, without the two escapes that `decode_path` keeps."""
    return text.replace("%2F", "/").replace("%25", "%")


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
    r"""Like `unquote_to_bytes`, which takes 200 times the input's size in memory if it is all percent signs.

    One block at a time, `%41` is rewritten as `\x41`, which the `unicode_escape` codec then decodes in C.
    """
    if b"%" not in data:
        return data
    blocks = (rb"\x".join(_ESCAPE.split(each.replace(b"\\", b"\\\\"))) for each in _BLOCK.findall(data))
    return b"".join(each.decode("unicode_escape").encode("latin-1") for each in blocks)


def _unescape_text(text: str) -> str:
    text = text.replace("+", " ")
    return unescape(text.encode(errors="replace")).decode(errors="replace") if "%" in text else text
