"""What members of a room receive, encoded once per worker however many of them there are."""

import base64
from functools import cached_property
from typing import Any, Literal

import msgspec

from framework.http.sse import ServerSentEvent
from framework.rooms.backplane import BINARY, JSON, TEXT, Cursor
from framework.typed import encode_json
from framework.websocket.group import Burst
from framework.websocket.messages import Broadcast

EventType = Literal["message", "join", "leave", "update", "gap", "end"]

_EVENT_OVERHEAD = 200
_NEVER = 2**31 - 1  # ms: the longest that browsers wait before they open an event stream again


def encode_data(data: Any) -> tuple[str, bytes]:
    """A message's kind and its bytes."""
    if isinstance(data, str):
        return TEXT, data.encode()
    if isinstance(data, (bytes, bytearray, memoryview)):
        return BINARY, bytes(data)
    return JSON, encode_json(data)


class _Envelope(msgspec.Struct, omit_defaults=True, gc=False):
    type: str
    room: str
    cursor: str | None
    data: msgspec.Raw | str
    encoding: str = ""


_encode = msgspec.json.Encoder().encode


class RoomEvent:
    """One event of a room. To resume after it, pass its `cursor` as `since`.

    `data` is what was published for a "message", the member for a "join" or a "leave", the member and its
    meta for an "update", and otherwise `None`. A message with `history=False` has no cursor.
    """

    __slots__ = ("type", "room", "position", "exclude", "_kind", "_payload", "_bare", "_envelope")

    def __init__(
        self,
        type: EventType,
        room: str,
        position: Cursor | None,
        kind: str = JSON,
        payload: bytes = b"null",
        exclude: str = "",
    ) -> None:
        self.type = type
        self.room = room
        self.position = position
        self.exclude = exclude  # the tag of a subscriber that is not to get it
        self._kind = kind
        self._payload = payload
        self._bare: Broadcast | None = None
        self._envelope: Broadcast | None = None

    def __repr__(self) -> str:
        return f"<RoomEvent {self.type} in {self.room!r} at {self.cursor}: {self.data!r:.60}>"

    @property
    def size(self) -> int:
        return len(self._payload) + _EVENT_OVERHEAD

    @property
    def cursor(self) -> str | None:
        return str(self.position) if self.position else None

    @property
    def data(self) -> Any:
        return msgspec.json.decode(self._payload) if self._kind == JSON else self.bare.data

    def at(self, cursor: Cursor) -> "RoomEvent":
        return RoomEvent(self.type, self.room, cursor, self._kind, self._payload)

    def server_sent_event(self) -> ServerSentEvent:
        """How `EventSourceResponse` sends it."""
        name, retry = None if self.type == "message" else self.type, _NEVER if self.type == "end" else None
        return ServerSentEvent(self._text, event=name, id=self.cursor, retry=retry)

    @property
    def bare(self) -> Broadcast:
        if not self._bare:
            self._bare = Broadcast(self._payload if self._kind == BINARY else self._payload.decode())
        return self._bare

    @property
    def envelope(self) -> Broadcast:
        if not self._envelope:
            data = msgspec.Raw(self._payload) if self._kind == JSON else self._text
            encoding = "base64" if self._kind == BINARY else ""
            envelope = _Envelope(self.type, self.room, self.cursor, data, encoding)
            self._envelope = Broadcast(_encode(envelope).decode())
        return self._envelope

    @property
    def _text(self) -> str:
        return (base64.b64encode(self._payload) if self._kind == BINARY else self._payload).decode()


def cursor_event(room: str, cursor: Cursor) -> RoomEvent:
    """How a client or the app's own code is given a cursor alone: as a `join` with no data."""
    return RoomEvent("join", room, cursor)


class Announcements:
    """Joins, leaves and updates that are sent together, and framed once for all the sockets that get them."""

    def __init__(self, events: list[RoomEvent]) -> None:
        self.events = events

    def at(self, cursor: Cursor) -> "Announcements":
        """The same announcements, for a subscriber that has moved on to `cursor` since they were made."""
        if cursor == self.events[0].position:
            return self
        return Announcements([event.at(cursor) for event in self.events])

    @cached_property
    def with_updates(self) -> Burst:
        return Burst([event.envelope for event in self.events])

    @cached_property
    def without_updates(self) -> Burst:
        return Burst([event.envelope for event in self.events if event.type != "update"])
