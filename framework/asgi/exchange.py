"""One call of an ASGI application, and the HTTP response that it sends.

The application runs in a task of its own, since it may outlive its response. The request's task waits for
the `_decision`, so that middleware sees a response like any other, and then draws the body from a queue.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, cast

from framework.asgi.types import Application, Message
from framework.channel import ChannelEvent, ChannelHandler, ChannelHandlerContext, StreamChannel
from framework.http.errors import ClientDisconnect, HTTPException
from framework.http.mappings import Fields, Headers, encode_field
from framework.http.request import Request
from framework.http.responses import Response, StreamingResponse, to_bytes

_WATCHER = "framework.asgi"
_PATIENCE_AFTER_FIN = 0.5  # a client that has only finished sending still gets a prompt answer


class Disconnected(ConnectionError):
    """What `send` raises when nobody is listening. It is not logged."""


class Exchange(ABC):
    def __init__(self, request: Request) -> None:
        self._request = request
        self._decision: asyncio.Future[Response | None] = request.channel.loop.create_future()
        self._over = asyncio.Event()  # the response has been written, or never will be
        self._head: Response | None = None
        self._complete = False  # whether the application has sent all of its response
        self._pieces: asyncio.Queue[bytes | Exception | None] = asyncio.Queue()
        self._taken = asyncio.Event()
        self._watched = False

    @abstractmethod
    async def answer(self, application: Application, scope: dict[str, Any]) -> Response: ...

    @abstractmethod
    async def receive(self) -> Message: ...

    @abstractmethod
    async def send(self, message: Message) -> None: ...

    def _launch(self, application: Application, scope: dict[str, Any]) -> asyncio.Task[None]:
        self._request.add_cleanup(self._end)
        task, tasks = asyncio.create_task(self._run(application, scope)), self._request.service.tasks
        tasks.add(task)  # so a worker that is leaving waits for its background work
        task.add_done_callback(tasks.discard)
        return task

    async def _run(self, application: Application, scope: dict[str, Any]) -> None:
        try:
            await application(scope, self.receive, self.send)
            self._returned()
        except Exception as error:
            if not _stems_from_disconnect(error):
                self._crashed(error)
        except SystemExit as error:  # which would end the worker, and everyone's connections with it
            self._crashed(RuntimeError(f"The mounted application raised {error!r}."))
        finally:
            if not self._complete:
                self._fail(HTTPException(500))

    def _returned(self) -> None:
        if not self._complete and not self._over.is_set():
            raise RuntimeError("The mounted application returned without finishing its response.")

    def _crashed(self, error: Exception) -> None:
        if self._decision.done():
            self._request.service.on_crash(self._request, error)
        else:
            self._decision.set_exception(error)

    def _fail(self, error: HTTPException) -> None:
        """Answer with `error`, or if it is too late for that, cut the response short."""
        if self._decision.done():
            self._pieces.put_nowait(error)
        else:
            self._decision.set_exception(error)

    def _end(self, error: HTTPException | None = None) -> None:
        self._fail(error or ClientDisconnect())
        self._taken.set()
        self._over.set()
        if self._watched and _WATCHER in (pipeline := self._request.channel.pipeline):
            self._watched = False
            pipeline.remove(_WATCHER)

    async def _wait_until_over(self) -> None:
        channel = self._request.channel
        if not self._over.is_set() and not self._watched:
            if channel.closed:
                self._end()
            elif not self._decision.done():  # from then on, the connection does the watching
                self._watched = True
                channel.pipeline.add_before("handler", _WATCHER, _Watcher(self._end, self._decision.done))
        await self._over.wait()

    # The response

    def _start_response(self, message: Message) -> None:
        if self._head:
            raise RuntimeError("The mounted application started its response twice.")
        head = Response(None, message["status"])
        head.own_headers = Headers(checked_fields(message.get("headers", ())))
        self._head = head
        if "content-length" not in head.headers:  # the body may be long in coming
            self._start_stream(head)

    def _start_stream(self, head: Response) -> None:
        if not self._decision.done():
            response = StreamingResponse(self._stream(), head.status_code)
            response.own_headers = head.headers
            response.endless = head.headers.get("content-type", "").startswith("text/event-stream")
            self._decision.set_result(response)

    async def _continue_response(self, message: Message) -> None:
        if not self._head or self._complete:
            raise RuntimeError("The mounted application sent a body before or after its response.")
        body, more = to_bytes(message.get("body")), message.get("more_body", False)
        self._complete = not more
        if self._over.is_set():
            await asyncio.sleep(0)  # an application that listens for the disconnect hears of it first
            if more:  # the last piece is let through, so that background work still runs
                raise Disconnected("The response is no longer wanted.")
        elif more:
            self._start_stream(self._head)
            self._taken.clear()
            self._pieces.put_nowait(body)
            await self._taken.wait()
        else:
            if self._decision.done():
                self._pieces.put_nowait(body)
                self._pieces.put_nowait(None)
            else:
                self._head.body = body
                self._decision.set_result(self._head)
            await self._over.wait()

    async def _stream(self) -> AsyncIterator[bytes]:
        while (piece := await self._pieces.get()) is not None:
            if isinstance(piece, Exception):
                raise piece
            yield piece
            self._taken.set()


class _Watcher(ChannelHandler):
    """Tells an application that is waiting in `receive`, as in a long poll, that its client has gone."""

    def __init__(self, on_gone: Callable[[], None], answered: Callable[[], bool]) -> None:
        self._on_gone = on_gone
        self._answered = answered
        self._timer: asyncio.TimerHandle | None = None

    def handler_added(self, ctx: ChannelHandlerContext) -> None:
        if cast(StreamChannel, ctx.channel).input_ended:
            self._lose_patience(ctx)

    def handler_removed(self, ctx: ChannelHandlerContext) -> None:
        if self._timer:
            self._timer.cancel()

    def user_event(self, ctx: ChannelHandlerContext, event: object) -> None:
        if event is ChannelEvent.INPUT_SHUTDOWN and not self._timer:
            self._lose_patience(ctx)
        ctx.fire_user_event(event)

    def channel_inactive(self, ctx: ChannelHandlerContext) -> None:
        ctx.fire_channel_inactive()
        self._on_gone()

    def _lose_patience(self, ctx: ChannelHandlerContext) -> None:
        self._timer = ctx.loop.call_later(_PATIENCE_AFTER_FIN, self._give_up, ctx)

    def _give_up(self, ctx: ChannelHandlerContext) -> None:
        if not self._answered():
            ctx.close()


def checked_fields(fields: Iterable[tuple[bytes, bytes]]) -> Fields:
    """Values keep their bytes, whatever the encoding."""
    return [
        (encode_field(name.decode("latin-1"), value.decode("latin-1"))[0], bytes(value).strip())
        for name, value in fields
    ]


def _stems_from_disconnect(error: BaseException | None, seen: tuple[BaseException, ...] = ()) -> bool:
    """Frameworks catch what `send` raised and raise their own error or group, which may form a circle."""
    if error is None or error in seen:
        return False
    origins = error.exceptions if isinstance(error, BaseExceptionGroup) else [error.__context__]
    return isinstance(error, Disconnected) or all(
        _stems_from_disconnect(each, (*seen, error)) for each in origins
    )
