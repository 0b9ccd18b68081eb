"""One request and its response: all that an application knows of the connection that carries them.

A response's stages, and the moves between them:

    PENDING --respond, streamed--> STREAMING --end--> OVER
       |                                               ^
       +--respond, whole-------------------------------+

`abort` leads from either stage to OVER, and so does a client that leaves a STREAMING response. If the client
leaves a PENDING one, its handler goes on, since it may be half way through a transaction. But if the
handler is in `wait_over`, the stage becomes OVER and that call returns. Calls that come too late for their
stage do nothing, so nobody has to check before writing.
"""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Protocol

from framework.channel import Channel, ChannelPipeline
from framework.channel.stream import FileRegion
from framework.http.config import ConnectionConfig
from framework.http.errors import HTTPException
from framework.http.forwarded import RequestSource
from framework.http.head import Head
from framework.http.responses import BODILESS, Response, error_response
from framework.http.url import Address

logger = logging.getLogger("framework.http")


class Stage(Enum):
    PENDING = auto()
    STREAMING = auto()
    OVER = auto()


PENDING, STREAMING, OVER = Stage


class Body(Protocol):
    @property
    def complete(self) -> bool:
        """Whether it has all arrived, so that `read` gives the rest without waiting."""

    async def read(self, limit: int) -> bytes:
        """The next piece, which is empty at the end. Cancelling this loses nothing.

        Raises `HTTPException` if the body is over `limit` bytes in all, too slow, or cut off.
        """


class ResponseWriter(ABC):
    """Writes one response, and tracks its stage. A subclass sends, without checking the stage."""

    __slots__ = ("stage", "status", "watched", "_callbacks")

    def __init__(self) -> None:
        self.stage = PENDING
        self.status = 0  # until there is a response
        self.watched = False  # whether a client that leaves ends even a PENDING response
        self._callbacks: tuple[Callable[[], object], ...] = ()

    def respond(self, response: Response) -> None:
        """Send a whole response, or the head of a streamed one. If this raises, another can be tried."""
        if self.stage is PENDING:
            self._send(response)
            self.status = response.status_code
            if response.streamed:
                self.stage = STREAMING
                self.check_client()
            elif self._callbacks:
                self._conclude()
            else:
                self.stage = OVER

    def write(self, piece: bytes | FileRegion) -> None:
        if self.stage is STREAMING:
            self._send_piece(piece)
        elif isinstance(piece, FileRegion):
            piece.file.close()

    def end(self) -> None:
        if self.stage is STREAMING:
            self._send_end()
            self._conclude()

    def abort(self) -> None:
        """Give up, in a way that the client cannot take for a complete response."""
        if self.stage is not OVER:
            self._cut_short()
            self._conclude()

    def refuse(self, error: HTTPException) -> None:
        """Answer with `error`, or if it is too late for that, abort."""
        self.respond(error_response(error))
        self.abort()

    def when_over(self, callback: Callable[[], object]) -> None:
        """Call back once the response has been written, or never will be. A failure there is logged."""
        self._callbacks += (callback,)
        if self.stage is OVER:
            self._conclude()

    async def wait_over(self) -> None:
        """Wait for OVER. From now on, a client that leaves ends the exchange even if it is PENDING."""
        over = asyncio.Event()
        self.when_over(over.set)
        try:
            if self.stage is PENDING and not self.watched:
                self.watched = True
                self.check_client()
            await over.wait()
        finally:  # some applications poll, by cancelling this again and again
            self._callbacks = tuple(each for each in self._callbacks if each != over.set)

    async def wait_writable(self) -> None:  # noqa: B027
        """Wait until the client has taken most of what was written, or the response is over."""

    def flush(self) -> None:  # noqa: B027
        """Send what was written now, instead of at the end of the loop's turn."""

    def check_client(self) -> None:  # noqa: B027
        """End the response if it is no longer wanted. This is called as it starts to stream or be watched."""

    def _conclude(self) -> None:
        self.stage, callbacks, self._callbacks = OVER, self._callbacks, ()
        for callback in callbacks:
            try:
                callback()
            except (Exception, SystemExit):
                logger.exception("%r failed after a response", callback)

    @abstractmethod
    def _send(self, response: Response) -> None: ...

    @abstractmethod
    def _send_piece(self, piece: bytes | FileRegion) -> None: ...

    @abstractmethod
    def _send_end(self) -> None: ...

    @abstractmethod
    def _cut_short(self) -> None: ...


class Exchange(ResponseWriter):
    """A request and the writer of its response. Each version of HTTP has a subclass."""

    __slots__ = ("head", "body", "channel", "config", "started")

    def __init__(self, head: Head, body: Body | None, channel: Channel, config: ConnectionConfig) -> None:
        # Every request comes here, so what `ResponseWriter.__init__` would do is done without the call.
        self.stage, self.status, self.watched = PENDING, 0, False
        self._callbacks = ()
        self.head = head
        self.body = body
        self.channel = channel
        self.config = config
        self.started = channel.last_read

    @property
    def source(self) -> RequestSource:
        """The client's address, and the scheme and host that it asked for. A trusted proxy may give them."""
        address, config = self.channel.remote_address, self.config
        client = Address(*address[:2]) if isinstance(address, tuple) else Address("", 0)
        direct = RequestSource(client, config.secure, self.head.host, config.root_path)
        return config.proxies.resolve(direct, self.head.headers) if config.proxies else direct

    @property
    def direct_client(self) -> tuple[str, int] | None:
        """The peer's host and port, unless a proxy may have named another client or there is no address.

        It is several times faster than `source`, which then only repeats it and the connection's `config`.
        """
        address, proxies = self.channel.remote_address, self.config.proxies
        if type(address) is tuple and not (proxies and proxies.has_headers(self.head.fields)):
            return address[:2]
        return None

    @property
    def server(self) -> tuple[str, int | None] | None:
        """The address that was connected to. A Unix socket's has no port."""
        address = self.channel.local_address
        return address[:2] if isinstance(address, tuple) else (address, None) if address else None

    @property
    def zero_copy(self) -> bool:
        """Whether `write` takes regions of files."""
        return False

    @property
    def input_ended(self) -> bool:
        """Whether the client has stopped sending. Most that do so have gone, but a few are still reading."""
        return False

    def has_body(self, response: Response) -> bool:
        return self.head.method != "HEAD" and response.status_code not in BODILESS

    @abstractmethod
    def check_upgrade(self) -> None:
        """Raise `HTTPException` unless this asks for a WebSocket as its version of HTTP says to."""

    @abstractmethod
    def acceptance(self, headers: Mapping[str, str], switch: Callable[[ChannelPipeline], None]) -> Response:
        """The response that accepts a WebSocket. Once it is sent, `switch` is given the pipeline."""
