"""What a worker and the hub say to each other. The hub never looks inside a message's data.

These are part of the protocol between boss and worker, whose version is in `framework.server.ipc.link`.
"""

from framework.rooms.backplane import Cursor, Page, Push, RoomOptions, Tagged


class Subscribe(Tagged):
    room: str
    options: RoomOptions
    token: int


class Unsubscribe(Tagged):
    room: str


class Enter(Tagged):
    room: str
    member: str
    grace: float


class Exit(Tagged):
    room: str
    member: str


class Release(Tagged):
    name: str


# Each of these gets a reply with the same `call`.


class Publish(Tagged):
    call: int
    room: str
    options: RoomOptions
    kind: str
    data: bytes


class Fetch(Tagged):
    call: int
    room: str
    after: Cursor


class ListMembers(Tagged):
    call: int
    room: str


class Acquire(Tagged):
    call: int
    name: str


class Reply(Tagged):
    call: int
    cursor: Cursor | None = None
    page: Page | None = None
    members: list[str] | None = None


ToHub = Subscribe | Unsubscribe | Enter | Exit | Release | Publish | Fetch | ListMembers | Acquire
FromHub = Push | Reply
