"""What members of a room receive, encoded once per worker however many of them there are."""

import base64
from functools import cached_property
from typing import Any, Literal

import msgspec

from framework.http.json import encode_json
from framework.http.sse import ServerSentEvent
from framework.rooms.backplane import BINARY, JSON, TEXT, Cursor
from framework.websocket.messages import Broadcast

EventType = Literal["message", "join", "leave", "gap"]

_EVENT_OVERHEAD = 200


def encode_data(data: Any) -> tuple[str, bytes]:
    if isinstance(data, str):
        return TEXT, data.encode()
    if isinstance(data, bytes | bytearray | memoryview):
        return BINARY, bytes(data)
    return JSON, encode_json(data)


class RoomEvent:
    """`data` is what was published, the member who joined or left, or `None`. Resume from `cursor`."""

    def __init__(
        self, type: EventType, room: str, position: Cursor, kind: str = JSON, payload: bytes = b"null"
    ) -> None:
        self.type = type
        self.room = room
        self.position = position
        self.size = len(payload) + _EVENT_OVERHEAD
        self._kind = kind
        self._payload = payload

    def __repr__(self) -> str:
        return f"<RoomEvent {self.type} in {self.room!r} at {self.cursor}: {self.data!r:.60}>"

    @property
    def cursor(self) -> str:
        return str(self.position)

    @property
    def data(self) -> Any:
        return msgspec.json.decode(self._payload) if self._kind == JSON else self.bare.data

    def server_sent_event(self) -> ServerSentEvent:
        """How `EventSourceResponse` sends it."""
        return ServerSentEvent(
            self._text, event=None if self.type == "message" else self.type, id=self.cursor
        )

    @cached_property
    def bare(self) -> Broadcast:
        return Broadcast(self._payload if self._kind == BINARY else self._payload.decode())

    @cached_property
    def envelope(self) -> Broadcast:
        fields: dict[str, object] = {"type": self.type, "room": self.room, "cursor": self.cursor}
        fields["data"] = msgspec.Raw(self._payload) if self._kind == JSON else self._text
        if self._kind == BINARY:
            fields["encoding"] = "base64"
        return Broadcast(encode_json(fields).decode())

    @property
    def _text(self) -> str:
        return (base64.b64encode(self._payload) if self._kind == BINARY else self._payload).decode()
