"""All that the server knows of a gateway's client. It lasts as long as the socket, and no longer."""

import asyncio
import math
import time
from collections.abc import Callable
from datetime import datetime
from functools import partial
from types import MethodType
from typing import Any
from urllib.parse import unquote

from msgspec import Raw

from framework.gateway import wire
from framework.gateway.inbox import Inbox, digest_secret
from framework.gateway.peer import Peer
from framework.gateway.protocol import GatewayProtocol, Operation
from framework.gateway.rates import check_rate
from framework.gateway.recorder import Recorder
from framework.gateway.registry import HandlerRegistry
from framework.gateway.subscriptions import Subscriptions
from framework.http.errors import HTTPException
from framework.http.limits import Limits
from framework.http.request import Request
from framework.inspector.report import PeerInfo, Query
from framework.inspector.trail import clip
from framework.inspector.worker import current_inspector
from framework.redaction import HARMLESS_HEADERS
from framework.rooms.backplanes.rates import RateWindow
from framework.rooms.limits import MAX_SIZE
from framework.rooms.room import Room
from framework.typed import encode_json
from framework.websocket.connection import WebSocketConnection
from framework.websocket.messages import GOING_AWAY

# A Unix time above this would be 30,000 years away, so it was almost certainly given in milliseconds.
_LATEST_EXPIRY = 1e12
# When many clients must log in again, each task that tells them so waits this many seconds between two.
_PAUSE_BETWEEN_LOG_INS = 0.05


class Session(Peer):
    """The server's side of one client's socket, which handlers are given as their `Peer`.

    A client's first request is a *hello*, which carries its credentials. The app's connect handler accepts or
    refuses those, and that is what *logging in* means here.

    `prepare` is given this session and one of the client's requests. It returns the `Operation` that will
    answer that request, such as a run of a call's handler.
    """

    __slots__ = (
        "handlers", "protocol", "subscriptions", "recorder", "log_in_again", "is_logging_in",
        "_expires", "_connected", "_timer", "_inbox", "_rates",
    )  # fmt: skip

    def __init__(
        self,
        request: Request,
        connection: WebSocketConnection,
        handlers: HandlerRegistry,
        prepare: Callable[["Session", wire.ClientRequest], Operation],
    ) -> None:
        self.id = self.user = self.session = None
        self.request, self.handlers = request, handlers
        self.protocol = GatewayProtocol(connection, MethodType(prepare, self), handlers.max_calls)
        self.recorder = Recorder(current_inspector.get(), request.client.host)
        self.subscriptions = Subscriptions(self.protocol, self.recorder, handlers)
        # Once the client has been told to log in again, for any reason, this is the error for its streams.
        self.log_in_again: HTTPException | None = None
        self.is_logging_in = True  # until the connect handler has returned
        self._expires: float | None = None
        self._connected = time.time()
        self._timer: asyncio.TimerHandle | None = None  # for the expiry, and after that for closing
        self._inbox: Inbox | None = None
        self._rates: dict[str, RateWindow] | None = None  # by the name of the call
        self.recorder.inspector.peers.add(self)
        connection.on_close.append(self._closed)

    # Identity

    def identify(
        self, id: Any, *, user: Any = None, expires: float | datetime | None = None, session: Any = None
    ) -> None:
        if not self.is_logging_in:
            raise RuntimeError("A peer is identified in the connect handler, which runs on every connection.")
        if isinstance(expires, int | float) and _LATEST_EXPIRY < expires < math.inf:
            raise ValueError(f"expires is a Unix time in seconds, and {expires} looks like milliseconds.")
        self.id, self.user, self.session = id, user, session
        self.recorder.user = id
        self._expires = expires.timestamp() if isinstance(expires, datetime) else expires
        if self._expires is not None and not self._expires > time.time():  # which NaN is not either
            raise HTTPException(401, "The credentials have expired.")

    async def welcome(self, hello: wire.Hello, data: bytes, handler_began: float) -> None:
        """Answer a hello that the connect handler has accepted, with that handler's result as `data`."""
        self.is_logging_in = False
        self.subscriptions.client = digest_secret(hello.client) or ""
        welcome: dict[str, object] = {
            "max_calls": self.handlers.max_calls,
            "max_size": self._limits.ws_max_size,
        }
        if self.id is not None and not self.protocol.connection.outcome:
            rooms, name = self.handlers.app.rooms.here(), self.handlers.inbox_name(self.id)
            feed = rooms.open_feed(name, rooms.rules.options_for(name))
            self._inbox = Inbox(feed, self.protocol, self.session, self._inbox_gap)
            since = hello.since if hello.user == str(self.id) else None
            welcome |= {"user": str(self.id), "cursor": str(await self._inbox.open(since, handler_began))}
        self.protocol.send(wire.result(hello.id, encode_json(welcome | {"data": Raw(data)})))
        if self._expires is not None and not self.protocol.connection.outcome:
            self._timer = self._loop.call_later(self._expires - time.time(), self._expire)
        if self._inbox:
            await self._inbox.start()
        self.protocol.finish(hello.id)  # only now may the client's other requests run

    def _closed(self, connection: WebSocketConnection) -> None:
        """Let go of all that refers back to this session, so no cycle waits for the garbage collector."""
        self._stop_inbox_and_timer()
        self.subscriptions.close()
        self.recorder.inspector.peers.discard(self)
        if not self.log_in_again:
            self.recorder.closed(connection, self.protocol.goodbye_reason)

    def _stop_inbox_and_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._inbox:
            self._inbox.close()
        self._timer = self._inbox = None

    def _expire(self) -> None:
        self._send_to_log_in(HTTPException(401, "The credentials expired during the stream."))

    def _send_to_log_in(self, why: HTTPException) -> None:
        """The client has to log in again, on a new connection. Its streams end with `why`."""
        if self.log_in_again or self.protocol.connection.outcome:
            return
        self.log_in_again = why
        self.recorder.sent_to_log_in(has_expired=why.status_code == 401)
        self._stop_inbox_and_timer()
        self.subscriptions.suspend()
        for operation in self.protocol.running():
            operation.cancel()
        cut = partial(self.protocol.connection.send_close, GOING_AWAY, "a call was cut short")
        self._timer = self._loop.call_later(self._limits.drain_timeout, cut)
        self.protocol.leave()

    def _inbox_gap(self, may_hide_disconnect: bool) -> None:
        """Deal with a loss of messages that were sent to this user.

        If one of them may have been an order to disconnect, the client must log in again, so that the connect
        handler decides anew. A failover of Redis does this to every client at once, so they are told through
        the `rechecks` queue, a few at a time.
        """
        why = HTTPException(503, "The stream was cut, because the client has to log in again.")

        async def send_and_pause() -> None:
            self._send_to_log_in(why)
            await asyncio.sleep(_PAUSE_BETWEEN_LOG_INS)

        self.recorder.add("gap", "It missed some of what live.send sent to its user.")
        if not may_hide_disconnect:
            pass
        elif self._inbox and self._inbox.is_catching_up:  # no request has run yet, and none may
            self._send_to_log_in(why)
        else:
            self.handlers.app.rooms.here().rechecks.add(self.handlers.path, send_and_pause)

    @property
    def _limits(self) -> Limits:
        return self.request.exchange.config.limits

    @property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return self.protocol.connection.channel.loop

    async def check_rate(self, name: str, rate: tuple[int, float]) -> None:
        """Count a call against its rate, or raise a 429."""
        self._rates = self._rates or {}
        window = self._rates.setdefault(name, RateWindow())
        user = None if self.id is None else self.handlers.inbox_name(self.id)
        await check_rate(name, rate, window, user, self.handlers.app.rooms.here().backplane)

    # Rooms

    @property
    def rooms(self) -> list[Room]:
        return list(self.subscriptions.rooms().values())

    def room(self, name: str) -> Room:
        return self.subscriptions.room(name)

    # For the inspector

    @property
    def request_count(self) -> int:
        return self.protocol.request_count

    def possible_secrets(self) -> list[str]:
        """Return the texts in which the client may have put a credential as it connected.

        The recorder hides their words if a handler quotes them in a refusal.
        """
        harmless = HARMLESS_HEADERS | {"sec-websocket-extensions"}
        sent = [value for name, value in self.request.headers.items() if name not in harmless]
        sent.append(self.request.head.target.partition("?")[2])
        return [*sent, *map(unquote, sent), self.recorder.auth, str(self.session or "")]

    def matches(self, query: Query) -> bool:
        return (
            query.gateway in (None, self.handlers.path)
            and (query.user is None or (self.id is not None and query.user == str(self.id)))
            and (query.room is None or query.room in self.subscriptions.by_room)
        )

    def describe(self) -> PeerInfo:
        channel, subscriptions = self.protocol.connection.channel, self.subscriptions.by_room
        # A subscription is pending while its events wait for the room's handler to run. That handler is not
        # run again for a client that is slow to read, so the report says "slow" for it and lists none.
        pending = [name for name, each in subscriptions.items() if each.paused_at and channel.writable]
        info = PeerInfo(
            id=None if self.id is None else clip(str(self.id), MAX_SIZE),
            gateway=self.handlers.path,
            address=self.recorder.address,
            state="open",
            rooms=[name for name in subscriptions if name not in pending],
            pending=pending,
            connected=self._connected,
            expires=None if self._expires == math.inf else self._expires,
            unread=channel.pending_bytes,
        )
        if self.is_logging_in:
            info.state = "logging in"
        elif self.protocol.is_leaving:
            info.state = "expired" if self.log_in_again else "leaving"
        elif not channel.writable:
            info.state = "slow"
        return info
