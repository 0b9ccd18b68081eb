"""The callbacks and options through which the dev server and the test clients customise a worker."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from framework.application import Application
from framework.http.request import Request
from framework.http.responder import report_crash
from framework.http.responses import Response
from framework.runner import Runner


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """The callbacks run on the worker's loop."""

    # Called when the app has started. The result goes to the boss, as `Ready.details`.
    on_ready: Callable[[Application, Runner], str] = lambda application, runner: ""
    # Called when the app fails to start or to shut down. For a start, the result becomes `Failed.details`.
    on_failure: Callable[[BaseException], str] = lambda error: ""
    on_crash: Callable[[Request, BaseException], Response] = report_crash  # answers when a handler raises

    head_delay: float = 0.0  # seconds for which a stream's head waits for the first piece of its body
    secure: bool = False  # whether requests count as HTTPS even without TLS
    keep_alive: bool = True
    allow_loopback_origins: bool = False  # whether pages on any local port may open WebSockets
    shutdown_after_restart: float | None = None  # seconds after which a restart turns into a shutdown
    shutdown_job_timeout: float = math.inf  # the most seconds for which a shutdown waits for running jobs
