"""The gateway's client as a test gets it. It is imported only when used, since it needs `websockets`."""

import asyncio

from framework.client import Client


class GatewayClient(Client):
    async def drop(self) -> None:
        """Break the connection without warning, as a failing network does. The client then reconnects."""
        self._check_open()
        sockets = [connection.socket for connection in self._connections]
        for socket in sockets:
            socket.transport.abort()
        # The client learns of the break a few turns of the loop later. A call that was made before then
        # would have an unknown outcome.
        while any(connection.socket in sockets for connection in self._connections):
            await asyncio.sleep(0)
