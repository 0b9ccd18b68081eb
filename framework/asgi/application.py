"""An ASGI application that is served alone, without an `App` around it."""

import ipaddress
import logging
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from framework.asgi.mount import Mount
from framework.asgi.types import AsgiApp
from framework.runner import Runner

logger = logging.getLogger("framework.asgi")


class AsgiApplication:
    """The application gets every request as it came, without `App`'s rules about paths and origins."""

    pipeline_hooks = ()

    def __init__(self, application: AsgiApp) -> None:
        self._mount = Mount(application, alone=True)
        self.respond = self._mount.__call__
        # Uvicorn's defaults, wherever ours would refuse or misread a request that works on uvicorn.
        self.setting_defaults = {
            "max_body_size": sys.maxsize,
            "ws_max_size": 16 * 1024**2,
            "trusted_proxy": _forwarded_allow_ips(),
            "worker_timeout": 0,
            "queue_timeout": 0,
            "uds_mode": "666",
        }

    @asynccontextmanager
    async def running(self, runner: Runner, backplane: object) -> AsyncIterator[None]:
        async with self._mount.running():
            runner.begin({})
            yield


def _forwarded_allow_ips() -> str:
    """Uvicorn's variable, as a value for `--trusted-proxy`. There, too, a host's name matches no peer."""
    value, networks = os.environ.get("FORWARDED_ALLOW_IPS", "127.0.0.1,::1").strip(), []
    if value == "*":
        return "0.0.0.0/0,::/0,unix"
    for entry in filter(None, map(str.strip, value.split(","))):
        try:
            networks.append(str(ipaddress.ip_network(entry)))
        except ValueError:
            logger.warning("FORWARDED_ALLOW_IPS: %r is not an address or a network, so it is ignored.", entry)
    return ",".join(networks)
