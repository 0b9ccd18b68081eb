"""What is sent to one user. It travels through a room of that user's own, so it is ordered and resumed."""

import asyncio
import hashlib
from collections.abc import Callable

import msgspec
from msgspec import Raw, Struct

from framework.gateway import wire
from framework.gateway.protocol import GatewayProtocol
from framework.http.errors import HTTPException
from framework.rooms.backplane import NOWHERE, Cursor
from framework.rooms.events import RoomEvent
from framework.rooms.feed import Feed
from framework.rooms.subscriber import Departure, Subscriber
from framework.websocket.messages import Broadcast


class DirectMessage(Struct, omit_defaults=True):
    """What that room stores: `data` for the client, or the reason why it is to `disconnect`.

    A disconnect that has a `session`, which is a digest, is only for the sockets of that session.
    """

    version: int
    data: Raw = Raw(b"null")
    disconnect: str | None = None
    session: str | None = None


_decode = msgspec.json.Decoder(DirectMessage).decode


def digest_secret(secret: object) -> str | None:
    """The id of a session or of a client is not stored as it is."""
    return None if secret is None else hashlib.blake2b(str(secret).encode(), digest_size=16).hexdigest()


class Inbox(Subscriber):
    """One socket's subscription to its user's room.

    The app bans a user with the gateway's `disconnect`, which publishes an order to that room. The order may
    come just after the connect handler has checked the user, and the inbox opens only when that handler has
    returned. So the inbox reads the room from the moment at which the handler began, and none of the socket's
    requests runs until it has caught up. A client that resumes reads from its own cursor, if that is earlier.

    `on_gap` is called when messages have been lost. Its argument says whether any of them may be from after
    that moment, in which case an order to disconnect may be among them.
    """

    __slots__ = ("_feed", "_protocol", "_session", "_on_gap", "_admitted_at", "_already_seen", "_caught_up")

    def __init__(
        self, feed: Feed, protocol: GatewayProtocol, session: object, on_gap: Callable[[bool], object]
    ) -> None:
        self._feed = feed
        self._protocol = protocol
        self._session = digest_secret(session)
        self._on_gap = on_gap
        self._admitted_at = NOWHERE  # where the room stood when the connect handler began
        self._already_seen = NOWHERE  # the client's cursor, if it is later than that
        self._caught_up: asyncio.Future[None] | None = None  # while `start` waits

    async def open(self, since: str | None, handler_began: float) -> Cursor:
        """Returns the cursor from which messages will be sent. `since` is that of a client that resumes."""
        feed = self._feed
        feed.attach(self)
        await feed.wait_in_sync(self)
        self._admitted_at = feed.position
        if feed.position.number and self in feed:
            self._admitted_at = await feed.backplane.cursor_at(feed.name, handler_began)
        cursor = Cursor.parse(since) if since else self._admitted_at
        if cursor.epoch == self._admitted_at.epoch and cursor.number > self._admitted_at.number:
            self._already_seen = cursor  # a client must not be able to step over an order with its cursor
            feed.place(self, self._admitted_at)
        else:
            feed.place(self, cursor)
        return cursor

    async def start(self) -> None:
        """Let messages flow, and wait until those that were already there have been dealt with."""
        caught_up = self._caught_up = asyncio.get_running_loop().create_future()
        self._feed.start(self)
        self._stop_waiting_if_done()
        await caught_up

    @property
    def is_catching_up(self) -> bool:
        return self._caught_up is not None

    def close(self) -> None:
        self._feed.remove(self)

    def deliver(self, event: RoomEvent) -> None:
        if not (cursor := event.position):
            return
        if event.type == "gap":
            self._push(wire.Direct(str(cursor), gap=True))
            self._on_gap(cursor.epoch != self._admitted_at.epoch or cursor.number > self._admitted_at.number)
        elif event.type == "message":
            message = _decode(event.bare.data)
            if message.disconnect is not None and message.session in (None, self._session):
                self._protocol.goodbye(HTTPException(403, message.disconnect))
            elif cursor.epoch == self._already_seen.epoch and cursor.number <= self._already_seen.number:
                pass
            elif message.disconnect is None:
                self._push(wire.Direct(str(cursor), message.data))
            else:
                # The order is for another of the user's log-ins, so this client only moves its cursor on.
                self._push(wire.Skipped(str(cursor)))
        self._stop_waiting_if_done()

    def departed(self, why: Departure) -> None:
        self._stop_waiting_if_done()

    async def wait_until_ready(self) -> None:
        await self._protocol.connection.channel.wait_writable()

    def _stop_waiting_if_done(self) -> None:
        if self._caught_up and self._feed.cursor_of(self) == self._feed.newest_for(self):
            if not self._caught_up.done():
                self._caught_up.set_result(None)
            self._caught_up = None

    def _push(self, message: wire.ServerMessage) -> None:
        self._protocol.connection.push(Broadcast(wire.encode(message)))
