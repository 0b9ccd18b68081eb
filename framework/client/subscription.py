"""The client's side of a room: its events, its state and who is present."""

import asyncio
import base64
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import msgspec
from msgspec import Raw

from framework.client.connection import Connection
from framework.client.errors import CallError

MAX_UNREAD = 10_000

Arguments = Raw | Callable[[], Any]  # for a room's handler: their JSON, or a function that gives them


class Event(NamedTuple):
    """`type` is "message", "join", "leave", "update", "gap", "state" or "reset"."""

    type: str
    data: Any = None
    cursor: str | None = None


class Events:
    """An async iterator of events.

    The socket is read whether or not anyone iterates, since answers to calls arrive on it too. So a reader
    that is `MAX_UNREAD` events behind loses the oldest, and gets a gap in their place.
    """

    def __init__(self) -> None:
        self._unread: deque[Event] = deque()
        self._changed = asyncio.Event()
        self.has_ended = False
        self._error: CallError | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        while not self._unread:
            if self.has_ended:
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
        self.has_ended, self._error = True, error
        self._changed.set()


class Subscription(Events):
    """Iterating ends with the room or with `unsubscribe`, and raises `CallError` if the server ends it."""

    def __init__(self, room: "FollowedRoom") -> None:
        super().__init__()
        self.name = room.name
        # A followed job sets this to learn of a refusal. It does not iterate, so no events are kept for it.
        self.on_error: Callable[[CallError], None] | None = None
        self._room = room

    def __repr__(self) -> str:
        return f"<Subscription to {self.name!r} at {self.cursor}>"

    @property
    def state(self) -> Any:
        """What the room's handler last returned."""
        return self._room.state

    @property
    def cursor(self) -> str:
        """Where the client stands in the room. The reader may be behind that, so store an event's."""
        return self._room.cursor

    @property
    def error(self) -> CallError | None:
        """Why it has ended, or why it is being tried again."""
        return self._error if self.has_ended else self._room.error

    @property
    def members(self) -> list[Any]:
        return [member for member, _ in self.presence]

    @property
    def presence(self) -> list[tuple[Any, Any]]:
        """Pairs of member and meta."""
        return list(self._room.present.values())

    async def unsubscribe(self) -> None:
        self.release()

    def release(self) -> None:
        """`unsubscribe`, for code that cannot await."""
        self._room.remove(self)

    async def wait_begun(self) -> None:
        """Wait for the room's first state."""
        try:
            await self._room.settled.wait()
        except asyncio.CancelledError:
            self._room.remove(self)
            raise
        if not self._room.has_state:
            raise self.error or CallError(410, "The subscription has ended.")


class FollowedRoom:
    """A room that the client follows. The server sees one subscription, however many the program has made."""

    def __init__(
        self, name: str, since: str, args: Arguments, on_unused: Callable[["FollowedRoom"], None]
    ) -> None:
        self.name = name
        self.cursor = since
        self.args = args  # those of the oldest subscription
        self.state: Any = None
        self.present: dict[bytes, tuple[Any, Any]] = {}  # member and meta, by the member's JSON
        self.error: CallError | None = None
        self.has_begun = False  # whether its first state has come
        self.has_state = False  # whether one has come for the present user
        self.connection: Connection | None = None  # on which the server has confirmed it
        self.is_resumable = False  # after the server's first answer, each new connection subscribes again
        self.retry_timer: asyncio.TimerHandle | None = None
        self._subscriptions: dict[Subscription, Arguments] = {}
        self.settled = asyncio.Event()  # set while it has a state, and once it has ended
        self._next_state: Mapping[str, Any] | None = None  # it waits for the events that are older than it
        self._on_unused = on_unused

    def add(self, since: str, args: Arguments) -> Subscription:
        decode = msgspec.json.decode
        if not callable(args) and not callable(self.args) and decode(args) != decode(self.args):
            raise ValueError(
                f"Already subscribed to {self.name!r} with other args. Subscriptions to a room share them."
            )
        subscription = Subscription(self)
        self._subscriptions[subscription] = args
        if since not in ("now", self.cursor):
            subscription.put(Event("gap", None, self.cursor))
        return subscription

    def remove(self, subscription: Subscription) -> None:
        if self._subscriptions.pop(subscription, None) is not None:
            subscription.end(None)
            self.args = next(iter(self._subscriptions.values()), self.args)
            if not self._subscriptions:
                self._on_unused(self)

    def end(self, error: CallError | None) -> None:
        self.error = error
        self.settled.set()
        while self._subscriptions:
            subscription, _ = self._subscriptions.popitem()
            subscription.end(error)
            if error and subscription.on_error:
                subscription.on_error(error)

    def reset(self) -> None:
        """Another user has logged in, who must not see what the room's handler gave the last one."""
        self.state, self.has_state, self._next_state, self.present = None, False, None, {}
        if self.has_begun:
            self._put(Event("reset", None, self.cursor))
        self.settled.clear()

    def receive(self, message: Mapping[str, Any]) -> None:
        kind, data = message["type"], message["data"]
        if kind == "state":
            self._receive_state(message)
            return
        self.cursor = message["cursor"] or self.cursor
        if message.get("encoding") == "base64":
            data = base64.b64decode(data)
        # A join without a member only brings a cursor.
        if kind in ("message", "gap") or (data is not None and self._change_presence(kind, data)):
            self._put(Event(kind, data, message["cursor"]))
        self._take_state_if_due()

    def _put(self, event: Event) -> None:
        for subscription in self._subscriptions:
            if not subscription.on_error:
                subscription.put(event)

    def _receive_state(self, message: Mapping[str, Any]) -> None:
        self.error = None
        self.present = {msgspec.json.encode(pair[0]): tuple(pair) for pair in message["presence"]}
        if self.cursor == "now":
            self.cursor = message["at"]
        if self.has_begun:
            self._next_state = message
            self._take_state_if_due()
        else:
            self._take_state(message)

    def _take_state_if_due(self) -> None:
        if self._next_state and self._next_state["at"] == self.cursor:
            self._take_state(self._next_state)
            self._put(Event("state", self.state, self.cursor))

    def _take_state(self, message: Mapping[str, Any]) -> None:
        self.state, self._next_state = message["data"], None
        self.has_begun = self.has_state = True
        self.settled.set()

    def _change_presence(self, kind: str, data: Any) -> bool:
        """Returns whether anything changed. The last state may have included this change already."""
        member, meta = (data["member"], data["meta"]) if kind == "update" else (data, None)
        key = msgspec.json.encode(member)
        if (key in self.present) == (kind == "join") or (kind == "update" and self.present[key][1] == meta):
            return False
        if kind == "leave":
            del self.present[key]
        else:
            self.present[key] = member, meta
        return True
