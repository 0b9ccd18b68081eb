"""Who a request is really from, when a trusted proxy says so in `X-Forwarded-*` headers."""

import ipaddress
import re
from contextlib import suppress
from contextvars import ContextVar
from operator import itemgetter
from typing import NamedTuple

from framework.http.errors import HTTPException
from framework.http.head import check_host
from framework.http.mappings import Fields, Headers
from framework.http.url import Address

_FOR, _PROTO = "x-forwarded-for", "x-forwarded-proto"
_HOST, _PREFIX = "x-forwarded-host", "x-forwarded-prefix"

_WITH_PORT = re.compile(r"(?:\[(.+)\]|([^:]+))(?::([0-9]{1,5}))?")
_ROOT_PATH = re.compile(r"(?:/[-\w.~%!$&*+=:@]+)*", re.ASCII)
_SECURE = {"http": False, "ws": False, "https": True, "wss": True}
_name = itemgetter(0)

_IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address


class RequestSource(NamedTuple):
    """Who sent a request, and the scheme, host and prefix at which they addressed the server."""

    client: Address
    secure: bool
    host: str
    root_path: str = ""  # the prefix that a proxy has stripped from the path


# The `--root-path` setting, for code that has no request to ask, such as `app.url_for`.
configured_root_path = ContextVar("configured_root_path", default="")


def as_root_path(text: str) -> str | None:
    """`text` without a trailing slash, or `None` if it is not a plain path.

    A root path goes into redirects, so text such as `//other.example`, which names another host, is refused.
    """
    path = text.removesuffix("/")
    return path if _ROOT_PATH.fullmatch(path) else None


class TrustedProxies:
    """The peers whose `X-Forwarded-For` and `X-Forwarded-Proto` headers are believed.

    Most proxies pass on whatever `X-Forwarded-Host` and `X-Forwarded-Prefix` a client sends, so those two
    count only if `headers` names them. Both arguments are comma-separated. `peers` holds addresses and
    networks, and the word `unix` for peers on a Unix socket. Raises `ValueError` for a mistake in either.
    """

    def __init__(self, peers: str, headers: str = "") -> None:
        entries = _entries(peers)
        self._trusts_unix = "unix" in entries
        try:
            self._networks = [ipaddress.ip_network(entry, strict=False) for entry in entries - {"unix"}]
        except ValueError as error:
            raise ValueError(f"--trusted-proxy: {error}. Write it like 127.0.0.1,10.0.0.0/8.") from None
        if unknown := _entries(headers) - {_FOR, _PROTO, _HOST, _PREFIX}:
            raise ValueError(
                f"--trusted-header takes X-Forwarded-Host and X-Forwarded-Prefix, not {min(unknown)!r}."
            )
        self._header_names = {name.encode() for name in (_FOR, _PROTO, *_entries(headers))}

    def has_headers(self, fields: Fields) -> bool:
        """Whether a request has any header that would count if its peer were trusted."""
        return not self._header_names.isdisjoint(map(_name, fields))

    def resolve(self, direct: RequestSource, headers: Headers) -> RequestSource:
        """`direct` describes the connection itself, and is returned unless a trusted proxy corrects it."""
        if not self.has_headers(headers.raw):
            return direct
        peer = direct.client.host
        if not (self._trusts(_parse_address(peer)[0]) if peer else self._trusts_unix):
            return direct
        return self._apply(
            Headers([field for field in headers.raw if field[0] in self._header_names]), direct
        )

    def _apply(self, headers: Headers, direct: RequestSource) -> RequestSource:
        """Each proxy appends to a header, after whatever the client wrote. So lists are read from the right.

        The client is the first address that is not itself a trusted proxy. In the other headers, no more
        entries are believed than there were trusted proxies.
        """
        client, secure, host, root_path = direct
        proxies = 0
        for entry in reversed(headers.split(_FOR)):
            proxies += 1
            address, port = _parse_address(entry)
            # A client that has no address must not be taken for the proxy, which a guard may let in.
            client = Address(str(address or "unknown"), port)
            if not self._trusts(address):
                break
        believed = slice(-max(proxies, 1), None)
        if schemes := headers.split(_PROTO)[believed]:
            secure = _SECURE.get(schemes[0].lower(), secure)
        if hosts := headers.split(_HOST)[believed]:
            with suppress(HTTPException):
                host = check_host(hosts[0].encode())
        if not root_path and (prefixes := headers.split(_PREFIX)[believed]):
            root_path = as_root_path(prefixes[0]) or ""
        return RequestSource(client, secure, host, root_path)

    def _trusts(self, address: _IpAddress | None) -> bool:
        return address is not None and any(address in network for network in self._networks)


def _entries(text: str) -> set[str]:
    return {entry.strip().lower() for entry in text.split(",")} - {""}


def _parse_address(text: str) -> tuple[_IpAddress | None, int]:
    """The address and port in text such as `192.0.2.1`, `2001:db8::1` or `[2001:db8::1]:4711`."""
    port = 0
    if match := _WITH_PORT.fullmatch(text):
        text, port = match[1] or match[2], int(match[3] or 0)
    try:
        address = ipaddress.ip_address(text.partition("%")[0])
    except ValueError:
        return None, 0
    return getattr(address, "ipv4_mapped", None) or address, port
