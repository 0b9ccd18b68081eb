"""Where Redis is and how to connect to it, from a URL."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from redis.asyncio.connection import AbstractConnection, Connection, parse_url
from redis.exceptions import RedisError

TIMEOUT = 3.0  # of silence, after which Redis counts as lost
PERMISSIONS = "~framework:1:* &framework:1:* +@all -@dangerous +info"

_SENTINEL_PORT, _SENTINEL_TIMEOUT = 26379, 1.0
_FORMS = "redis://host:6379/0, rediss://..., unix:///path or redis+sentinel://host:26379,host:26379/name/0"

# A URL is often shared with other clients. We time and renew connections ourselves, and read raw replies.
_OVERRULED = (
    "socket_timeout", "health_check_interval", "retry_on_timeout", "retry_on_error", "max_connections",
    "decode_responses", "encoding", "encoding_errors", "protocol",
)  # fmt: skip

Master = tuple[str, int]


@dataclass(frozen=True, slots=True)
class Address:
    connection_class: type[AbstractConnection]
    options: dict[str, Any]  # for that class
    sentinels: list[tuple[str, int]]  # if there are any, they know the host and port of `service`
    service: str
    sentinel_options: dict[str, Any]

    @property
    def database(self) -> int:
        return int(self.options.get("db", 0))

    def options_for(self, master: Master | None) -> dict[str, Any]:
        return self.options | {"host": master[0], "port": master[1]} if master else self.options

    def connection(self, master: Master | None = None) -> AbstractConnection:
        return self.connection_class(**self.options_for(master), socket_timeout=None)


def parse_address(url: str) -> Address:
    """Raises `ValueError`, whose text never holds the URL, as that may hold a password."""
    scheme, _, rest = url.partition("://")
    scheme, _, variant = scheme.lower().replace("valkey", "redis").partition("+")
    if scheme not in ("redis", "rediss", "unix") or variant not in ("", "sentinel"):
        raise ValueError(f"A Redis URL is like {_FORMS}.")
    parts, sentinels, service = urlsplit("//" + rest.replace("[", "%5B").replace("]", "%5D")), [], ""
    database = parts.path.strip("/")
    if variant:
        user, at, hosts = parts.netloc.rpartition("@")
        service, _, database = database.partition("/")
        if not hosts or not service:
            raise ValueError("A Sentinel URL is like redis+sentinel://host:26379,host:26379/name/0.")
        sentinels = [_host_and_port(host) for host in hosts.split(",")]
        rest = f"{user}{at}{service}/{database}?{parts.query}"
    if scheme != "unix" and database and not database.isdecimal():
        raise ValueError("The path of a Redis URL is the number of a database, as in redis://host:6379/0.")

    options: dict[str, Any] = dict(parse_url(f"{scheme}://{rest}"))
    connection_class = options.pop("connection_class", Connection)
    options = {name: value for name, value in options.items() if name not in _OVERRULED} | {"protocol": 2}
    for_sentinels = {name: value for name, value in options.items() if name.startswith("ssl_")}
    for_sentinels |= {"ssl": scheme == "rediss", "protocol": 2, "retry": None}
    for_sentinels |= {"socket_timeout": _SENTINEL_TIMEOUT, "socket_connect_timeout": _SENTINEL_TIMEOUT}
    if sentinels:
        for_sentinels |= {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    address = Address(connection_class, options, sentinels, service, for_sentinels)
    try:
        address.connection()
    except (TypeError, RedisError) as error:
        raise ValueError(f"The Redis URL has an option that does not apply: {error}") from None
    return address


def describe(error: BaseException) -> str:
    """For people. Redis words a missing permission in several ways, and from a script names none."""
    text = str(error) or "It did not answer in time."
    if any(words in text.lower() for words in ("permission", "user executing the script", "acl failure")):
        return f"{text}. Its ACL user needs: {PERMISSIONS}"
    return text


def _host_and_port(text: str) -> tuple[str, int]:
    parts = urlsplit("//" + text.replace("%5B", "[").replace("%5D", "]"))
    return parts.hostname or "localhost", parts.port or _SENTINEL_PORT
