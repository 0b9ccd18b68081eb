"""Running an application on each exchange, from the request's head to the end of its response."""

import asyncio
import logging
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from framework.counters import count
from framework.http.errors import HTTPException
from framework.http.exchange import OVER, Exchange
from framework.http.request import Request
from framework.http.responses import Response, error_response
from framework.overload import Reason
from framework.runner import Runner, Work
from framework.throttle import ThrottledWarning

logger = logging.getLogger("framework.http")

# A client that has only stopped sending may still be reading. It is taken to have left if its request has
# waited in a queue for this many seconds.
_HALF_CLOSED_PATIENCE = 0.5

_warn = ThrottledWarning(logger, "Answering 503, as %s.")
_CAUSES = {
    "in_flight": "too much work is in flight (--max-in-flight), or still running after its clients left",
    "queue": "work arrives faster than it is served (--queue-timeout)",
}


def overloaded(reason: Reason) -> HTTPException:
    """The refusal of a request, a handshake or a gateway's call. Making it counts it in the metrics."""
    count("shed", reason)
    if reason in _CAUSES:
        _warn(_CAUSES[reason])
    return HTTPException(503, "The server is overloaded.", {"retry-after": "1"})


def report_crash(request: Request, error: BaseException) -> Response:
    """The traceback goes to the log, and nothing of it to the client."""
    logger.error("The handler of %s failed", request.head.summary, exc_info=error)
    return error_response(HTTPException(500))


@dataclass(slots=True)
class Responder:
    """Makes a piece of work of each exchange, and submits it to the runner."""

    runner: Runner
    respond: Callable[[Request], Awaitable[Response]]
    on_crash: Callable[[Request, BaseException], Response] = report_crash
    on_response: Sequence[Callable[[Request, int], None]] = ()  # given the status, once it is all written
    head_delay: float = 0.0  # how long a stream's head may wait for its first piece, so that a crash is a 500
    max_in_flight: int | None = None
    _in_flight: int = field(default=0, init=False)  # counted only if there is a limit

    def serve(self, exchange: Exchange) -> Work:
        work = (HandshakeWork if exchange.head.offers_websocket else RequestWork)(self.runner)
        work.responder, work.subject = self, Request(exchange, work)
        if self.on_response:
            exchange.when_over(partial(self._report_response, work.subject))
        if exchange.channel.closed and exchange.channel.parent:  # an HTTP/2 stream that was reset at once
            self.runner.refuse(work, "client_left")
            return work
        scheduler = self.runner.schedulers[work.kind]
        if self.max_in_flight:
            if self._in_flight >= self.max_in_flight and not scheduler.make_room():
                self.runner.refuse(work, "in_flight")
                return work
            self._in_flight += 1
            exchange.when_over(self._end_flight)
        scheduler.submit(work)
        return work

    def _end_flight(self) -> None:
        self._in_flight -= 1

    def _report_response(self, request: Request) -> None:
        if status := request.exchange.status:
            for observe in self.on_response:
                observe(request, status)


class RequestWork(Work):
    __slots__ = ("responder",)

    kind = "request"

    responder: Responder
    subject: Request  # None once the work has ended, though a task that it started may still be running

    @property
    def name(self) -> str:
        if (request := self.subject) is None:
            return self.kind
        return f"{request.standard_method or 'HTTP'} {request.route_path or ''}".rstrip()

    def client_left(self, waited: float) -> bool:
        request = self.subject
        return request is not None and (
            request.channel.closing or (waited > _HALF_CLOSED_PATIENCE and request.exchange.input_ended)
        )

    def refusal(self, reason: Reason) -> Exception:
        return overloaded(reason)

    async def perform(self) -> None:
        request = self.subject
        response: Any = await self.responder.respond(request)
        if response.streamed:
            await self._stream(await response.prepare(request))
        else:
            request.exchange.respond(response)

    def fail(self, error: BaseException) -> None:
        exchange = self.subject.exchange
        if isinstance(error, HTTPException):
            try:
                exchange.refuse(error)
                return
            except (TypeError, ValueError) as mistake:  # its detail is not JSON, or a header is not valid
                error = mistake
        if self.crash is None:
            self.crash = error
        exchange.respond(self.responder.on_crash(self.subject, error))

    def finish(self) -> None:
        self.subject.exchange.abort()

    def log(self, error: BaseException) -> None:
        self.responder.on_crash(self.subject, error)

    async def _stream(self, response: Any) -> None:
        """Send a streamed response. If the client leaves, the generator is cancelled where it waits."""
        exchange, task = self.subject.exchange, self.task
        reading, cancelled = True, False
        dependencies = self.subject.stream_dependencies

        def stop() -> None:
            nonlocal cancelled
            # If this task has itself found that the client is gone, it leaves the loop below without help.
            cancelled = bool(reading and task and task is not asyncio.current_task() and task.cancel())

        async def commit() -> None:
            nonlocal reading
            reading = False  # a client that leaves now must not interrupt the commit
            if dependencies and not cancelled:
                await dependencies.aclose()

        # The response may have become a whole one as it was prepared.
        has_pieces, late_head = response.streamed and exchange.has_body(response), None
        if has_pieces and self.responder.head_delay:
            late_head = self.runner.loop.call_later(self.responder.head_delay, exchange.respond, response)
        else:
            exchange.respond(response)
        if has_pieces and exchange.stage is not OVER:
            exchange.when_over(stop)
            try:
                pieces = response.pieces(exchange.zero_copy and not dependencies)
                if dependencies:
                    pieces = _committing(pieces, response, commit)
                async with aclosing(pieces):
                    try:
                        async for piece in pieces:
                            if late_head:
                                exchange.respond(response)
                            exchange.write(piece)
                            await exchange.wait_writable()
                            if exchange.stage is OVER:
                                break
                    finally:
                        reading = False  # a generator that is cleaning up is left to finish
            except asyncio.CancelledError:
                if not (cancelled and task and task.cancelling() == 1):
                    raise
            finally:
                if cancelled and task:
                    task.uncancel()
                if late_head:
                    late_head.cancel()
        exchange.respond(response)  # if its head was waiting for a piece that never came
        exchange.end()


async def _committing(
    pieces: AsyncGenerator[bytes], response: Response, commit: Callable[[], Awaitable[None]]
) -> AsyncGenerator[bytes]:
    """The pieces of a stream whose dependencies close at its end. If that fails, the response must be cut.

    A body with a Content-Length looks whole once its last byte has come, so that piece waits for the commit.
    """
    length = response.headers.get("content-length")
    unsent, last = int(length or sys.maxsize), b""
    async with aclosing(pieces):
        async for piece in pieces:
            if (unsent := unsent - len(piece)) > 0:
                yield piece
            elif unsent < 0:
                raise ValueError("The stream is longer than its Content-Length.")
            else:
                last += piece
    if length and unsent:
        raise ValueError(f"The stream ended {unsent} bytes short of its Content-Length.")
    await commit()
    yield last


class HandshakeWork(RequestWork):
    """A request for a WebSocket. If there are observers, this work lasts until the socket has closed."""

    __slots__ = ()

    kind = "websocket"


class Delegate(Work):
    """Work that answers a request and may outlive the response: a WebSocket's handler or an ASGI app.

    It has a task of its own. The request's task waits for its answer, so that middleware sees a response or
    an error as it does from any handler.
    """

    __slots__ = ("_answer",)

    def __init__(self, request: Request) -> None:
        super().__init__(request.work.runner, request.work)
        self._answer: asyncio.Future[Response] | None = None

    def start(self) -> Awaitable[Response]:
        self._answer = self.runner.loop.create_future()
        self.runner.start(self)
        return self._answer

    @property
    def undecided(self) -> bool:
        return self._answer is not None and not self._answer.done()

    def answer(self, response: Response) -> None:
        if answer := self._take_answer():
            answer.set_result(response)

    def decline(self, error: BaseException) -> bool:
        """Have the request raise `error`. Returns false if it is too late for that."""
        if answer := self._take_answer():
            answer.set_exception(error)
        return answer is not None

    def _take_answer(self) -> asyncio.Future[Response] | None:
        answer, self._answer = self._answer if self.undecided else None, None
        return answer
