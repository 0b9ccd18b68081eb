"""The `handler` stage of an HTTP connection: one task per request, from its head to its response."""

import asyncio
from contextlib import aclosing
from contextvars import Context
from typing import Any, cast

from framework.channel import ChannelEvent, ChannelHandler, ChannelHandlerContext, IdleHandler
from framework.http.errors import ClientDisconnect, HTTPException
from framework.http.http1.body import RequestBody
from framework.http.http1.encoder import BODILESS
from framework.http.messages import END_OF_BODY, BodyChunk, GoAway, RequestHead
from framework.http.request import Request
from framework.http.responses import Response, StreamingResponse, SwitchingProtocols, error_response
from framework.http.service import HttpService

# How long a connection must be quiet before a worker that is leaving closes it. A request may be on its
# way, and would be lost; one that arrives in time is answered with `Connection: close`.
_QUIET_BEFORE_RESTART = 1.0
_QUIET_BEFORE_SHUTDOWN = 0.1
# A FIN looks the same from a client that has left and one that has only finished sending. Writing tells
# them apart, so a stream that has nothing to write for this long after a FIN is taken to be unwanted.
_QUIET_AFTER_FIN = 0.5


class HttpConnection(ChannelHandler):
    __slots__ = ("_service", "_ctx", "_channel", "_task", "_body", "_stream", "_used", "_at_eof", "_go_away")

    def __init__(self, service: HttpService) -> None:
        self._service = service
        self._task: asyncio.Task[None] | None = None  # until its response has been written
        self._body: RequestBody | None = None  # until it has all arrived
        self._stream: StreamingResponse | None = None  # while it is being sent
        self._used = self._at_eof = False
        self._go_away: GoAway | None = None

    def handler_added(self, ctx: ChannelHandlerContext) -> None:
        self._ctx = ctx
        self._channel = ctx.channel

    def channel_read(self, ctx: ChannelHandlerContext, message: Any) -> None:
        if type(message) is RequestHead:
            service, self._used = self._service, True
            if message.length:
                self._body = RequestBody(ctx, message, service.limits.body_timeout)
            request = Request(message, self._body, self._channel, service)
            self._task = asyncio.Task(self._serve(request), loop=ctx.loop, name="request", context=Context())
            service.tasks.add(self._task)
        elif self._body and type(message) is BodyChunk:
            self._body.feed(cast(bytes, message.data))
        elif self._body and message is END_OF_BODY:
            self._body.end()
            self._body = None
        else:
            ctx.fire_channel_read(message)

    def exception_caught(self, ctx: ChannelHandlerContext, error: Exception) -> None:
        if not isinstance(error, HTTPException):
            ctx.fire_exception_caught(error)
        elif self._task and self._body:
            self._body.fail(error)
        elif self._task or self._body:
            ctx.close()  # the request has its response, and must not get a second
        else:
            response = error_response(error)
            response.headers["connection"] = "close"
            ctx.write(response)

    def user_event(self, ctx: ChannelHandlerContext, event: object) -> None:
        if event is ChannelEvent.IDLE:
            if not self._task:
                self._channel.linger = False
                ctx.close()
            elif self._stream and self._at_eof and not self._channel.pending_bytes:
                ctx.close()
        elif event is ChannelEvent.INPUT_SHUTDOWN:
            self._at_eof = True
            if self._body:
                self._body.fail(ClientDisconnect())
            if not self._task:
                ctx.close()
            elif self._stream:
                self._set_idle_timeout(_QUIET_AFTER_FIN)
        elif isinstance(event, GoAway):
            self._go_away = event
            if not event.restart:
                self._set_idle_timeout(_QUIET_BEFORE_SHUTDOWN)
            elif self._used:  # clients retry only on a reused connection, so a new one keeps its full time
                self._set_idle_timeout(_QUIET_BEFORE_RESTART)
            if self._task and self._stream and self._stream.endless:
                self._task.cancel()
        else:
            ctx.fire_user_event(event)

    def channel_inactive(self, ctx: ChannelHandlerContext) -> None:
        # A handler may be half way through a transaction, so only a response's generator is cancelled.
        if self._body:
            self._body.fail(ClientDisconnect())
        if self._task and self._stream:
            self._task.cancel()
        ctx.fire_channel_inactive()

    async def _serve(self, request: Request) -> None:
        service, head = self._service, request.head
        task: Any = self._task
        try:
            try:
                response: Any = await service.respond(request)
                if response.streamed:
                    response = await response.prepare(request)
                self._start(head, response)
            except BaseException as error:
                if is_cancellation(error, task):
                    self._channel.abort()
                    raise
                response = self._explain(request, error)
                self._start(head, response)
            if response.streamed:
                await self._send_stream(request, response)
            elif response.status_code == 101 and not self._channel.closing:
                self._switch(cast(SwitchingProtocols, response))
            if service.on_response:
                for observe in service.on_response:
                    observe(request, response.status_code)
        finally:
            self._task = None
            service.tasks.discard(task)
            if request._body is not None:
                request._body.fail(RuntimeError("The response has been sent, so the body is gone."))
            if request._cleanups:
                cleanups, request._cleanups = request._cleanups, ()
                for cleanup in cleanups:
                    cleanup()

    def _explain(self, request: Request, error: BaseException) -> Response:
        if isinstance(error, HTTPException):
            try:
                return error_response(error)
            except (TypeError, ValueError) as mistake:
                error = mistake
        return self._service.on_crash(request, error)

    def _start(self, head: RequestHead, response: Response) -> None:
        """Decide whether the connection outlives this response, and write it, or its head."""
        body = self._body
        if not head.keep_alive:
            self._channel.linger = body is not None or not self._channel.reading  # more may be coming
        elif self._at_eof or self._service.draining:
            head.keep_alive = False
        if body is not None:
            if response.streamed:  # which may yet read the body
                body.invite()
            elif not body.skippable:
                head.keep_alive = False
        if not self._channel.closing:
            self._ctx.write(response)

    async def _send_stream(self, request: Request, response: StreamingResponse) -> None:
        ctx, channel, task = self._ctx, self._channel, cast(asyncio.Task[None], self._task)
        wanted = request.method != "HEAD" and response.status_code not in BODILESS
        self._stream = response
        try:
            if wanted and not channel.closing and not (self._go_away and response.endless):
                async with aclosing(response.pieces(channel.pipeline.writes_unaltered("codec"))) as pieces:
                    async for piece in pieces:
                        ctx.write(BodyChunk(piece))
                        await channel.wait_writable()
                        if channel.closing:
                            break
            self._end_stream(request.head)
        except BaseException as error:
            if not is_cancellation(error, task):
                self._explain(request, error)
            elif response.endless:
                self._end_stream(request.head)
            ctx.close()  # without the end of the body, the client can tell that it is incomplete
        finally:
            self._stream = None

    def _end_stream(self, head: RequestHead) -> None:
        if self._at_eof or self._service.draining or (self._body and not self._body.skippable):
            head.keep_alive = False
        if not self._channel.closing:
            self._ctx.write(END_OF_BODY)

    def _switch(self, response: SwitchingProtocols) -> None:
        pipeline = self._ctx.pipeline
        response.switch(pipeline)
        if self._go_away:
            pipeline.head.fire_user_event(self._go_away)

    def _set_idle_timeout(self, seconds: float) -> None:
        if "idle" in self._ctx.pipeline:
            self._ctx.pipeline.replace("idle", IdleHandler(seconds))


def is_cancellation(error: BaseException, task: asyncio.Task[Any]) -> bool:
    """Whether the task was told to stop, as opposed to having awaited something that was cancelled."""
    return isinstance(error, GeneratorExit) or (
        isinstance(error, asyncio.CancelledError) and task.cancelling() > 0
    )
