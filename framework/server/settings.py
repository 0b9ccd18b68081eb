"""The server's settings. Each field of `Settings` is a keyword, a flag and an environment variable."""

import difflib
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args, get_origin

import msgspec

from framework.http.forwarded import TrustedProxies, as_root_path
from framework.http.limits import Limits
from framework.loop.event_loop import DEFAULT_POLLER, PollerName
from framework.loop.group import usable_cores
from framework.overload import QUEUE_TIMEOUT
from framework.rooms.backplane import HISTORY_SIZE
from framework.runner import MAX_JOBS
from framework.server.errors import StartupError
from framework.threads import HANDLER_THREADS

_MAY_BE_ZERO = {
    "port", "metrics_port", "max_body_size", "ping_interval", "ping_timeout", "worker_timeout",
    "drain_delay", "startup_timeout", "queue_timeout", "job_drain_timeout",
}  # fmt: skip
_SWITCHES = {"on": True, "yes": True, "off": False, "no": False}


@dataclass(frozen=True, kw_only=True)
class Settings(Limits):
    factory: Annotated[bool, "Call MODULE:APP, with no arguments, to get the app."] = False
    env_file: Annotated[str | None, "Read environment variables from this file, unless they are set."] = None
    host: Annotated[str, "Address to listen on; 0.0.0.0 or :: for every interface."] = "127.0.0.1"
    port: Annotated[int, "Port to listen on; 0 for any free one."] = 8000
    uds: Annotated[str | None, "Listen on this Unix socket instead of a port."] = None
    uds_mode: Annotated[str | None, "That socket's permissions, such as 660; unset, the umask decides."] = (
        None
    )
    workers: Annotated[
        int, "Number of workers, or 'auto' for one per core. WEB_CONCURRENCY also sets it."
    ] = 1
    worker_type: Annotated[Literal["process", "thread"], "What a worker runs in."] = "process"
    poller: Annotated[PollerName, "How loops wait for sockets; off Linux, always selector."] = DEFAULT_POLLER
    codecs: Annotated[
        Literal["auto", "standard", "fast"], "h11 and wsproto, or native parsers; auto is fast if installed."
    ] = "auto"
    http2: Annotated[bool, "Also serve HTTP/2: by ALPN with TLS, and by prior knowledge without."] = False
    certfile: Annotated[str | None, "Serve TLS with this PEM certificate chain."] = None
    keyfile: Annotated[str | None, "The PEM private key, unless it is in the certfile."] = None
    trusted_proxy: Annotated[
        str | None, "Addresses, networks or 'unix' whose X-Forwarded-For and -Proto are believed."
    ] = None
    trusted_header: Annotated[
        str | None, "Also believe these from a trusted proxy: X-Forwarded-Host, X-Forwarded-Prefix."
    ] = None
    root_path: Annotated[str | None, "The prefix that a proxy strips from paths, such as /desk."] = None
    proxy_protocol: Annotated[bool, "Expect a PROXY protocol header on every connection."] = False
    max_connections: Annotated[int | None, "Most connections per worker; unset, what descriptors allow."] = (
        None
    )
    max_in_flight: Annotated[int | None, "Most requests that a worker handles at once."] = None
    queue_timeout: Annotated[float, "Seconds that work may wait in a queue; 0 for ever."] = QUEUE_TIMEOUT
    handler_threads: Annotated[int, "Threads that plain def handlers share, per worker."] = HANDLER_THREADS
    max_worker_memory: Annotated[int | None, "Replace a worker whose memory passes this many bytes."] = None
    max_worker_age: Annotated[float | None, "Replace a worker after this many seconds."] = None
    startup_timeout: Annotated[float, "Seconds that a worker has to start; 0 for ever."] = 300.0
    worker_timeout: Annotated[float, "Seconds before a hung worker is replaced; 0 for never."] = 30.0
    drain_delay: Annotated[float, "Seconds to go on serving after SIGTERM, while /ready fails."] = 0.0
    job_drain_timeout: Annotated[float, "Seconds that a replaced worker has to finish its jobs."] = 600.0
    max_jobs: Annotated[int, "Most jobs that a worker runs at once."] = MAX_JOBS
    backplane: Annotated[str | None, "A redis:// URL, through which rooms span hosts."] = field(
        default=None,
        repr=False,  # it may hold a password
    )
    room_history_size: Annotated[int, "Most bytes of history in all rooms together."] = HISTORY_SIZE
    metrics_port: Annotated[int | None, "Serve /metrics, /health and /ready on this port."] = None
    access_log: Annotated[bool, "Log every request."] = True
    log_level: Annotated[Literal["debug", "info", "warning", "error"], "The least that is logged."] = "info"
    log_format: Annotated[Literal["text", "json"], "How log lines are written."] = "text"

    given: Sequence[str] = field(default=(), compare=False)  # the names of those that the user has set

    @classmethod
    def load(cls, **given: Any) -> Self:
        """Keywords override the environment, which overrides the defaults. A mistake is a `StartupError`."""
        settings = cls.parse(given, os.environ)
        return (
            cls.parse(given, {**settings.file_variables(), **os.environ}) if settings.env_file else settings
        )

    @classmethod
    def parse(cls, given: Mapping[str, Any], environ: Mapping[str, str]) -> Self:
        known = {option.name: option for option in options()}
        for name in given.keys() - known.keys():
            guess = "".join(f" Did you mean {each!r}?" for each in difflib.get_close_matches(name, known, 1))
            raise StartupError(f"There is no setting {name!r}.{guess}")
        values = {}
        for name, option in known.items():
            if name in given:
                values[name] = option.parse(given[name], option.flag)
            elif variable := next(filter(environ.get, option.variables), None):
                values[name] = option.parse(environ[variable], variable)
        return cls(**values, given=tuple(values))

    def file_variables(self) -> dict[str, str]:
        """The variables in `env_file`, which is read again on each call."""
        if not self.env_file:
            return {}
        from dotenv import dotenv_values

        try:
            with open(self.env_file, encoding="utf-8-sig") as file:
                return {
                    name: value for name, value in dotenv_values(stream=file).items() if value is not None
                }
        except (OSError, ValueError) as error:
            raise StartupError(f"--env-file cannot be read: {error}") from None

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """These settings with an application's own defaults, for those that the user has not given."""
        return replace(self, **{name: value for name, value in defaults.items() if name not in self.given})

    @property
    def path_prefix(self) -> str:
        """`root_path` without a trailing slash."""
        return (self.root_path or "").removesuffix("/")

    def trusted_proxies(self) -> TrustedProxies | None:
        """Call this after `with_defaults`, since an ASGI application trusts loopback without being told."""
        if self.trusted_header and not self.trusted_proxy:
            raise StartupError(
                "--trusted-header needs --trusted-proxy, the address of the proxy that sets it."
            )
        return TrustedProxies(self.trusted_proxy, self.trusted_header or "") if self.trusted_proxy else None

    def __post_init__(self) -> None:
        if self.keyfile and not self.certfile:
            raise StartupError("--keyfile needs --certfile, the certificate that the key belongs to.")
        if self.uds_mode and not re.fullmatch("0?[0-7]{3}", self.uds_mode):
            raise StartupError(f"--uds-mode must be three octal digits, such as 660, not {self.uds_mode!r}.")
        if self.worker_type == "thread" and (self.max_worker_memory or self.max_worker_age):
            raise StartupError("--max-worker-memory and --max-worker-age need workers that are processes.")
        if self.max_worker_memory and self.max_worker_memory < 1024**2:
            raise StartupError("--max-worker-memory is in bytes: write 536870912 for 512 MiB.")
        if as_root_path(self.root_path or "") is None:
            raise StartupError(f"--root-path must be a URL's path, such as /desk, not {self.root_path!r}.")
        try:
            TrustedProxies(self.trusted_proxy or "", self.trusted_header or "")
        except ValueError as error:
            raise StartupError(str(error)) from None


class Option(NamedTuple):
    """The description of one setting, from which its flag, its variable and its row in the docs are made."""

    name: str
    type: Any
    default: Any
    help: str

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def variables(self) -> list[str]:
        return [f"FRAMEWORK_{self.name.upper()}", *(["WEB_CONCURRENCY"] if self.name == "workers" else [])]

    @property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.type) if get_origin(self.type) is Literal else ()

    @property
    def kind(self) -> type:
        """`int`, `float`, `bool` or `str`."""
        return str if self.choices else (get_args(self.type) or (self.type,))[0]

    @property
    def is_list(self) -> bool:
        """Whether its value is comma-separated. Its flag may then be repeated, and its keyword be a list."""
        return self.name in ("trusted_proxy", "trusted_header")

    @property
    def metavar(self) -> str:
        return "|".join(self.choices) or {int: "N", float: "SECONDS", str: "TEXT"}[self.kind]

    def parse(self, value: Any, source: str) -> Any:
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if self.is_list and isinstance(value, list | tuple):
            value = ",".join(map(str, value))
        if isinstance(value, str) and (self.choices or self.kind is not str):
            value = value.strip().lower()
        if self.kind is bool and isinstance(value, str):
            value = _SWITCHES.get(value, value)
        if self.name == "workers" and value == "auto":
            return usable_cores()
        try:
            parsed = msgspec.convert(value, self.type, strict=False)
        except msgspec.ValidationError:
            kinds = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
            wanted = " or ".join(self.choices) or kinds[self.kind]
            wanted += " or auto" * (self.name == "workers")
            raise StartupError(f"{source} must be {wanted}, not {value!r}.") from None
        if parsed is not None and self.kind in (int, float):
            if not (parsed >= 0 if self.name in _MAY_BE_ZERO else parsed > 0):
                raise StartupError(
                    f"{source} must be {'at least' if self.name in _MAY_BE_ZERO else 'above'} 0."
                )
            if parsed == math.inf:
                raise StartupError(f"{source} must be finite.")
            if self.name.endswith("port") and parsed > 65535:
                raise StartupError(f"{source} must be at most 65535, not {parsed}.")
        return parsed


def options() -> Iterator[Option]:
    """The server's own settings, then the limits."""
    limits = len(fields(Limits))
    for each in (*fields(Settings)[limits:], *fields(Settings)[:limits]):
        if get_origin(each.type) is Annotated:
            kind, help = get_args(each.type)
            yield Option(each.name, kind, each.default, help)
