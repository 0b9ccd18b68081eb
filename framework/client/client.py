"""The Python client: what users call, and the connections that carry it."""

import asyncio
import logging
import random
import re
import time
from collections.abc import AsyncGenerator, Callable, Mapping
from functools import partial
from typing import Any, Literal, Self

from msgspec import Raw
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus
from websockets.typing import Subprotocol

from framework.client.connection import Connection, CountingSocket, Request
from framework.client.errors import CallError, is_temporary
from framework.client.job import FollowedJob
from framework.client.pending import PendingRequests, arguments, evaluate, random_key
from framework.client.subscription import Event, Events, Subscription
from framework.gateway.wire import SUBPROTOCOL
from framework.redaction import redact_url
from framework.websocket.messages import TOO_BIG

logger = logging.getLogger("framework.client")

STALE_AUTH_GRACE = 10.0  # seconds for which `auth` may go on giving credentials that have just expired
_STABLE_AFTER = 5.0  # seconds that a connection must last before the back-off starts afresh
_MISUSED = "Use a client within one 'async with Client(...) as live:'."


class Client:
    """Use it in `async with`, which raises `CallError` if the first connection fails. Later ones are retried.

    `auth` has the connect handler's arguments, or is a function that gives them afresh for each connection.
    Attempts are up to `min_delay` seconds apart at first, and up to `max_delay` in the end. A connection
    that is silent for `patience` seconds is taken for dead. Other keywords go to `websockets.connect`.
    """

    def __init__(
        self,
        url: str,
        *,
        auth: Mapping[str, Any] | Callable[[], Any] | None = None,
        headers: Mapping[str, str] | None = None,
        min_delay: float = 0.25,
        max_delay: float = 10.0,
        max_held: int = 1000,
        patience: float = 25.0,
        **options: Any,
    ) -> None:
        self.state: Literal["connecting", "open", "reconnecting", "closed"] = "connecting"
        self.error: CallError | None = None  # why it is closed or reconnecting
        self.welcome: Any = None  # what the connect handler returned
        self.messages = Events()  # what the server sends to this user
        defaults = {"open_timeout": patience, "close_timeout": 1, "ping_interval": None, "max_size": None}
        options = defaults | {"additional_headers": headers, "create_connection": CountingSocket} | options
        url = re.sub("^http", "ws", url)
        self._address = redact_url(url)  # for errors and the log
        self._open_socket = partial(connect, url, subprotocols=[Subprotocol(SUBPROTOCOL)], **options)
        self._auth, self._patience = auth, patience
        self._accepted_auth: Raw | None = None  # the credentials that last worked
        self._refused_since: float | None = None  # when the server first refused those
        self._min_delay, self._max_delay, self._delay = min_delay, max_delay, min_delay
        self._pending = PendingRequests(max_held, max_delay, patience)
        self._secret = random_key()  # lets the server recognise this client when it reconnects
        self._inbox: dict[str, str] = {}  # our user's id, and the cursor of the last message to that user
        self._newest: Connection | None = None
        self._connections: set[Connection] = set()  # with older ones, which are only finishing their requests
        self._settled = asyncio.Event()  # set when the first connection has succeeded or failed

    async def __aenter__(self) -> Self:
        if self._pending.tasks or self.state == "closed":
            raise RuntimeError(_MISUSED)
        self._pending.spawn(self._connect(0.0))
        try:
            await self._settled.wait()
            self._check_open()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        self._close(None)
        if self._pending.tasks:
            await asyncio.wait(self._pending.tasks)

    async def call(self, name: str, args: object = None) -> Any:
        """The handler's result. While there is no connection, the call waits for one."""
        self._check_open()
        return await self._pending.call(name, args)

    def stream(self, name: str, args: object = None) -> AsyncGenerator[Any]:
        """A stream's items. Closing the generator cancels the stream on the server."""
        self._check_open()
        return self._pending.stream(name, args)

    async def subscribe(self, name: str, *, since: str | None = None, args: object = None) -> Subscription:
        """Follow a room. This returns once its state has come.

        `since` is "now", "start" for all that the room's history holds, or an event's `cursor`. `args` has
        the room handler's arguments, or is a function that gives them for each attempt.
        """
        self._check_open()
        subscription = self._pending.subscribe(name, since or "now", arguments(args))
        await subscription.wait_begun()
        return subscription

    async def follow(self, name: str, *, args: object = None) -> FollowedJob:
        """The room's latest job, once its first update has come. `args` is for the room's handler."""
        self._check_open()
        job = FollowedJob(self._pending, name, arguments(args))
        await job.wait_begun()
        return job

    def _check_open(self) -> None:
        if error := self._pending.error:
            raise error
        if not self._pending.tasks:
            raise RuntimeError(_MISUSED)

    # Connections

    async def _connect(self, delay: float) -> None:
        """Open one connection after `delay` seconds, and serve it until it ends."""
        await asyncio.sleep(delay)
        try:
            auth = await evaluate(self._auth, self._patience)
            connection = self._newest = Connection(await self._open_socket(), self._patience)
        except Exception as cause:
            if is_temporary(error := self._explain(cause)):
                self._retry(error)
            else:
                self._close(error)
            return
        self._connections.add(connection)
        hello = {"type": "hello", "auth": auth, "client": self._secret, **self._inbox}
        connection.ask(Request(hello, partial(self._welcomed, connection, auth), self._close))
        began = time.monotonic()
        try:
            await connection.run(partial(self._receive, connection, auth))
        except Exception as cause:
            logger.exception("The gateway at %s sent what this client does not understand", self._address)
            self._close(CallError(502, f"The server's message was not understood: {cause!r}"))
        self._connections.discard(connection)
        self._pending.take_back(connection, connection.unanswered, may_have_run=True)
        if connection.socket.close_code == TOO_BIG:
            self._close(CallError(413, "A message is larger than the server allows."))
        elif connection is self._newest:
            if time.monotonic() - began > _STABLE_AFTER:
                self._delay = self._min_delay
            self._retry(connection.error)

    def _explain(self, error: Exception) -> CallError:
        """Why an attempt failed.

        After the first connection, a refused handshake counts as a 503 whatever its status, since it
        probably comes from a proxy in the middle of a deploy.
        """
        if isinstance(error, CallError):
            return error
        status, cause = 503, repr(error)
        if isinstance(error, InvalidStatus) and self.state == "connecting":
            status, cause = error.response.status_code, bytes(error.response.body).decode(errors="replace")
        explained = CallError(status, f"Cannot connect to {self._address}: {cause:.300}")
        explained.__cause__ = error
        return explained

    def _retry(self, error: CallError | None) -> None:
        """Wait for a random share of the delay, so that clients that left together do not return together."""
        if error and self.state == "connecting":
            self._close(error)
        elif self.state != "closed":
            self.state = "connecting" if self.state == "connecting" else "reconnecting"
            self.error, self._newest = error, None
            self._pending.drop_expired()
            is_auth_stale = error and error.status == 401
            longest = min(self._delay, 1.0) if is_auth_stale else self._delay
            self._pending.spawn(self._connect(random.uniform(0, longest)))
            self._delay = min(self._delay * 2, self._max_delay)

    def _welcomed(self, connection: Connection, auth: Raw, welcome: Mapping[str, Any]) -> None:
        connection.max_calls, connection.max_size = welcome["max_calls"], welcome["max_size"]
        self._inbox = {"user": welcome["user"], "since": welcome["cursor"]} if "user" in welcome else {}
        self._accepted_auth, self._refused_since = auth, None
        self.state, self.error, self.welcome = "open", None, welcome["data"]
        self._pending.resume(connection, welcome.get("user"))
        self._settled.set()

    def _receive(self, connection: Connection, auth: Raw, message: Mapping[str, Any]) -> None:
        match message["type"]:
            case _ if self.state == "closed":
                pass
            case "result" | "error" | "item":
                self._pending.answer(connection, message)
            case "goodbye":
                error = connection.error = CallError.of(message)
                is_refused_hello = not connection.max_calls
                if not (is_temporary(error) or (is_refused_hello and self._may_refresh(error, auth))):
                    self._close(error)
            case "moving" | "leaving":
                self._move_on(connection, message)
            case _ if connection is not self._newest:
                pass  # the next connection resumes the rooms, and gets these events
            case "direct":
                self._inbox["since"] = cursor = message["cursor"]
                kind = "gap" if "gap" in message else "message"
                self.messages.put(Event(kind, message.get("data"), cursor))
            case "skipped":  # in place of a message for another of this user's sessions
                self._inbox["since"] = message["cursor"]
            case _ if "room" in message:
                self._pending.deliver(connection, message)

    def _may_refresh(self, error: CallError, auth: Raw) -> bool:
        """If our clock is behind the server's, `auth` gives the expired token for a little longer."""
        if error.status != 401 or not callable(self._auth) or auth != self._accepted_auth:
            return False
        self._refused_since = self._refused_since or time.monotonic()
        return time.monotonic() - self._refused_since < STALE_AUTH_GRACE

    def _move_on(self, connection: Connection, message: Mapping[str, Any]) -> None:
        """The server sends us on to a new connection.

        `leaving` lists the requests that it will still answer, and the others never began. While a slow call
        keeps it from saying that, `moving` lets the rooms go ahead.
        """
        if message["type"] == "moving":
            self._pending.retire(connection)
        else:
            never_began = [id for id in connection.unanswered if id not in message["running"]]
            self._pending.take_back(connection, never_began, may_have_run=False)
        if connection is self._newest:
            self._delay = self._min_delay
            self._retry(None)

    def _close(self, error: CallError | None) -> None:
        if self.state == "closed":
            return
        self.state, self.error = "closed", error
        self._pending.close(self._connections, error)
        self.messages.end(error)
        self._settled.set()
