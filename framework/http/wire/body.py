"""A request body on its way from the pipeline to the handler that reads it."""

import asyncio

from framework.channel import ChannelHandlerContext
from framework.http.errors import HTTPException, too_large
from framework.http.responses import Continue
from framework.http.wire.messages import RequestHead

_BUFFER_LIMIT = 64 * 1024


class RequestBody:
    """Holds what has arrived and not been read. Past a bound, the channel stops reading."""

    __slots__ = ("complete", "_ctx", "_head", "_timeout", "_buffer", "_received", "_error", "_waiter")

    def __init__(self, ctx: ChannelHandlerContext, head: RequestHead, timeout: float) -> None:
        self.complete = False
        self._ctx = ctx
        self._head = head
        self._timeout = timeout
        self._buffer = bytearray()
        self._received = 0
        self._error: Exception | None = None
        self._waiter: asyncio.Future[None] | None = None

    def feed(self, data: bytes) -> None:
        self._head.expects_continue = False
        self._received += len(data)
        if not self._error:
            self._buffer += data
            if len(self._buffer) > _BUFFER_LIMIT:
                self._ctx.pause_reading()
            if self._waiter:
                self._wake()

    def end(self) -> None:
        self.complete = True
        if self._waiter:
            self._wake()

    def fail(self, error: Exception) -> None:
        """Reading raises `error` from now on, and what still arrives is dropped."""
        if not self.complete and not self._error:
            self._error = error
            self._wake()
        self._ctx.resume_reading()

    def drop(self) -> None:
        """Called when the response is over. Whatever arrives from now on is discarded."""
        if not self.complete or len(self._buffer) > _BUFFER_LIMIT:
            self.fail(RuntimeError("The response has been sent, so the body is gone."))
        if self._error:
            self._error.__traceback__ = None  # its frames refer back to this body, which would be a cycle

    async def read(self, limit: int) -> bytes:
        """What has arrived since the last call, waiting for some. Empty at the end."""
        while True:
            if self._head.length > limit or self._received > limit:
                raise too_large(limit)
            if self._error:
                raise self._error
            if self._buffer or self.complete:
                data = bytes(self._buffer)
                self._buffer.clear()
                if len(data) > _BUFFER_LIMIT:
                    self._ctx.resume_reading()
                return data
            await self._wait()

    def invite(self) -> None:
        """Send `100 Continue` if the client is waiting for it."""
        if self._head.expects_continue and not self._ctx.channel.closing:
            self._head.expects_continue = False
            self._ctx.write(Continue())

    async def _wait(self) -> None:
        self.invite()
        self._waiter = self._ctx.loop.create_future()
        timer = self._ctx.loop.call_later(self._timeout, self._time_out)
        try:
            await self._waiter
        finally:
            timer.cancel()

    def _time_out(self) -> None:
        self.fail(HTTPException(408, f"The request body made no progress for {self._timeout:g} seconds."))

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
