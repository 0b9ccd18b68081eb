"""An ASGI application that has the server to itself."""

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
    """It sees every request as it came: there are no routes, so no rule about paths or origins either."""

    pipeline_hooks = ()

    def __init__(self, application: AsgiApp) -> None:
        self._mount = Mount(application, alone=True)

    @property
    def setting_defaults(self) -> Mapping[str, object]:
        """Uvicorn's, where ours would refuse or misread a request that the application is used to."""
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
