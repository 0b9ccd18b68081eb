"""Running an application on each exchange, from the request's head to the end of its response."""

import asyncio
import logging
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from framework.http.admission import Admission, Sheddable
from framework.http.errors import HTTPException
from framework.http.exchange import OVER, Exchange
from framework.http.overload import overloaded
from framework.http.request import Request
from framework.http.responses import Response, error_response
from framework.runner import Runner, Work

logger = logging.getLogger("framework.http")


def report_crash(request: Request, error: BaseException) -> Response:
    """The traceback goes to the log, and nothing of it to the client."""
    logger.error("The handler of %s %s failed", request.method, request.path, exc_info=error)
    return error_response(HTTPException(500))


@dataclass(frozen=True, slots=True)
class Responder:
    runner: Runner
    respond: Callable[[Request], Awaitable[Response]]
    on_crash: Callable[[Request, BaseException], Response] = report_crash
    on_response: Sequence[Callable[[Request, int], None]] = ()  # given the status, once it is all written
    head_delay: float = 0.0  # how long a stream's head may wait for its first piece, so that a crash is a 500
    admission: Admission = field(default_factory=Admission)

    def serve(self, exchange: Exchange) -> Work:
        work = (HandshakeWork if exchange.head.offers_websocket else RequestWork)(self.runner)
        work.responder, work.subject = self, Request(exchange, work)
        full = (service := exchange.service).vacancies <= 0
        if service.counts_all and not full:
            exchange.occupy()
        if self.on_response:
            exchange.when_over(partial(self._announce, work.subject))
        if full:
            work.shed("in_flight")
        elif (admission := self.admission).allowance > 1:
            admission.allowance -= 1
            self.runner.start(work)
        else:
            admission.admit(work)
        return work

    def _announce(self, request: Request) -> None:
        if status := request.exchange.status:
            for observe in self.on_response:
                observe(request, status)


class RequestWork(Sheddable):
    __slots__ = ("responder",)

    kind = "request"

    responder: Responder
    subject: Request

    @property
    def name(self) -> str:
        return f"{self.subject.standard_method or 'HTTP'} {self.subject.route_path or ''}".rstrip()

    def shed(self, reason: str) -> None:
        """Start with a 503 in place of the application, so that it is logged and observed as usual."""

        async def refuse(request: Request) -> Response:
            return error_response(overloaded(reason))

        self.responder = replace(self.responder, respond=refuse)
        self.runner.start(self)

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
        self.crash = self.crash or error
        exchange.respond(self.responder.on_crash(self.subject, error))

    def finish(self) -> None:
        self.subject.exchange.abort()

    def log(self, error: BaseException) -> None:
        self.responder.on_crash(self.subject, error)

    async def _stream(self, response: Any) -> None:
        """If the response is no longer wanted, its generator is cancelled at the point where it waits."""
        exchange, task = self.subject.exchange, self.task
        reading, cancelled = True, False
        dependencies = self.subject.stream_dependencies

        def stop() -> None:
            nonlocal cancelled
            cancelled = bool(reading and task and task.cancel())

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
    unsent, last = int(response.headers.get("content-length", sys.maxsize)), b""
    async with aclosing(pieces):
        async for piece in pieces:
            if (unsent := unsent - len(piece)) > 0:
                yield piece
            elif unsent < 0:
                raise ValueError("The stream is longer than its Content-Length.")
            else:
                last += piece
    await commit()
    yield last


class HandshakeWork(RequestWork):
    """A request for a WebSocket, which lasts as long as the socket if an observer is watching."""

    __slots__ = ()

    kind = "websocket"


class Delegate(Work):
    """Answers a request from a task of its own, since it may outlive the response.

    The request's task waits for the answer, so that middleware sees a response or an error like any other.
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
