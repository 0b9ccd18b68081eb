"""What a worker and the hub say to each other. The hub never looks inside a message's data.

These are part of the protocol between boss and worker, whose version is in `framework.server.ipc.link`.
"""

from framework.rooms.backplane import Cursor, Page, Push, Signal, Tagged

PATIENCE = 1.0  # seconds for which the hub waits for a worker, before it goes on without it


class Subscribe(Tagged):
    room: str
    has_history: bool
    token: int


class Unsubscribe(Tagged):
    room: str


class Enter(Tagged):
    room: str
    member: str
    meta: str
    grace: float


class Exit(Tagged):
    room: str
    member: str
    grace: float


class Release(Tagged):
    name: str


class GiveBack(Tagged):
    """Ends a loan, and tells how far the worker has counted."""

    room: str
    cursor: Cursor


class Renew(Tagged):
    """Asks for a `Renewal`."""


class Call(Tagged):
    """Gets a reply with the same `call`."""

    call: int


class Publish(Call):
    room: str
    history: int
    ttl: float
    kind: str
    data: bytes
    key: bytes
    exclude: str


class Fetch(Call):
    room: str
    after: Cursor
    count: int


class Remove(Call):
    room: str
    member: str


class End(Call):
    room: str
    ttl: float


class ListMembers(Call):
    room: str


class Sync(Call):
    pass


class Acquire(Call):
    name: str


# From the hub


class Reply(Tagged):
    call: int
    cursor: Cursor | None = None  # of a message; none if its room has ended
    page: Page | None = None
    members: list[tuple[str, str]] | None = None


class Offer(Tagged):
    """Of a loan, after the publish numbered `call`."""

    room: str
    call: int
    cursor: Cursor


class Renewal(Tagged):
    """The worker may use its loans until this time, by the host's monotonic clock."""

    until: float


class Recall(Tagged):
    room: str


AboutRoom = Publish | Subscribe | Unsubscribe | Fetch | Remove | End  # these need to know where it stands
ToHub = AboutRoom | Signal | Enter | Exit | GiveBack | Renew | ListMembers | Sync | Acquire | Release
FromHub = Push | Reply | Offer | Renewal | Recall
