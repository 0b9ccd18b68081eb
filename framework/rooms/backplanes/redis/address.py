"""Where Redis is and how to connect to it, from a URL."""

import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from redis.asyncio.connection import AbstractConnection, Connection, parse_url
from redis.exceptions import RedisError

from framework.redaction import redact_url

TIMEOUT = 3.0  # seconds of silence, after which Redis counts as lost
PERMISSIONS = "~framework:1:* &framework:1:* +@all -@dangerous +info"

_SENTINEL_PORT, _SENTINEL_TIMEOUT = 26379, 1.0
_FORMS = "redis://host:6379/0, rediss://..., unix:///path or redis+sentinel://host:26379,host:26379/name/0"
_ESCAPE_ADVICE = "In a password, write / ? # & @ % as %2F %3F %23 %26 %40 %25."
_QUERY_CREDENTIALS = re.compile(r"[?&](sentinel_)?(username|password)=[^&]*")

# These options are accepted, since a URL is often shared with other clients, but they have no effect. The
# backplane has its own time-outs and reconnects by itself, and it reads replies as bytes.
_OVERRULED = (
    "socket_timeout", "health_check_interval", "retry_on_timeout", "retry_on_error", "max_connections",
    "decode_responses", "encoding", "encoding_errors", "protocol",
)  # fmt: skip

Master = tuple[str, int]


@dataclass(frozen=True, slots=True)
class Address:
    connection_class: type[AbstractConnection]
    options: dict[str, Any] = field(repr=False)  # for that class; they include the password
    sentinels: list[tuple[str, int]]  # if there are any, they know the host and port of `service`
    service: str
    sentinel_options: dict[str, Any] = field(repr=False)

    @property
    def database(self) -> int:
        return int(self.options.get("db", 0))

    def options_for(self, master: Master | None) -> dict[str, Any]:
        return self.options | {"host": master[0], "port": master[1]} if master else self.options

    def connection(self, master: Master | None = None) -> AbstractConnection:
        return self.connection_class(**self.options_for(master), socket_timeout=None)


def parse_address(url: str) -> Address:
    """Raises `ValueError`, whose text never holds a part of the URL that could be its password."""
    scheme, _, rest = url.partition("://")
    scheme, _, variant = scheme.lower().replace("valkey", "redis").partition("+")
    if scheme not in ("redis", "rediss", "unix") or variant not in ("", "sentinel"):
        raise ValueError(f"A Redis URL is like {_FORMS}.")
    # With one of / ? # in a password, a parser takes the text before it for the host and port. Then it is
    # quoted in errors, or even looked up in DNS. Such a URL has an @ further on.
    after_hosts = rest[end.start() :] if (end := re.search("[/?#]", rest)) else ""
    if "@" in _QUERY_CREDENTIALS.sub("", after_hosts) or "#" in after_hosts:
        raise ValueError(f"{redact_url(url)} is ambiguous. {_ESCAPE_ADVICE}")
    sentinels, service = [], ""
    try:
        parts = urlsplit("//" + rest.replace("[", "%5B").replace("]", "%5D"))
        database = parts.path.strip("/")
        if variant:
            user, at, hosts = parts.netloc.rpartition("@")
            service, _, database = database.partition("/")
            sentinels = [_host_and_port(host) for host in hosts.split(",") if host]
            rest = f"{user}{at}{service}/{database}?{parts.query}"
        _ = urlsplit("//" + rest).port
    except ValueError:  # its text may quote any part of the URL
        raise ValueError(f"{redact_url(url)} has a wrong host or port. {_ESCAPE_ADVICE}") from None
    if variant and not (sentinels and service):
        raise ValueError("A Sentinel URL is like redis+sentinel://host:26379,host:26379/name/0.")
    if scheme != "unix" and database and not database.isdecimal():
        raise ValueError("The path of a Redis URL is the number of a database, as in redis://host:6379/0.")
    address = _make_address(dict(parse_url(f"{scheme}://{rest}")), sentinels, service, tls=scheme == "rediss")
    try:
        address.connection()
    except (TypeError, RedisError) as error:
        # The error names the option. After an & in `?password=`, that name is the rest of the password.
        which = f". {_ESCAPE_ADVICE}" if _QUERY_CREDENTIALS.search(url) else f": {error}"
        raise ValueError(f"The Redis URL has an option that does not apply{which}") from None
    return address


def _make_address(options: dict[str, Any], sentinels: list[Master], service: str, tls: bool) -> Address:
    connection_class = options.pop("connection_class", Connection)
    options = {name: value for name, value in options.items() if name not in _OVERRULED} | {"protocol": 2}
    for_sentinels = {name: value for name, value in options.items() if name.startswith("ssl_")}
    for_sentinels |= {"ssl": tls, "protocol": 2, "retry": None}
    for_sentinels |= {"socket_timeout": _SENTINEL_TIMEOUT, "socket_connect_timeout": _SENTINEL_TIMEOUT}
    if sentinels:
        for_sentinels |= {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    return Address(connection_class, options, sentinels, service, for_sentinels)


def describe(error: BaseException) -> str:
    """An error as text. Redis reports a missing permission in several ways, and may not name it."""
    text = str(error) or "It did not answer in time."
    if any(words in text.lower() for words in ("permission", "user executing the script", "acl failure")):
        return f"{text}. Its ACL user needs: {PERMISSIONS}"
    return text


def _host_and_port(text: str) -> tuple[str, int]:
    parts = urlsplit("//" + text.replace("%5B", "[").replace("%5D", "]"))
    return parts.hostname or "localhost", parts.port or _SENTINEL_PORT
