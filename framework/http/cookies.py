"""Cookies as browsers really send them, which `http.cookies` is too strict to read."""

from collections.abc import Iterable
from http.cookies import SimpleCookie

_decode = SimpleCookie().value_decode


def parse_cookies(lines: Iterable[str]) -> dict[str, str]:
    """Of two cookies with one name the first wins, as browsers send the more specific one first."""
    cookies: dict[str, str] = {}
    for line in lines:
        for pair in line.split(";"):
            name, equals, value = pair.partition("=")
            if equals:
                cookies.setdefault(name.strip(), _decode(value.strip())[0])
    return cookies
