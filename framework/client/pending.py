"""All that a client keeps between connections, since the server keeps nothing: its requests and its rooms.

A request is held until there is a connection with fewer than `max_calls` unanswered. If that connection
breaks before the answer, or its server leaves, the request is held again, ahead of those that were never
sent. A new connection first subscribes again to the client's rooms, because later calls may need them.
"""

import asyncio
import inspect
import secrets
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec import UNSET, Raw, UnsetType

from framework.client.connection import Connection, Request
from framework.client.errors import CallError, is_worth_retrying, retry_delay
from framework.client.subscription import Arguments, FollowedRoom, Subscription
from framework.gateway.wire import FOLLOW
from framework.typed import encode_json

REPEAT_FOR = 240.0  # seconds; a repeat must come while the server still remembers its key, which is 5 minutes
_STREAM_WINDOW = 32  # items that a stream may be ahead of its reader
_END = object()

_is_in_args_function = ContextVar("is_in_args_function", default=False)


def random_key() -> str:
    return secrets.token_urlsafe(15)


def frozen(args: object) -> Raw:
    """The JSON of arguments as they are now, whatever becomes of them while they wait to be sent."""
    return Raw(encode_json({} if args is None else args))


def arguments(args: object) -> Arguments:
    return args if callable(args) else frozen(args)


async def evaluate(option: object, timeout: float) -> Raw:
    """The JSON of an option that may be a function or an async function, such as `auth`."""
    async with asyncio.timeout(timeout):
        value = option() if callable(option) else option
        return frozen(await value if inspect.isawaitable(value) else value)


@dataclass(slots=True, eq=False, kw_only=True)
class _Subscribe(Request):
    """The request that subscribes to `room`. Its `since` and `args` are filled in for each attempt."""

    room: FollowedRoom
    is_resume: bool
    args_for: Connection | None = None  # the connection for which its arguments were last fetched


class PendingRequests:
    def __init__(self, max_held: int, max_delay: float, patience: float) -> None:
        self._max_held, self.max_delay, self._patience = max_held, max_delay, patience
        self._connection: Connection | None = None  # the one that takes new requests
        self._finishing: set[Connection] = set()  # older ones that have yet to say which requests never began
        self._user: str | UnsetType | None = UNSET  # whom the server last took us for; None is nobody
        self._held: deque[Request] = deque()  # in the order in which they were made
        # These go first: subscriptions that are being resumed, and calls that their `args` make.
        self._urgent: deque[Request] = deque()
        self._rooms: dict[str, FollowedRoom] = {}
        self._leaving: list[FollowedRoom] = []  # no longer wanted, until the server has confirmed that
        self.tasks: set[asyncio.Task[None]] = set()  # that serve a connection, follow a job or get `args`
        self.error: CallError | None = None  # set when the client has closed

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """A task that is cancelled when the client closes."""
        self.tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self.tasks.discard)
        return task

    # Calls

    async def call(self, name: str, args: object) -> Any:
        answer: asyncio.Future[Any] = asyncio.Future()

        def settle(outcome: object) -> None:
            if not answer.done():
                answer.set_result(outcome)

        self._hold(request := Request(_call_fields(name, args), settle, settle))
        try:
            outcome = await answer
        except asyncio.CancelledError:
            self._abandon(request)
            raise
        if isinstance(outcome, CallError):
            raise outcome
        return outcome

    async def stream(self, name: str, args: object) -> AsyncGenerator[Any]:
        items: asyncio.Queue[Any] = asyncio.Queue()  # bounded by the credit
        put, taken = items.put_nowait, 0
        fields = _call_fields(name, args) | {"credit": _STREAM_WINDOW}
        self._hold(request := Request(fields, lambda _: put(_END), on_error=put, on_item=put))
        try:
            while (item := await items.get()) is not _END:
                if isinstance(item, CallError):
                    raise item
                if (taken := taken + 1) % (_STREAM_WINDOW // 2) == 0:
                    request.tell(type="credit", count=_STREAM_WINDOW // 2)
                yield item
        finally:
            self._abandon(request)

    def _hold(self, request: Request) -> None:
        if self.error:
            raise self.error
        # After a break, every followed job is opened again. That must not fail because calls are waiting, or
        # because another user has logged in: the room's handler decides for that user.
        if len(self._held) >= self._max_held and not _is_follow(request):
            raise CallError(429, f"{self._max_held} calls are waiting to be sent.")
        request.user = self._user
        (self._urgent if _is_in_args_function.get() else self._held).append(request)
        self._send_held()

    def _abandon(self, request: Request) -> None:
        """Withdraw a call that is held, or cancel a stream. A call that has been sent runs on."""
        request.is_abandoned = True
        self._withdraw(lambda each: each is request)
        if request.on_item:
            request.tell(type="cancel")

    def answer(self, connection: Connection, message: Mapping[str, Any]) -> None:
        """Act on a `result`, an `error` or an `item`."""
        request = connection.unanswered[message["id"]]
        if message["type"] == "item":
            request.has_items = True
            if request.on_item:
                request.on_item(message["data"])
        elif request.is_call or connection not in self._finishing:
            # Joining or leaving a room on an old connection does not count. That request is taken back later.
            connection.release(request.id)
            if message["type"] == "result":
                request.on_result(message["data"])
            else:
                request.fail(CallError.of(message))
            self._send_held()

    # Connections

    def resume(self, connection: Connection, user: str | None) -> None:
        """The server has accepted this connection, for this user."""
        if user != self._user:
            for room in self._rooms.values():
                room.reset()
        self._connection, self._user = connection, user
        self._withdraw(_is_resume)
        # Calls that were made before an unsubscribe must run while the client is still in that room.
        rooms = [room for room in (*self._leaving, *self._rooms.values()) if room.is_resumable]
        self._urgent.extendleft(map(self._subscribe_request, reversed(rooms)))
        self._send_held()

    def retire(self, connection: Connection) -> None:
        """Send no more on this connection. To keep the order, later requests wait for its `take_back`."""
        if self._connection is connection:
            self._connection = None
        self._finishing.add(connection)

    def take_back(self, connection: Connection, ids: Iterable[int], may_have_run: bool) -> None:
        """Hold these requests for the next connection."""
        if self._connection is connection:
            self._connection = None
        self._finishing.discard(connection)
        for request in reversed([connection.release(id) for id in list(ids)]):
            if may_have_run and request.is_call:
                request.fields["repeat"] = True
            if _is_follow(request):
                request.on_result(None)  # its follower opens another, from its last cursor
            elif request.has_items:
                request.fail(CallError(503, "The connection broke during the stream."))
            elif not (request.is_abandoned or request.fields["type"] == "hello" or _is_resume(request)):
                self._held.appendleft(request)
        self._send_held()

    def drop_expired(self) -> None:
        """Fail the calls that it is too late to repeat."""
        for request in self._withdraw(_is_too_old_to_repeat):
            request.fail(_too_old_error())

    def close(self, connections: Iterable[Connection], error: CallError | None) -> None:
        self._connection, self.error = None, error or CallError(503, "The client is closed.")
        for connection in connections:
            self.take_back(connection, connection.unanswered, may_have_run=True)
        for room in list(self._rooms.values()):
            self._end_room(room, error)
        for request in self._withdraw(lambda _: True):
            request.fail(self.error)
        for task in self.tasks:
            task.cancel()

    def _withdraw(self, matches: Callable[[Request], bool]) -> list[Request]:
        found = []
        for queue in self._urgent, self._held:
            for request in [each for each in queue if matches(each)]:
                queue.remove(request)
                found.append(request)
        return found

    def _send_held(self) -> None:
        while (connection := self._connection) and len(connection.unanswered) < connection.max_calls:
            if not (request := self._take_next()):
                return
            if error := self._why_not_send(request, connection):
                request.fail(error)
            else:
                if not request.is_repeat:
                    request.user, request.sent_at = self._user, time.time()
                connection.ask(request)

    def _why_not_send(self, request: Request, connection: Connection) -> CallError | None:
        if request.is_call and not _is_follow(request) and request.user not in (UNSET, self._user):
            return CallError(401, "The logged-in user has changed since this call was made.")
        # A job may be followed for hours, so half of `max_calls` is kept free for calls.
        limit = connection.max_calls
        if _is_follow(request) and sum(map(_is_follow, connection.unanswered.values())) >= limit / 2:
            return CallError(429, f"Followed jobs may take half of the gateway's max_calls ({limit}).")
        return _too_old_error() if _is_too_old_to_repeat(request) else None

    def _take_next(self) -> Request | None:
        if request := next(filter(self._prepare, self._urgent), None):
            self._urgent.remove(request)
            return request
        if self._urgent or self._finishing or not self._held or not self._prepare(self._held[0]):
            return None
        return self._held.popleft()

    # Rooms

    def subscribe(self, name: str, since: str, args: Arguments) -> Subscription:
        name.encode()  # text that cannot be sent is the caller's error, and must not reach the connection
        if not (room := self._rooms.get(name)):
            room = self._rooms[name] = FollowedRoom(name, since, args, self._unsubscribe)
            self._held.append(self._subscribe_request(room))
        subscription = room.add(since, args)
        self._send_held()
        return subscription

    def deliver(self, connection: Connection, message: Mapping[str, Any]) -> None:
        """Act on a message about a room. One for an earlier subscription to that room is ignored."""
        if not (room := self._rooms.get(message["room"])) or room.connection is not connection:
            return
        if message["type"] == "unsubscribed":
            self._retry_or_end(room, CallError.of(message))
        elif message["type"] == "end":
            self._end_room(room, None)
        else:
            room.receive(message)

    def _subscribe_request(self, room: FollowedRoom) -> Request:
        def confirmed(_: object) -> None:
            room.connection, room.is_resumable = self._connection, True

        if room.retry_timer:
            room.retry_timer.cancel()
        fields, failed = {"type": "subscribe", "room": room.name}, partial(self._retry_or_end, room)
        return _Subscribe(fields, confirmed, failed, room=room, is_resume=room.is_resumable)

    def _prepare(self, request: Request) -> bool:
        """Whether a request can be sent now. If it needs arguments from a function, this asks for them."""
        if not isinstance(request, _Subscribe):
            return True
        if request.args_for is not self._connection:
            request.args_for, args = self._connection, request.room.args
            request.fields["args"] = None if callable(args) else args
            if callable(args):
                self.spawn(self._fetch_args(request, self._connection))
        request.fields["since"] = request.room.cursor
        return request.fields["args"] is not None

    async def _fetch_args(self, request: _Subscribe, connection: Connection | None) -> None:
        _is_in_args_function.set(True)  # a call that it makes must not wait for this subscription
        try:
            args = await evaluate(request.room.args, self._patience)
        except Exception as cause:
            # A function that has never worked is taken to have a bug.
            status = 503 if request.room.has_begun else 400
            error = CallError(status, f"args failed: {cause!r}")
            error.__cause__ = cause
            if request.args_for is connection and self._withdraw(lambda each: each is request):
                request.fail(cause if isinstance(cause, CallError) else error)
        else:
            if request.args_for is connection:
                request.fields["args"] = args
        self._send_held()

    def _unsubscribe(self, room: FollowedRoom) -> None:
        def done(_: object) -> None:
            self._leaving.remove(room)

        self._end_room(room, None)
        self._leaving.append(room)
        self._held.append(Request({"type": "unsubscribe", "room": room.name}, done, done))
        self._send_held()

    def _retry_or_end(self, room: FollowedRoom, error: CallError) -> None:
        def retry() -> None:
            self._urgent.append(self._subscribe_request(room))
            self._send_held()

        if self._rooms.get(room.name) is not room:
            return
        if not is_worth_retrying(error, has_worked=room.has_begun):
            self._end_room(room, error)
            return
        room.connection, room.is_resumable, room.error = None, True, error
        delay = retry_delay(error, self.max_delay)
        room.retry_timer = asyncio.get_running_loop().call_later(delay, retry)

    def _end_room(self, room: FollowedRoom, error: CallError | None) -> None:
        if room.retry_timer:
            room.retry_timer.cancel()
        del self._rooms[room.name]
        room.end(error)


def _call_fields(name: str, args: object) -> dict[str, Any]:
    name.encode()  # text that cannot be sent is the caller's error, and must not reach the connection
    return {"type": "call", "key": random_key(), "name": name, "args": frozen(args)}


def _is_follow(request: Request) -> bool:
    return request.fields.get("name") == FOLLOW and not request.is_abandoned


def _is_resume(request: Request) -> bool:
    return isinstance(request, _Subscribe) and request.is_resume


def _is_too_old_to_repeat(request: Request) -> bool:
    return request.is_repeat and time.time() - request.sent_at > REPEAT_FOR


def _too_old_error() -> CallError:
    return CallError(503, "The connection broke, and stayed away for too long.")
