"""The operations that a client's requests start. Each runs a handler in a task of its own."""

import asyncio
import secrets
import time
from abc import abstractmethod
from collections.abc import AsyncGenerator, Awaitable
from contextlib import AsyncExitStack, aclosing
from copy import copy
from typing import Any

from framework import counters
from framework.effects import AlreadyAnswered
from framework.gateway import wire
from framework.gateway.handlers import Handler
from framework.gateway.peer import Call
from framework.gateway.protocol import Operation
from framework.gateway.recorder import text_of
from framework.gateway.registry import CallRoute
from framework.gateway.session import Session
from framework.gateway.subscriptions import Subscription
from framework.http.errors import ClientDisconnect, HTTPException
from framework.http.responder import overloaded
from framework.overload import Reason
from framework.rooms.room import Room
from framework.typed import encode_json
from framework.websocket.messages import GOING_AWAY

_ITEMS_PER_YIELD = 32  # a stream that never waits still lets other sockets be served
_MAX_AUTH_KEPT = 16 * 1024  # characters
_UNSUBSCRIBE_POLL = 0.01  # seconds


def prepare(session: Session, request: wire.ClientRequest) -> Operation:
    """The operation for a request, not yet started. Raises `HTTPException` to refuse the request."""
    if type(request) is wire.CallRequest:
        route = session.handlers.find_call(request.name)
        # Only a request for a stream has `credit`, the number of items that the client is ready to receive.
        if route.handler.is_stream != (request.credit is not None):
            right = "stream" if route.handler.is_stream else "call"
            raise HTTPException(400, f"{request.name!r} is a {right}. Ask for it with {right}().")
        if request.repeat and not route.idempotent:
            raise HTTPException(503, f"The connection broke, and {request.name!r} may or may not have run.")
        return (_StreamWork if route.handler.is_stream else _CallWork)(session, request, route)
    if type(request) is wire.Subscribe:
        try:
            return _SubscribeWork(session, request)
        except HTTPException as error:
            # No handler's pattern matches the room, so "unmatched" stands for the handler in the metrics.
            session.recorder.refused("unmatched", request.room, error, ())
            raise
    if type(request) is wire.Hello:
        return _ConnectWork(session, request)
    assert type(request) is wire.Unsubscribe
    return _Unsubscribe(session, request.room)


async def _run_again(subscription: Subscription) -> None:
    """Run a room's handler again, and wait for it.

    The caller, `framework.rooms.access.Rechecks`, already limits how many of these run at once. So the work
    starts directly, and not through the queue in which new requests wait while the loop is busy.
    """
    session = subscription.holder
    assert isinstance(session, Session)
    work = _RecheckWork(session, subscription)
    await asyncio.wait([work.runner.start(work)])


class _HandlerWork(Operation):
    """One run of a handler, which answers its request with the result or the error."""

    __slots__ = ("_session", "_handler", "_answered")

    kind = "call"
    room_name: str | None = None

    def __init__(self, session: Session, handler: Handler, key: str = "", repeat: bool = False) -> None:
        super().__init__(session.request.work.runner)
        self.subject = Call(session, handler.name, key or secrets.token_hex(16), repeat)
        self._session, self._handler, self._answered = session, handler, False

    def cancel(self) -> None:
        """Let the handler run on, since it may be half way through a change.

        If its socket has closed, the runner counts it against a limit on abandoned work. Otherwise a client
        could pile up running handlers by reconnecting.
        """
        if self._session.protocol.connection.outcome:
            self.runner.abandon(self)

    def client_left(self, waited: float) -> bool:
        return self._session.protocol.connection.outcome is not None

    def refusal(self, reason: Reason) -> Exception:
        return overloaded(reason)

    async def perform(self) -> None:
        """Serve the request. `translate` lets the app's exception handlers turn an error into a refusal."""
        try:
            await self._serve()
        except Exception as error:
            if (translated := await self._session.handlers.translate(self._session.request, error)) is error:
                raise
            raise translated from error
        self._answered = True

    def fail(self, error: BaseException) -> None:
        self._answered = True
        if isinstance(error, HTTPException):
            try:
                encode_json(error.detail)
            except Exception as mistake:  # the detail is no JSON, which is a bug in the app
                error = mistake
            else:
                if not self._session.protocol.connection.outcome:
                    self._record_refusal(error)
                self._refuse(error)
                return
        self.report(error)
        self._refuse(wire.Crash(self._session.recorder.inspector.format_crash(error)))

    def finish(self) -> None:
        if not self._answered:  # it was cancelled, so its outcome is as unknown as after a broken connection
            self._session.protocol.connection.send_close(GOING_AWAY, "a call was cut short")

    def log(self, error: BaseException) -> None:
        error.add_note(f"Raised by the gateway's handler for {self._handler.name!r}")
        session = self._session
        session.request.work.log(error)
        session.recorder.crashed(self._handler.name, self.room_name, error, session.is_logging_in)

    @abstractmethod
    def _record_refusal(self, error: HTTPException) -> None: ...

    @abstractmethod
    async def _serve(self) -> None: ...

    def _refuse(self, error: HTTPException) -> None:
        self._session.protocol.answer(self.id, wire.encode(wire.Error.of(self.id, error)))


class _ConnectWork(_HandlerWork):
    __slots__ = ("_hello",)

    def __init__(self, session: Session, hello: wire.Hello) -> None:
        super().__init__(session, session.handlers.connect)
        self._hello = hello

    async def _serve(self) -> None:
        began = time.monotonic()
        self._session.recorder.auth = text_of(self._hello.auth)[:_MAX_AUTH_KEPT]
        await self._session.welcome(self._hello, await self._handler.run(self, self._hello.auth), began)

    def _record_refusal(self, error: HTTPException) -> None:
        sent = [*self._session.possible_secrets(), text_of(self._hello.auth)]
        self._session.recorder.refused("connect", None, error, sent)

    def _refuse(self, error: HTTPException) -> None:
        self._session.protocol.goodbye(error)


class _CallWork(_HandlerWork):
    __slots__ = ("concurrent", "has_begun", "_arguments", "_rate")

    def __init__(self, session: Session, call: wire.CallRequest, route: CallRoute) -> None:
        super().__init__(session, route.handler, call.key, call.repeat)
        self.concurrent = route.concurrent
        self.has_begun = False  # until it has left the runner's queue and passed its rate
        self._arguments, self._rate = call.args, route.rate

    async def _serve(self) -> None:
        if self._rate:
            await self._session.check_rate(self._handler.name, self._rate)
        self.has_begun = True
        try:
            result = await self._call()
        except AlreadyAnswered as earlier:  # the call is a repeat, and a dependency has its first result
            result = earlier.result
        self._session.protocol.answer(self.id, wire.result(self.id, result))
        if counters.enabled:
            counters.count("calls", self._handler.name, "ok")

    def _call(self) -> Awaitable[bytes]:
        return self._handler.run(self, self._arguments)

    def _record_refusal(self, error: HTTPException) -> None:
        """The app's detail may quote what the call sent, so only the framework's own is kept."""
        detail = "" if self.has_begun else f" {error.detail}"
        reason = f"A call of {self._handler.name!r} was refused: {error.status_code}{detail}"
        self._session.recorder.add("call refused", reason)

    def _refuse(self, error: HTTPException) -> None:
        super()._refuse(error)
        outcome = "failed" if error.status_code >= 500 else "refused" if self.has_begun else "limited"
        counters.count("calls", self._handler.name, outcome)


class _StreamWork(_CallWork):
    """The generator is not asked for an item until the client has room for one."""

    __slots__ = ("_credit", "_allowed", "_unwanted", "_deadline", "resumable")

    def __init__(self, session: Session, call: wire.CallRequest, route: CallRoute) -> None:
        super().__init__(session, call, route)
        self._credit, self._allowed = call.credit or 0, asyncio.Event()
        self._unwanted, self.resumable = False, route.resumable
        self._deadline: asyncio.Timeout | None = None  # while the generator is being read

    def allow(self, count: int) -> None:
        self._credit += count
        self._allowed.set()

    def cancel(self) -> None:
        super().cancel()
        self._unwanted = True
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(0)

    async def _call(self) -> bytes:
        try:
            # The handler's dependencies stay open on this stack while the items are sent. An exception from
            # the sending is thrown into them, so that a transaction rolls back.
            async with AsyncExitStack() as dependencies:
                items = await self._handler.run(self, self._arguments, keep_open=lambda _: dependencies)
                await self._send_items(items)
        except ClientDisconnect:
            if not self._unwanted:
                raise
            if self._session.log_in_again and not self.resumable:
                raise copy(self._session.log_in_again) from None
        return b"null"

    async def _send_items(self, items: AsyncGenerator[Any]) -> None:
        """Cancelling stops the generator where it waits. Its dependencies see a failure, and roll back."""
        async with aclosing(items):
            deadline = asyncio.timeout(None)
            try:
                async with deadline as self._deadline:
                    await self._pump(items)
            except TimeoutError:
                if not deadline.expired():
                    raise
            finally:
                self._deadline = None
        if self._unwanted:
            raise ClientDisconnect("The stream was stopped before its end.")

    async def _pump(self, items: AsyncGenerator[Any]) -> None:
        protocol, write_json, count = self._session.protocol, self._handler.write_json, 0
        if self._unwanted:
            return
        async for item in items:
            if self._unwanted:
                return
            protocol.send(wire.result(self.id, write_json(item), "item"))
            self._credit, count = self._credit - 1, count + 1
            while self._credit <= 0:
                self._allowed.clear()
                await self._allowed.wait()
            await protocol.connection.channel.wait_writable()
            if count % _ITEMS_PER_YIELD == 0:
                await asyncio.sleep(0)


class _SubscribeWork(_HandlerWork):
    __slots__ = ("_request", "_parts", "_subscription", "room_name")

    def __init__(self, session: Session, request: wire.Subscribe) -> None:
        route, self._parts = session.handlers.find_room(request.room)
        super().__init__(session, route.handler)
        self._request, self.room_name = request, request.room
        self._subscription: Subscription | None = None

    async def _serve(self) -> None:
        session = self._session
        self._subscription = subscription = session.subscriptions.add(session, self._request, _run_again)
        state = await subscription.check(self._run_handler)
        session.protocol.answer(self.id, wire.result(self.id))
        subscription.resume(state)

    def _record_refusal(self, error: HTTPException) -> None:
        sent = [*self._session.possible_secrets(), text_of(self._request.args)]
        self._session.recorder.refused(self._handler.name, self.room_name, error, sent)

    def _run_handler(self, room: Room) -> Awaitable[bytes]:
        return self._handler.run(self, self._request.args, room, self._parts)

    def _refuse(self, error: HTTPException) -> None:
        if self._subscription:
            self._session.subscriptions.end(self._subscription, error)
        elif error.status_code >= 500:  # the worker was too busy to begin
            self._session.subscriptions.note_failure(self._request.room)
        super()._refuse(error)


class _RecheckWork(_SubscribeWork):
    """After a refresh or a gap. No request waits for it, so a refusal ends the subscription instead."""

    __slots__ = ()

    _subscription: Subscription

    def __init__(self, session: Session, subscription: Subscription) -> None:
        super().__init__(session, subscription.request)
        self._subscription = subscription

    async def _serve(self) -> None:
        self._subscription.resume(await self._subscription.check(self._run_handler))

    def _refuse(self, error: HTTPException) -> None:
        self._session.subscriptions.end(self._subscription, error)


class _Unsubscribe(Operation):
    """Calls that were sent before an unsubscribe must still find their room.

    So it is an ordered request, and it also waits until the concurrent calls before it have begun.
    """

    def __init__(self, session: Session, room: str) -> None:
        super().__init__(session.request.work.runner)
        self._session, self._room = session, room

    def start(self) -> None:
        """It runs none of the app's code, so it waits in no queue, and observers do not see it."""
        self.task = self.runner.loop.create_task(self.perform())

    async def perform(self) -> None:
        protocol = self._session.protocol
        earlier = [each for each in protocol.running() if isinstance(each, _CallWork) and each.id < self.id]
        await asyncio.sleep(0)  # an eager task factory would answer this in the middle of `start`
        while any(not call.has_begun and call in protocol.running() for call in earlier):
            await asyncio.sleep(_UNSUBSCRIBE_POLL)
        self._session.subscriptions.cancel(self._room)
        protocol.answer(self.id, wire.result(self.id))
