"""What a gateway's handlers are given: the client at the other end, and the call that is running."""

import hashlib
from abc import ABC, abstractmethod
from datetime import datetime
from typing import Any

from framework.http.request import Request
from framework.rooms.membership import SocketOwner
from framework.rooms.room import Room


class Peer(SocketOwner, ABC):
    """One socket of a gateway. It stands for that socket in `room.join`, `update` and `publish(exclude=)`."""

    __slots__ = ("id", "user", "session", "request")

    id: Any  # these three are `None` until `identify`
    user: Any
    session: Any
    request: Request  # the handshake, with its headers, cookies, session and `state`

    def __repr__(self) -> str:
        return f"<Peer {self.id!r} from {self.request.client.host or 'a local peer'}>"

    @abstractmethod
    def identify(
        self, id: Any, *, user: Any = None, expires: float | datetime | None = None, session: Any = None
    ) -> None:
        """Say who this is, in the `connect` handler. `send` and `disconnect` find the peer by `str(id)`.

        At `expires`, a Unix time or a datetime, the client has to connect again with fresh `auth`.
        `session` names this log-in, so that `disconnect(id, session=)` can end it alone.
        """

    @property
    @abstractmethod
    def rooms(self) -> list[Room]:
        """Those that the peer is subscribed to."""

    @abstractmethod
    def room(self, name: str) -> Room:
        """A room that the peer is subscribed to. For any other, this raises a 403."""


class Call:
    """One run of a handler. `name` is the call's, the room's pattern, or "connect".

    `repeat` means that the client has sent it before, on a connection that broke.
    """

    __slots__ = ("peer", "name", "repeat", "_key", "_id")

    def __init__(self, peer: Peer, name: str, key: str, repeat: bool = False) -> None:
        self.peer = peer
        self.name = name
        self.repeat = repeat
        self._key, self._id = key, ""

    def __repr__(self) -> str:
        return f"<Call {self.name!r} by {self.peer!r}>"

    @property
    def id(self) -> str:
        """The same for each repeat. It is a digest of the client's secret, so it is safe to show."""
        self._id = self._id or hashlib.blake2b(self._key.encode(), digest_size=16).hexdigest()
        return self._id
