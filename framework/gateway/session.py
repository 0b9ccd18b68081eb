"""All that the server knows of a gateway's client. It lasts as long as the socket, and no longer."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial
from typing import Any

from msgspec import Raw

from framework.gateway import wire
from framework.gateway.inbox import Inbox
from framework.gateway.peer import Peer
from framework.gateway.protocol import GatewayProtocol, Operation
from framework.gateway.rates import RateLimiter
from framework.gateway.registry import HandlerRegistry
from framework.gateway.subscriptions import PeerSubscription, Subscriptions
from framework.http.errors import HTTPException
from framework.http.limits import Limits
from framework.rooms.room import Room
from framework.websocket.connection import WebSocketConnection
from framework.websocket.messages import GOING_AWAY
from framework.websocket.websocket import WebSocket

_MILLISECONDS = 1e12  # as seconds, 30,000 years away
_LOG_IN_TIME = 0.05  # allowed for each client that is sent to log in again, before the next is


class Session(Peer):
    """`prepare` makes the operation for a request, and `run_again` runs a room's handler once more."""

    __slots__ = (
        "socket", "handlers", "protocol", "subscriptions", "expired", "_greeting", "_expires",
        "_timer", "_inbox", "_rates",
    )  # fmt: skip

    def __init__(
        self,
        socket: WebSocket,
        connection: WebSocketConnection,
        handlers: HandlerRegistry,
        prepare: Callable[["Session", wire.ClientRequest], Operation],
        run_again: Callable[["Session", PeerSubscription], Awaitable[None]],
    ) -> None:
        self.id = self.user = self.session = None
        self.socket = socket
        self.handlers = handlers
        self.protocol = GatewayProtocol(
            connection, lambda request: prepare(self, request), handlers.max_calls
        )
        self.subscriptions = Subscriptions(
            self, self.protocol, handlers.room_registry, handlers.max_subscriptions, partial(run_again, self)
        )
        self.expired: HTTPException | None = None
        self._greeting = True  # until the connect handler has returned
        self._expires: float | None = None
        self._timer: asyncio.TimerHandle | None = None  # for the expiry, and after that for closing
        self._inbox: Inbox | None = None
        self._rates: RateLimiter | None = None

    # Identity

    def identify(
        self, id: Any, *, user: Any = None, expires: float | datetime | None = None, session: Any = None
    ) -> None:
        if not self._greeting:
            raise RuntimeError("A peer is identified in the connect handler, which runs on every connection.")
        if isinstance(expires, int | float) and _MILLISECONDS < expires < math.inf:
            raise ValueError(f"expires is a Unix time in seconds, and {expires} looks like milliseconds.")
        self.id, self.user, self.session = id, user, session
        self._expires = expires.timestamp() if isinstance(expires, datetime) else expires
        if self._expires is not None and self._expires <= time.time():
            raise HTTPException(401, "The credentials have expired.")

    async def welcome(self, hello: wire.Hello, data: bytes, handler_began: float) -> None:
        """Answer a hello that the connect handler has accepted, with that handler's result as `data`."""
        self._greeting = False
        self.subscriptions.set_client(hello.client)
        welcome: dict[str, object] = {
            "max_calls": self.handlers.max_calls,
            "max_size": self._limits.ws_max_size,
        }
        if self.id is not None and not self.protocol.connection.outcome:
            rooms, name = self.handlers.room_registry.here(), self.handlers.inbox_name(self.id)
            feed = rooms.open_feed(name, rooms.rules.options_for(name))
            self._inbox = Inbox(feed, self.protocol, self.session, self._doubt)
            since = hello.since if hello.user == str(self.id) else None
            welcome |= {"user": str(self.id), "cursor": str(await self._inbox.open(since, handler_began))}
        self.protocol.send(wire.encode(wire.Result(hello.id, welcome | {"data": Raw(data)})))
        if self._expires is not None and not self.protocol.connection.outcome:
            expired = HTTPException(401, "The credentials expired during the stream.")
            self._timer = self._loop.call_later(self._expires - time.time(), self._expire, expired)
        if self._inbox:
            await self._inbox.start()
        self.protocol.finish(hello.id)  # only now may the client's other requests run

    def close(self) -> None:
        """Subscriptions leave their rooms by themselves when the socket closes."""
        if self._timer:
            self._timer.cancel()
        if self._inbox:
            self._inbox.close()

    def _expire(self, why: HTTPException) -> None:
        """The client has to log in again, on a new connection. Its streams end with `why`."""
        if self.expired or self.protocol.connection.outcome:
            return
        self.expired = why
        self.close()
        self.subscriptions.suspend()
        for operation in self.protocol.running():
            operation.cancel()
        self.protocol.leave()
        cut = partial(self.protocol.connection.send_close, GOING_AWAY, "a call was cut short")
        self._timer = self._loop.call_later(self._limits.drain_timeout, cut)

    def _doubt(self) -> None:
        """A disconnect may have been lost. A restart of Redis does that to all sockets, so it is paced."""
        why = HTTPException(503, "The stream was cut, because the client has to log in again.")

        async def expire_in_turn() -> None:
            self._expire(why)
            await asyncio.sleep(_LOG_IN_TIME)

        if self._inbox and self._inbox.is_catching_up:  # no request has run yet, and none may
            self._expire(why)
        else:
            self.handlers.room_registry.here().rechecks.add(self.handlers.path, expire_in_turn)

    @property
    def _limits(self) -> Limits:
        return self.request.exchange.service.limits

    @property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return self.protocol.connection.channel.loop

    async def check_rate(self, name: str, rate: tuple[int, float]) -> None:
        """Count a call against its rate, or raise a 429."""
        self._rates = self._rates or RateLimiter()
        user = None if self.id is None else self.handlers.inbox_name(self.id)
        await self._rates.check(name, rate, user, self.handlers.room_registry.here().backplane)

    # Rooms

    @property
    def rooms(self) -> list[Room]:
        return self.subscriptions.rooms()

    def room(self, name: str) -> Room:
        return self.subscriptions.room(name)
