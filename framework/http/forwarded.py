"""Who a request is really from, when a trusted proxy says so in `X-Forwarded-*` headers."""

import ipaddress
import re
from contextlib import suppress
from contextvars import ContextVar
from typing import NamedTuple

from framework.http.errors import HTTPException
from framework.http.head import check_host
from framework.http.mappings import Headers
from framework.http.url import Address

_WITH_PORT = re.compile(r"\[(.+)\](?::\d+)?|([^:]+):\d+")
_FORWARDED = frozenset({b"x-forwarded-for", b"x-forwarded-proto", b"x-forwarded-host", b"x-forwarded-prefix"})
_ROOT_PATH = re.compile(r"(?:/[-\w.~%!$&*+=:@]+)*", re.ASCII)
_SECURE = {"http": False, "ws": False, "https": True, "wss": True}


class Source(NamedTuple):
    client: Address
    secure: bool
    host: str
    root_path: str = ""  # the prefix that a proxy has stripped from the path


configured_root_path = ContextVar("configured_root_path", default="")  # for code that has no request


def as_root_path(text: str) -> str | None:
    """Without its last slash. It goes into redirects, so nothing that could name another host is taken."""
    path = text.removesuffix("/")
    return path if _ROOT_PATH.fullmatch(path) else None


def _parse_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    if match := _WITH_PORT.fullmatch(text):
        text = match[1] or match[2]
    try:
        address = ipaddress.ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


class TrustedProxies:
    """Comma-separated addresses or networks. The word `unix` stands for peers on a Unix socket."""

    def __init__(self, text: str) -> None:
        entries = {entry.strip().lower() for entry in text.split(",")} - {""}
        self._unix = "unix" in entries
        self._networks = [ipaddress.ip_network(entry, strict=False) for entry in entries - {"unix"}]

    def resolve(self, direct: Source, headers: Headers) -> Source:
        for name, _ in headers.raw:
            if name in _FORWARDED:
                return self._follow(direct, headers)
        return direct

    def _follow(self, direct: Source, headers: Headers) -> Source:
        client, secure, host, root_path = direct
        if not (self._trusts(_parse_address(client.host)) if client.host else self._unix):
            return direct
        # Each proxy appends its peer, so only the right end can be believed: up to the first stranger.
        for hop in reversed(headers.split("x-forwarded-for")):
            if (address := _parse_address(hop)) is None:
                break
            client = Address(str(address), 0)
            if not self._trusts(address):
                break
        if schemes := headers.split("x-forwarded-proto"):
            secure = _SECURE.get(schemes[0].lower(), secure)
        if hosts := headers.split("x-forwarded-host"):
            with suppress(HTTPException):
                host = check_host(hosts[0].encode())
        if not root_path and (prefixes := headers.split("x-forwarded-prefix")):
            root_path = as_root_path(prefixes[0]) or ""
        return Source(client, secure, host, root_path)

    def _trusts(self, address: ipaddress.IPv4Address | ipaddress.IPv6Address | None) -> bool:
        return address is not None and any(address in network for network in self._networks)
