"""What rooms need from a backplane, which is whatever joins the workers: the boss's hub, or Redis.

The backplane alone orders a room's messages. It numbers them from 1 within an epoch. The epoch changes
whenever the backplane may have forgotten that count, so a reader can always tell if it has missed something.
"""

import re
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, Self

from msgspec import Struct

from framework.http.errors import HTTPException
from framework.rooms.options import RoomOptions, RoomRules

TEXT, BINARY, JSON = "t", "b", "j"  # the kinds of message

HISTORY_SIZE = 64 * 1024**2  # the default of --room-history-size
PAGE_COUNT, PAGE_SIZE = 256, 256 * 1024  # a page of history ends at whichever comes first
KEY_LIFE = 300.0  # seconds for which a publish's key is remembered
# Seconds for which a failed publish, or a gateway's idempotent call that makes one, may be tried again. Each
# retry thus comes while the publish's key is still remembered.
RETRY_TIME = KEY_LIFE - 60

_CURSOR = re.compile(r"1\.([0-9a-f]{1,32})\.([0-9]{1,15})")  # 1 is the version of the format


class BackplaneUnavailable(HTTPException):
    """Redis, or the boss, cannot be reached. Uncaught, it is a 503, or closes a WebSocket with 1013."""

    def __init__(self, detail: str = "Rooms are unavailable for now.") -> None:
        super().__init__(503, detail, {"retry-after": "1"})


class OutcomeUnknown(HTTPException):
    """A publish was repeated, but its key may have been forgotten. The repeat has published nothing."""

    def __init__(self) -> None:
        super().__init__(
            503,
            "The first attempt may or may not have published this message, since its key may have been "
            "forgotten. A larger --room-history-size keeps more keys.",
        )


class RoomEnded(HTTPException):
    """A publish came after `room.end()`. Uncaught, it is a 410, or closes a WebSocket with 1008."""

    def __init__(self) -> None:
        super().__init__(410, "The room has ended, and takes no more messages.")


class Cursor(Struct, frozen=True, order=True, array_like=True, gc=False):
    """The place in a room just after message `number`."""

    epoch: str
    number: int

    def __str__(self) -> str:
        return f"1.{self.epoch}.{self.number}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Text that is not a cursor gives one with no epoch. A reader who resumes from that gets a gap."""
        match = _CURSOR.fullmatch(text)
        return cls(match[1], int(match[2])) if match else cls("", 0)


NOWHERE = Cursor("", 0)


class Tagged(Struct, tag=True, array_like=True, gc=False):
    """A message that is encoded as an array whose first item is the name of its class."""


# A push is what a backplane sends to the workers that have subscribed to a room.
# A member is JSON text. So is its meta, which is empty if the member has none.


# A message's kind, its data, and a *tag*: the random name of the socket given as `exclude=`, or else empty.
Message = tuple[str, bytes, str]


class Messages(Tagged):
    """The messages that follow `start` in the room's order. A busy room's come several at a time."""

    room: str
    start: Cursor
    messages: list[Message]


class Ephemeral(Tagged):
    """A message that was published with `history=False`. It has no cursor, and may be dropped.

    Even its own worker gets it through the backplane, so it never overtakes a removal or a refresh.
    """

    room: str
    kind: str
    data: bytes
    exclude: str


class Presence(Tagged):
    """A member has come or gone, or has new meta."""

    room: str
    member: str
    present: bool
    meta: str = ""


class Removal(Tagged):
    """A member was removed. Every worker gets this, since a handler may be just about to join the room."""

    room: str
    member: str


class Refresh(Tagged):
    """`room.refresh()` has now been called `count` times in this epoch."""

    room: str
    count: int


class Ended(Tagged):
    room: str


class Snapshot(Tagged):
    """A room's present state. It opens a subscription, and comes again whenever pushes may have been lost."""

    room: str
    token: int  # as given to `subscribe`
    cursor: Cursor
    members: list[tuple[str, str]]  # each with its meta
    ended: bool = False
    refreshes: int = 0  # the `count` of the latest `Refresh`


class SubscribeFailed(Tagged):
    """The subscription cannot be opened for now. The backplane tries again for as long as it is wanted."""

    room: str


class Interrupted(Tagged):
    """The backplane is out of reach. Once it is back, each missed `Removal` comes, and then the snapshots."""


class RemovalsLost(Tagged):
    """The backplane cannot name the removals that were missed: they are too many, or it has lost its data."""


RoomPush = Messages | Ephemeral | Presence | Removal | Refresh | Ended | Snapshot | SubscribeFailed
Push = RoomPush | Interrupted | RemovalsLost


class Page(Tagged):
    """Messages that follow `start`. If that is not the cursor asked for, history does not reach so far."""

    start: Cursor
    messages: list[Message]


class Backplane(Protocol):
    """One per loop. Coroutines raise `BackplaneUnavailable`; the other methods take effect when they can.

    `once` is a digest that names an operation for the outbox, whose rows several workers may relay. If it is
    among the last `MAX_ONCE` that the backplane has seen, however long ago, the operation does nothing.
    """

    @property
    def available(self) -> bool: ...

    def connect(self, rules: RoomRules, receive: Callable[[Push], None]) -> AbstractAsyncContextManager[None]:
        """Within this block, `receive` is called for each push, in the backplane's order."""

    def subscribe(self, room: str, options: RoomOptions, token: int) -> None:
        """Ask for a room's pushes, starting with a `Snapshot` that has this `token`."""

    def unsubscribe(self, room: str, resumable: bool = True) -> None:
        """If a client may come back with a cursor, an empty room keeps its epoch for a little while."""

    def enter(self, room: str, member: str, meta: str, grace: float) -> None:
        """A member is present while any worker has entered it, with the meta that was entered last.

        It stays for `grace` seconds if this worker dies.
        """

    def exit(self, room: str, member: str, grace: float) -> None:
        """Undo `enter`. If no other worker has the member, it leaves after `grace` seconds."""

    def send_ephemeral(self, message: Ephemeral) -> None:
        """Push it to each of the room's workers, unless the way there is congested."""

    async def publish(
        self, room: str, options: RoomOptions, message: Message, key: bytes, once: bytes, age: float | None
    ) -> Cursor:
        """Give a message its place, or raise `RoomEnded`. `key` is a digest, or empty.

        For a repeat, `age` is the most seconds that can have passed since the first attempt. If the key is
        absent, and a key of that age may have been forgotten, this raises `OutcomeUnknown`.
        """

    async def history(self, room: str, after: Cursor, count: int) -> Page: ...

    async def cursor_at(self, room: str, moment: float) -> Cursor:
        """The cursor from which to read all that was published since `moment`, a `time.monotonic()`.

        It is for a user's inbox, which keeps history and whose `ttl` never changes. If some of those messages
        may have been dropped, the cursor has no epoch, and so leads to a gap.
        """

    async def members(self, room: str) -> list[tuple[str, str]]: ...

    async def sync(self) -> None:
        """Wait until the pushes have been received for all that the backplane has done so far."""

    async def remove(self, room: str, member: str, once: bytes = b"") -> None:
        """End a member's presence, delete what `remember` has under its name, and push a `Removal`."""

    async def refresh(self, room: str, once: bytes = b"") -> None: ...

    async def end(self, room: str, options: RoomOptions, once: bytes = b"") -> None: ...

    async def remember(self, room: str, key: str, value: str, replace: bool) -> str:
        """Store a value with a room, if `replace` is true or `key` has none. Returns the value it has now.

        An empty value means none. Values last until the room's epoch ends, or their space is needed.
        """

    def store(self, room: str, key: str, value: str) -> None:
        """As `remember` with `replace`, but with no waiting. It is lost if the backplane is out of reach."""

    async def count_call(self, counter: bytes, calls: int, seconds: float) -> float | None:
        """Count a call against a rate. Returns 0, or else the seconds to wait, without counting the call.

        It returns None if `counter` is new and there is no space for it.
        """

    async def jobs(self, operation: str, *arguments: bytes | int) -> Any:
        """Run one of the operations on jobs, which `framework.jobs.store` explains."""

    def lease(self, name: str) -> AbstractAsyncContextManager[None]:
        """Waits to be the only holder of `name`. Losing it cancels the block and raises `TimeoutError`."""
