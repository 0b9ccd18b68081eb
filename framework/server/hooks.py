"""Where the dev server, metrics and the test clients change what a worker does."""

from collections.abc import Callable
from dataclasses import dataclass

from framework.application import Application, PipelineHook
from framework.http.request import Request
from framework.http.responder import report_crash
from framework.http.responses import Response
from framework.runner import Runner
from framework.server.ipc.link import Counts, Readings


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """They are called on the worker's loop. The text that two of them return goes to the boss."""

    on_ready: Callable[[Application, Runner], str] = lambda application, runner: ""
    on_failure: Callable[[BaseException], str] = lambda error: ""  # the app failed to start or to shut down
    on_connection: tuple[PipelineHook, ...] = ()  # before the application's own
    on_response: tuple[Callable[[Request, int], None], ...] = ()
    on_crash: Callable[[Request, BaseException], Response] = report_crash
    take_counts: Callable[[], Counts] = list  # what the metrics have gained since the last call
    take_readings: Callable[[Runner], Readings] | None = None

    head_delay: float = 0.0  # see `Responder`
    secure: bool = False  # whether requests count as HTTPS even without TLS
    keep_alive: bool = True
    allow_loopback_origins: bool = False
    restart_grace: float | None = None  # after this many seconds, a restart is hurried like a shutdown
