"""What the HTTP connections of one worker loop share."""

from __future__ import annotations

import logging
from asyncio import Task
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from framework.http.errors import HTTPException
from framework.http.forwarded import TrustedProxies
from framework.http.limits import Limits
from framework.http.responses import Response, error_response

if TYPE_CHECKING:
    from framework.http.request import Request

logger = logging.getLogger("framework.http")


def report_crash(request: Request, error: BaseException) -> Response:
    """The traceback goes to the log, and nothing of it to the client."""
    logger.error("The handler of %s %s failed", request.method, request.path, exc_info=error)
    return error_response(HTTPException(500))


@dataclass(kw_only=True, slots=True)
class HttpService:
    respond: Callable[[Request], Awaitable[Response]]
    limits: Limits = field(default_factory=Limits)
    state: Mapping[str, Any] = field(default_factory=dict)  # what the lifespan yielded
    secure: bool = False
    proxies: TrustedProxies | None = None
    on_crash: Callable[[Request, BaseException], Response] = report_crash
    on_response: list[Callable[[Request, int], None]] = field(default_factory=list)  # given the status
    tasks: set[Task[None]] = field(default_factory=set)  # running handlers, which may outlive their client
    draining: bool = False  # each response is now the last on its connection
