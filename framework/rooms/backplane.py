"""What rooms need of whatever joins the workers: the boss's hub, or Redis.

The backplane alone orders a room's messages. It numbers them from 1 within an epoch, which changes
whenever it may have forgotten that count, so a reader can always tell whether it has missed something.
"""

import re
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

from msgspec import Struct

from framework.http.errors import HTTPException

TEXT, BINARY, JSON = "t", "b", "j"

HISTORY_SIZE = 64 * 1024**2  # the default, for all rooms together
PAGE_COUNT, PAGE_SIZE = 256, 256 * 1024  # a page of history ends at whichever comes first
ENTRY_OVERHEAD = 200  # what a stored message counts for besides its data and its room's name
EMPTY_ROOM_LIFE = 30.0  # so that a quiet room keeps its epoch while its only members reconnect

_LONGEST = 10**9  # seconds
_CURSOR = re.compile(r"1\.([0-9a-f]{1,32})\.([0-9]{1,15})")  # 1 is the version of the format


class BackplaneUnavailable(HTTPException):
    """Redis, or the boss, cannot be reached. Uncaught, it is a 503, or closes a WebSocket with 1013."""

    def __init__(self) -> None:
        super().__init__(503, "Rooms are unavailable for now.", {"retry-after": "1"})


@dataclass(frozen=True, kw_only=True, slots=True)
class RoomOptions:
    """Keep the last `history` messages, each for up to `ttl` seconds.

    A member whose last socket closes still counts as present for `leave_grace` seconds.
    """

    history: int = 0
    ttl: float = 3600.0
    leave_grace: float = 0.0

    def __post_init__(self) -> None:
        if type(self.history) is not int or not 0 <= self.history < 2**53:
            raise ValueError(f"history is a number of messages, 0 or more, not {self.history!r}.")
        if not (isinstance(self.ttl, int | float) and 0 < self.ttl <= _LONGEST):
            raise ValueError(f"ttl is a number of seconds, above 0 and up to {_LONGEST:,}, not {self.ttl!r}.")
        if not (isinstance(self.leave_grace, int | float) and 0 <= self.leave_grace <= _LONGEST):
            raise ValueError(f"leave_grace is from 0 to {_LONGEST:,} seconds, not {self.leave_grace!r}.")


class Cursor(NamedTuple):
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


class Entry(Tagged):
    room: str
    cursor: Cursor
    kind: str
    data: bytes = b""


class Presence(Tagged):
    room: str
    member: str  # as JSON, here and below
    present: bool


class Snapshot(Tagged):
    """Where a room stands. It opens a subscription, and comes again whenever pushes may have been lost."""

    room: str
    token: int
    cursor: Cursor
    members: list[str]


class Page(Tagged):
    """Messages that follow `start`. If that is not the cursor asked for, history does not reach it."""

    start: Cursor
    messages: list[tuple[str, bytes]]


Push = Entry | Presence | Snapshot


class Receiver(Protocol):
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

    def enter(self, room: str, member: str, grace: float) -> None:
        """A member is present while any worker has entered it, and for `grace` seconds more."""

    def exit(self, room: str, member: str) -> None: ...

    async def publish(self, room: str, options: RoomOptions, kind: str, data: bytes) -> Cursor: ...

    async def history(self, room: str, after: Cursor) -> Page: ...

    async def members(self, room: str) -> list[str]: ...

    def lease(self, name: str) -> AbstractAsyncContextManager[None]:
        """Waits to be the only holder of `name`. Losing it cancels the block and raises `TimeoutError`."""
