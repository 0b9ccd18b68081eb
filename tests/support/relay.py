"""A TCP relay that stands for a network which fails."""

import asyncio
from contextlib import asynccontextmanager, suppress


class Relay:
    """While `down` it drops new connections. `silence` and `cut` affect those that are open.

    With a `rate`, it passes on that many bytes a second.
    """

    def __init__(self, target_port):
        self.target_port = target_port
        self.down = False
        self.rate = None
        self.accepted = 0
        self._writers = set()
        self._muted = set()
        self._to_clients = set()
        self._tasks = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.down = True
        self.cut()
        await asyncio.gather(*self._tasks)

    @asynccontextmanager
    async def refusing(self):
        """Within this block nothing listens on the port."""
        self._server.close()
        self.cut()
        yield
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", self.port)

    def silence(self, answers_only=False):
        """Drop what is sent, and tell neither end."""
        self._muted |= self._to_clients if answers_only else self._writers

    def cut(self):
        for writer in self._writers:
            writer.transport.abort()

    async def _serve(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        self._writers.add(writer)
        self._to_clients.add(writer)
        with suppress(OSError):
            if not self.down:
                self.accepted += 1
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.target_port)
                self._writers.add(far_writer)
                await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))
        writer.transport.abort()

    async def _copy(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(self.rate // 20 if self.rate else 65536):
                if writer not in self._muted and not writer.is_closing():
                    writer.write(data)
                    if self.rate:
                        await asyncio.sleep(len(data) / self.rate)
        if writer not in self._muted:
            writer.close()
