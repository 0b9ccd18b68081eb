"""The terms on which one worker loop serves its connections."""

from dataclasses import dataclass, field

from framework.http.forwarded import TrustedProxies
from framework.http.limits import Limits


@dataclass(kw_only=True, slots=True)
class Service:
    limits: Limits = field(default_factory=Limits)
    codecs: str = "standard"
    secure: bool = False
    proxies: TrustedProxies | None = None
    root_path: str = ""
    allow_loopback_origins: bool = False
    keep_alive: bool = True  # if false, each response is the last on its connection
    vacancies: float = 0  # until gateway/operations.py has moved

    def vacate(self) -> None:
        self.vacancies += 1


@dataclass(frozen=True, slots=True)
class GoAway:
    """A user event: the worker is leaving, so wind this connection up."""

    restart: bool  # whether another worker is ready to take the client
