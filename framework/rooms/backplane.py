"""What rooms need of whatever joins the workers: the boss's hub, or Redis.

The backplane alone orders a room's messages. It numbers them from 1 within an epoch, which changes
whenever it may have forgotten that count, so a reader can always tell whether it has missed something.
"""

import fnmatch
import re
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol, Self

from msgspec import Struct

from framework.http.errors import HTTPException

TEXT, BINARY, JSON = "t", "b", "j"

HISTORY_SIZE = 64 * 1024**2  # the default, for all rooms together
PAGE_COUNT, PAGE_SIZE = 256, 256 * 1024  # a page of history ends at whichever comes first
# What a stored message, a room that has any, and a key count for against that size, besides their text.
ENTRY_OVERHEAD, ROOM_OVERHEAD, KEY_COST = 200, 1200, 400
KEY_LIFE = 300.0
MIN_KEYS = 1000
SIGNAL_BACKLOG = 1024**2  # signals are dropped while this many bytes wait between a worker and the backplane
EMPTY_ROOM_LIFE = 30.0  # so that a quiet room keeps its epoch while its only members reconnect

_LONGEST = 10**9  # seconds
_CURSOR = re.compile(r"1\.([0-9a-f]{1,32})\.([0-9]{1,15})")  # 1 is the version of the format


class BackplaneUnavailable(HTTPException):
    """Redis, or the boss, cannot be reached. Uncaught, it is a 503, or closes a WebSocket with 1013."""

    def __init__(self, detail: str = "Rooms are unavailable for now.") -> None:
        super().__init__(503, detail, {"retry-after": "1"})


class RoomEnded(HTTPException):
    """A publish came after `room.end()`. Uncaught, it is a 410, or closes a WebSocket with 1008."""

    def __init__(self) -> None:
        super().__init__(410, "The room has ended, and takes no more messages.")


@dataclass(frozen=True, kw_only=True, slots=True)
class RoomOptions:
    """Keep the last `history` messages, each for up to `ttl` seconds.

    A member whose last socket closes still counts as present for `leave_grace` seconds.
    Without `announce`, nobody is sent joins, leaves or changes of meta.
    """

    history: int = 0
    ttl: float = 3600.0
    leave_grace: float = 0.0
    announce: bool = True

    def __post_init__(self) -> None:
        if type(self.history) is not int or not 0 <= self.history < 2**53:
            raise ValueError(f"history is a number of messages, 0 or more, not {self.history!r}.")
        if not (isinstance(self.ttl, int | float) and 0 < self.ttl <= _LONGEST):
            raise ValueError(f"ttl is a number of seconds, above 0 and up to {_LONGEST:,}, not {self.ttl!r}.")
        if not (isinstance(self.leave_grace, int | float) and 0 <= self.leave_grace <= _LONGEST):
            raise ValueError(f"leave_grace is from 0 to {_LONGEST:,} seconds, not {self.leave_grace!r}.")
        if not isinstance(self.announce, bool):
            raise ValueError(f"announce is True or False, not {self.announce!r}.")


_DEFAULT_OPTIONS = RoomOptions()


class Cursor(Struct, frozen=True, order=True, array_like=True, gc=False):
    """The place in a room just after message `number`."""

    epoch: str
    number: int

    def __str__(self) -> str:
        return f"1.{self.epoch}.{self.number}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Text that is no cursor gives one from no epoch, which is a gap like any other."""
        match = _CURSOR.fullmatch(text)
        return cls(match[1], int(match[2])) if match else cls("", 0)


class Tagged(Struct, tag=True, array_like=True, gc=False):
    pass


# What a backplane pushes to the workers that have subscribed to a room.
# A member is JSON text. So is its meta, which is empty if it has none.


class Entry(Tagged):
    room: str
    cursor: Cursor
    kind: str
    data: bytes = b""
    exclude: str = ""  # names a listener on the worker that published it


class Signal(Tagged):
    """A message from another worker that has no place in the room's order."""

    room: str
    kind: str
    data: bytes


class Presence(Tagged):
    """A member has come or gone, or has new meta."""

    room: str
    member: str
    present: bool
    meta: str = ""


class Removal(Tagged):
    room: str
    member: str


class Ended(Tagged):
    room: str


class Renumbered(Tagged):
    """The room goes on from `cursor`, in a new epoch, and this worker has missed nothing."""

    room: str
    cursor: Cursor


class Snapshot(Tagged):
    """Where a room stands. It opens a subscription, and comes again whenever pushes may have been lost."""

    room: str
    token: int
    cursor: Cursor
    members: list[tuple[str, str]]  # each with its meta
    ended: bool = False


class Refusal(Tagged):
    """The subscription cannot be opened for now. The backplane tries again for as long as it is wanted."""

    room: str


Push = Entry | Signal | Presence | Removal | Ended | Renumbered | Snapshot | Refusal


class Page(Tagged):
    """Messages that follow `start`. If that is not the cursor asked for, history does not reach it."""

    start: Cursor
    messages: list[tuple[str, bytes]]


class Receiver(Protocol):
    patterns: Mapping[str, RoomOptions]  # the app's `rooms=`

    def receive(self, push: Push) -> None:
        """Called for each subscribed room's pushes, in the backplane's order."""

    def interrupted(self) -> None:
        """The backplane is out of reach. When it is back, each subscription gets a new `Snapshot`."""


class Backplane(Protocol):
    """One per loop. Coroutines raise `BackplaneUnavailable`; the other methods take effect when they can."""

    @property
    def available(self) -> bool: ...

    def connect(self, receiver: Receiver) -> AbstractAsyncContextManager[None]: ...

    def subscribe(self, room: str, options: RoomOptions, token: int) -> None: ...

    def unsubscribe(self, room: str) -> None: ...

    def enter(self, room: str, member: str, meta: str, grace: float) -> None:
        """A member is present while any worker has entered it, with the meta that was entered last.

        It stays for `grace` seconds if this worker dies.
        """

    def exit(self, room: str, member: str, grace: float) -> None: ...

    def signal(self, room: str, kind: str, data: bytes) -> None:
        """Send the other workers a `Signal`, unless the way to them is congested."""

    def number(self, room: str) -> Cursor | None:
        """The place of a room's next message, if this loop may decide it alone.

        Then nobody else listens and nothing is kept, so the caller only has to deliver the message, at once.
        """

    async def publish(
        self, room: str, options: RoomOptions, kind: str, data: bytes, key: bytes, exclude: str
    ) -> Cursor:
        """`key` is a digest, or empty. Raises `RoomEnded` if the room has."""

    async def history(self, room: str, after: Cursor, count: int) -> Page: ...

    async def members(self, room: str) -> list[tuple[str, str]]: ...

    async def sync(self) -> None:
        """Wait until the receiver has had the pushes of all that the backplane has done so far."""

    async def remove(self, room: str, member: str) -> None: ...

    async def end(self, room: str, options: RoomOptions) -> None: ...

    def lease(self, name: str) -> AbstractAsyncContextManager[None]:
        """Waits to be the only holder of `name`. Losing it cancels the block and raises `TimeoutError`."""


def max_keys(history_size: int) -> int:
    """Keys may take half of the history's size, and work even if that is tiny."""
    return max(history_size // 2 // KEY_COST, MIN_KEYS)


def options_for(name: str, patterns: Mapping[str, RoomOptions]) -> RoomOptions:
    """The patterns are shell-style, and the first that matches counts."""
    for pattern, options in patterns.items():
        if fnmatch.fnmatchcase(name, pattern):
            return options
    return _DEFAULT_OPTIONS
