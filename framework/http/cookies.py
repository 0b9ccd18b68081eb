"""Reading the Cookie header, and writing a Set-Cookie header (RFC 6265 section 4.1)."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from email.utils import format_datetime
from http.cookies import SimpleCookie

from framework.http.mappings import TOKEN

_PLAIN_VALUE = re.compile(r"[!#-+\--:<-\[\]-~]*")
_NEEDS_ESCAPE = re.compile(r'[\x00-\x1f",;\\\x7f]')
_ATTRIBUTE = re.compile(r"[ -:<-~]+")
_SIZE_LIMIT = 4096
_decode = SimpleCookie().value_decode


def parse_cookies(lines: Iterable[str]) -> dict[str, str]:
    """Reads cookies as browsers really send them, which `http.cookies` is too strict for.

    If two cookies have one name the first wins, because browsers send the more specific one first.
    """
    cookies: dict[str, str] = {}
    for line in lines:
        for pair in line.split(";"):
            name, equals, value = pair.partition("=")
            if equals:
                cookies.setdefault(name.strip(), _decode(value.strip())[0])
    return cookies


def format_cookie(
    name: str,
    value: str,
    max_age: int | None,
    expires: datetime | None,
    path: str,
    domain: str | None,
    secure: bool,
    httponly: bool,
    samesite: str | None,
) -> str:
    """The header's value. Raises `ValueError` for a cookie that browsers would silently drop."""
    if not TOKEN.fullmatch(name):
        raise ValueError(f"{name!r} is not a cookie name: use letters, digits, hyphens and underscores.")
    if not _PLAIN_VALUE.fullmatch(value):  # quoted as `http.cookies` reads it, with text left as UTF-8
        value = '"' + _NEEDS_ESCAPE.sub(lambda match: f"\\{ord(match[0]):03o}", value) + '"'
    if (size := len(name) + len(value.encode())) > _SIZE_LIMIT:
        raise ValueError(f"Cookie {name!r} has {size} bytes, and browsers keep at most {_SIZE_LIMIT}.")
    if samesite and samesite.lower() not in ("lax", "strict", "none"):
        raise ValueError(f"samesite is 'lax', 'strict', 'none' or None, not {samesite!r}.")
    _check_scope(name, path, domain)
    samesite = samesite and samesite.capitalize()
    attributes = {
        "Max-Age": None if max_age is None else f"{max_age:.0f}",
        "Expires": format_datetime(expires.astimezone(UTC), usegmt=True) if expires else None,
        "Domain": domain,
        "Path": path,
        "SameSite": samesite,
    }
    parts = [f"{name}={value}"]
    for attribute, text in attributes.items():
        if text and not _ATTRIBUTE.fullmatch(text):
            raise ValueError(f"A cookie's {attribute} is printable ASCII with no semicolon, unlike {text!r}.")
        if text:
            parts.append(f"{attribute}={text}")
    if secure or samesite == "None" or name.lower().startswith(("__secure-", "__host-", "__http-")):
        parts.append("Secure")  # browsers require it for SameSite=None and for those prefixes
    if httponly or name.lower().startswith(("__http-", "__host-http-")):
        parts.append("HttpOnly")
    return "; ".join(parts)


def _check_scope(name: str, path: str, domain: str | None) -> None:
    if name.lower().startswith("__host-") and (domain or path != "/"):
        raise ValueError(
            f"Browsers drop the cookie {name!r} unless it has the path '/' and no domain. "
            "Leave both out, or begin its name with __Secure- instead."
        )
