"""All that the server knows of a gateway's client. It lasts as long as the socket, and no longer."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial
from typing import Any

from framework.gateway import wire
from framework.gateway.directory import CallRoute, Directory
from framework.gateway.inbox import Inbox
from framework.gateway.peer import Peer
from framework.gateway.protocol import GatewayProtocol, Operation
from framework.gateway.subscriptions import PeerSubscription, Subscriptions
from framework.http.errors import HTTPException
from framework.rooms.room import Room
from framework.websocket.connection import WebSocketConnection
from framework.websocket.websocket import WebSocket

_MILLISECONDS = 1e12  # as seconds, 30,000 years away


class Session(Peer):
    """`prepare` makes the operation for a request, and `run_again` runs a room's handler once more."""

    __slots__ = (
        "socket", "directory", "protocol", "subscriptions", "expired", "_greeting", "_expires",
        "_expiry", "_inbox", "_recent",
    )  # fmt: skip

    def __init__(
        self,
        socket: WebSocket,
        connection: WebSocketConnection,
        directory: Directory,
        prepare: Callable[["Session", wire.Ask], Operation],
        run_again: Callable[["Session", PeerSubscription], Awaitable[None]],
    ) -> None:
        self.id = self.user = None
        self.socket = socket
        self.directory = directory
        self.protocol = GatewayProtocol(connection, lambda ask: prepare(self, ask), directory.max_calls)
        self.subscriptions = Subscriptions(
            self, self.protocol, directory.registry, directory.max_subscriptions, partial(run_again, self)
        )
        self.expired = False
        self._greeting = True  # until the connect handler has returned
        self._expires: float | None = None
        self._expiry: asyncio.TimerHandle | None = None
        self._inbox: Inbox | None = None
        self._recent: dict[CallRoute, deque[float]] | None = None  # when calls that have a rate were made

    # Identity

    def identify(self, id: Any, *, user: Any = None, expires: float | datetime | None = None) -> None:
        if not self._greeting:
            raise RuntimeError("A peer is identified in the connect handler, which runs on every connection.")
        if isinstance(expires, int | float) and _MILLISECONDS < expires < math.inf:
            raise ValueError(f"expires is a Unix time in seconds, and {expires} looks like milliseconds.")
        self.id, self.user = id, user
        self._expires = expires.timestamp() if isinstance(expires, datetime) else expires
        if self._expires is not None and self._expires <= time.time():
            raise HTTPException(401, "The credentials have expired.")

    async def welcome(self, hello: wire.Hello, began: float) -> dict[str, object]:
        """The answer to a hello that the connect handler, which `began` at that time, has accepted."""
        self._greeting = False
        self.subscriptions.set_client(hello.client)
        limits = self.request.exchange.service.limits
        welcome: dict[str, object] = {"max_calls": self.directory.max_calls, "max_size": limits.ws_max_size}
        if self.id is not None and not self.protocol.connection.outcome:
            rooms, name = self.directory.registry.here(), self.directory.inbox_name(self.id)
            self._inbox = Inbox(rooms.open_feed(name, rooms.rules.options_for(name)), self.protocol)
            cursor = await self._inbox.open(hello.since if hello.user == str(self.id) else None)
            # The handler may have let the user in just before a ban. On a new connection it decides again.
            if await self._inbox.has_disconnect_after(began, rooms.backplane):
                self._expire()
            welcome |= {"user": str(self.id), "cursor": str(cursor)}
        return welcome

    def begin(self) -> None:
        """The client has had its welcome."""
        if self._inbox:
            self._inbox.start()
        if self._expires is not None and not self.protocol.connection.outcome and not self.expired:
            self._expiry = asyncio.get_running_loop().call_later(self._expires - time.time(), self._expire)

    def close(self) -> None:
        """Subscriptions leave their rooms by themselves when the socket closes."""
        if self._expiry:
            self._expiry.cancel()
        if self._inbox:
            self._inbox.close()

    def _expire(self) -> None:
        self.expired = True
        self.close()
        self.subscriptions.suspend()
        for operation in self.protocol.running():
            operation.cancel()
        self.protocol.leave()

    def check_rate(self, route: CallRoute, count: int, seconds: float) -> None:
        self._recent = self._recent or {}
        times, now = self._recent.setdefault(route, deque(maxlen=count)), asyncio.get_running_loop().time()
        if len(times) == count and (wait := times[0] + seconds - now) > 0:
            detail = f"{route.handler.name!r} may be called {count} times in {seconds:g} seconds."
            raise HTTPException(429, detail, {"retry-after": str(math.ceil(wait))})
        times.append(now)

    # Rooms

    @property
    def rooms(self) -> list[Room]:
        return self.subscriptions.rooms()

    def room(self, name: str) -> Room:
        return self.subscriptions.room(name)
