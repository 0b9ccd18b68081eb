"""A client's side of a room: its events, its state and who is present."""

import asyncio
import base64
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import msgspec

from framework.client.errors import CallError

MAX_UNREAD = 10_000


class Event(NamedTuple):
    """`type` is "message", "join", "leave", "update", "gap" or "state"."""

    type: str
    data: Any = None
    cursor: str | None = None


class Events:
    """An async iterator. A reader that falls far behind gets a gap, since calls must not wait for it."""

    def __init__(self) -> None:
        self._unread: deque[Event] = deque()
        self._changed = asyncio.Event()
        self._ended = False
        self._error: CallError | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._unread:
            if self._ended:
                raise self._error or StopAsyncIteration
            self._changed.clear()
            await self._changed.wait()
        return self._unread.popleft()

    def put(self, event: Event) -> None:
        if len(self._unread) >= MAX_UNREAD:
            self._unread.popleft()
            self._unread[0] = Event("gap")
        self._unread.append(event)
        self._changed.set()

    def end(self, error: CallError | None) -> None:
        self._ended, self._error = True, error
        self._changed.set()


class Subscription(Events):
    """Iterating ends with the room or with `unsubscribe`, and raises `CallError` if the server ends it.

    `state` is what the room's handler returned. `cursor` may be ahead of the reader: store an event's.
    """

    def __init__(self, name: str, since: str, leave: Callable[[], None]) -> None:
        super().__init__()
        self.name = name
        self.cursor = since
        self.state: Any = None
        self.has_begun = False
        self._leave = leave
        self._present: dict[bytes, tuple[Any, Any]] = {}  # by the member's JSON
        self._next_state: Mapping[str, Any] | None = None  # while the events that lead up to it are replayed

    def __repr__(self) -> str:
        return f"<Subscription to {self.name!r} at {self.cursor}>"

    @property
    def members(self) -> list[Any]:
        return [member for member, _ in self._present.values()]

    @property
    def presence(self) -> list[tuple[Any, Any]]:
        return list(self._present.values())

    async def unsubscribe(self) -> None:
        self._leave()

    async def wait_begun(self) -> None:
        while not self.has_begun:
            if self._ended:
                raise self._error or CallError(410, "The subscription has ended.")
            await self._changed.wait()

    def receive(self, message: Mapping[str, Any]) -> None:
        kind, data = message["type"], message["data"]
        if kind == "state":
            self._restate(message)
            return
        self.cursor = message["cursor"] or self.cursor
        if message.get("encoding") == "base64":
            data = base64.b64decode(data)
        if kind in ("message", "gap") or (data is not None and self._change_presence(kind, data)):
            self.put(Event(kind, data, message["cursor"]))
        self._take_state_if_due()

    def _restate(self, message: Mapping[str, Any]) -> None:
        self._present = {msgspec.json.encode(pair[0]): tuple(pair) for pair in message["presence"]}
        if self.cursor == "now":
            self.cursor = message["at"]
        if self.has_begun:
            self._next_state = message
            self._take_state_if_due()
        else:
            self.state, self.has_begun = message["data"], True
            self._changed.set()

    def _take_state_if_due(self) -> None:
        if self._next_state and self._next_state["at"] == self.cursor:
            self.state, self._next_state = self._next_state["data"], None
            self.put(Event("state", self.state, self.cursor))

    def _change_presence(self, kind: str, data: Any) -> bool:
        """Whether this is news. The state may have had it already."""
        member, meta = (data["member"], data["meta"]) if kind == "update" else (data, None)
        key = msgspec.json.encode(member)
        if (key in self._present) == (kind == "join") or (kind == "update" and self._present[key][1] == meta):
            return False
        if kind == "leave":
            del self._present[key]
        else:
            self._present[key] = member, meta
        return True
