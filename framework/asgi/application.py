"""An ASGI application that is served alone, without an `App` around it."""

import os
import sys
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import asynccontextmanager

from framework.asgi.mount import Mount
from framework.asgi.types import AsgiApp
from framework.http.request import Request
from framework.http.responses import Response
from framework.runner import Runner


class AsgiApplication:
    """The application gets every request as it came, without `App`'s rules about paths and origins."""

    pipeline_hooks = ()

    def __init__(self, application: AsgiApp) -> None:
        self._mount = Mount(application, alone=True)

    @property
    def setting_defaults(self) -> Mapping[str, object]:
        """Uvicorn's defaults, wherever ours would refuse or misread a request that works on uvicorn."""
        proxies = os.environ.get("FORWARDED_ALLOW_IPS", "127.0.0.1,::1")
        return {
            "max_body_size": sys.maxsize,
            "ws_max_size": 16 * 1024**2,
            "trusted_proxy": "0.0.0.0/0,::/0,unix" if proxies.strip() == "*" else proxies,
        }

    @asynccontextmanager
    async def running(self, runner: Runner, backplane: object) -> AsyncIterator[None]:
        async with self._mount.running():
            runner.begin({})
            yield

    def respond(self, request: Request) -> Awaitable[Response]:
        return self._mount(request)
