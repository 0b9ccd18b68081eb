"""Two destinations for an ASGI application's response, other than the client."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from framework.http.errors import ClientDisconnect, HTTPException
from framework.http.exchange import OVER, PENDING, Exchange, ResponseWriter
from framework.http.responder import Delegate
from framework.http.responses import Response, StreamingResponse

_SINK_TIME = 5.0


class Pipe(ResponseWriter):
    """Turns the application's messages into a `Response` for middleware.

    An ASGI application pushes its body, while a `StreamingResponse` is pulled. The pieces pass through a
    queue, and `wait_writable` holds the application back until each has been taken.
    """

    __slots__ = ("_exchange", "_delegate", "_pieces", "_taken")

    def __init__(self, exchange: Exchange, delegate: Delegate) -> None:
        super().__init__()
        self._exchange = exchange
        self._delegate = delegate
        self._pieces: asyncio.Queue[bytes | Exception | None] = asyncio.Queue()
        self._taken = asyncio.Event()
        exchange.when_over(lambda: self.refuse(ClientDisconnect()))

    def refuse(self, error: HTTPException) -> None:
        if self.stage is PENDING:
            self._delegate.decline(error)  # raised, so that the app's exception handlers see it
        self.abort()

    async def wait_over(self) -> None:
        await self._exchange.wait_over()

    async def wait_writable(self) -> None:
        if self.stage is not OVER:
            await self._taken.wait()

    def _send(self, response: Response) -> None:
        if isinstance(response, StreamingResponse):
            response.content = self._pull()
        self._delegate.answer(response)

    def _send_piece(self, piece: Any) -> None:
        self._taken.clear()
        self._pieces.put_nowait(piece)

    def _send_end(self) -> None:
        self._pieces.put_nowait(None)

    def _cut_short(self) -> None:
        if not self._delegate.decline(error := HTTPException(500)):
            self._pieces.put_nowait(error)
        self._taken.set()

    async def _pull(self) -> AsyncIterator[bytes]:
        while (piece := await self._pieces.get()) is not None:
            if isinstance(piece, Exception):
                raise piece
            yield piece
            self._taken.set()


class Sink(ResponseWriter):
    """Drops the body of an answer to HEAD, so that the application reaches its end and cleans up there.

    A body may be endless, so after a while the application is told that its client has gone.
    """

    __slots__ = ()

    def __init__(self, response: Response) -> None:
        super().__init__()
        self.when_over(asyncio.get_running_loop().call_later(_SINK_TIME, self.abort).cancel)
        self.respond(response)

    def _send(self, response: Response) -> None:
        pass

    def _send_piece(self, piece: Any) -> None:
        pass

    def _send_end(self) -> None:
        pass

    def _cut_short(self) -> None:
        pass
