"""What is sent to one user. It travels through a room of that user's own, so it is ordered and resumed."""

import msgspec
from msgspec import Raw, Struct

from framework.gateway import wire
from framework.gateway.protocol import GatewayProtocol
from framework.http.errors import HTTPException
from framework.rooms.backplane import Backplane, Cursor
from framework.rooms.events import RoomEvent
from framework.rooms.feed import Feed
from framework.rooms.subscriber import Subscriber
from framework.websocket.messages import Broadcast


class Letter(Struct, omit_defaults=True):
    """What that room holds: `data` for the client, or the reason why it is to be disconnected."""

    version: int
    data: Raw = Raw(b"null")
    disconnect: str | None = None
    time: float = 0.0  # of a disconnect


_RECENT = 8  # letters among which one may have come while the connect handler ran
_decode = msgspec.json.Decoder(Letter).decode


class Inbox(Subscriber):
    """One socket's listener in that room."""

    __slots__ = ("_feed", "_protocol")

    def __init__(self, feed: Feed, protocol: GatewayProtocol) -> None:
        self._feed = feed
        self._protocol = protocol

    async def open(self, since: str | None) -> Cursor:
        return await self._feed.add(self, since)

    async def has_disconnect_after(self, moment: float, backplane: Backplane) -> bool:
        epoch, number = self._feed.position.epoch, self._feed.position.number
        if not number:
            return False
        page = await backplane.history(self._feed.name, Cursor(epoch, max(number - _RECENT, 0)), _RECENT)
        return any(_decode(data).time >= moment for _, data in page.messages)

    def start(self) -> None:
        self._feed.start(self)

    def close(self) -> None:
        self._feed.remove(self)

    def deliver(self, event: RoomEvent) -> None:
        if event.type == "gap":
            self._push(wire.Direct(str(event.position), gap=True))
        elif event.type == "message":
            letter = _decode(event.bare.data)
            if letter.disconnect is None:
                self._push(wire.Direct(str(event.position), letter.data))
            else:
                self._protocol.goodbye(HTTPException(403, letter.disconnect))

    async def wait_until_ready(self) -> None:
        await self._protocol.connection.channel.wait_writable()

    def _push(self, message: wire.Direct) -> None:
        self._protocol.connection.push(Broadcast(wire.encode(message)))
