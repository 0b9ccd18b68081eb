"""The configuration that all connections of one worker share, and the event that drains them."""

from dataclasses import dataclass, field

from framework.http.forwarded import TrustedProxies
from framework.http.limits import Limits


@dataclass(kw_only=True, slots=True)
class ConnectionConfig:
    limits: Limits = field(default_factory=Limits)
    codecs: str = "standard"
    secure: bool = False
    proxies: TrustedProxies | None = None
    root_path: str = ""
    allow_loopback_origins: bool = False
    keep_alive: bool = True  # if false, each response is the last on its connection


@dataclass(frozen=True, slots=True)
class GoAway:
    """A pipeline event: the worker is stopping, so finish what is in progress and close the connection."""

    restart: bool  # whether another worker is ready to take the client
