"""The questions that the inspector asks, and their answers. None has a message's content or a credential.

Workers of two releases exchange these during a deploy, so a new field needs a default.
"""

from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar

from msgspec import Struct

Row = TypeVar("Row")
Section = Literal["peers", "rooms", "jobs", "trail"]
Kind = Literal["refused", "call refused", "expired", "slow", "gap", "crashed", "closed"]

DEFAULT_LIMIT = 1000
MAX_UNKNOWN = 5  # the log-ins of no known user that are shown with one user's trail


class Query(Struct, frozen=True):
    """Each section has at most `limit` rows. Rates are measured over `sample` seconds, if it is not 0."""

    user: str | None = None
    room: str | None = None
    gateway: str | None = None
    sections: tuple[Section, ...] = ("peers", "rooms", "jobs", "trail")
    limit: int = DEFAULT_LIMIT
    sample: float = 0.0
    users_rooms: frozenset[str] = frozenset()  # with `user`, the rooms whose counts and jobs are wanted


class WorkerInfo(Struct, gc=False):
    name: str  # its host and process
    peers: int
    is_draining: bool


class PeerInfo(Struct, gc=False):
    """One socket of a gateway. `id` is `str(peer.id)`, or `None` if it is anonymous. Times are Unix times."""

    id: str | None
    gateway: str
    address: str
    state: Literal["logging in", "open", "slow", "expired", "leaving"]
    rooms: list[str]
    pending: list[str]  # rooms whose events wait until the room's handler has run
    connected: float
    expires: float | None
    unread: int  # bytes that wait on the server until the client has read what came before
    worker: str = ""
    request_rate: float | None = None  # calls and subscriptions a second


class RoomInfo(Struct, gc=False):
    name: str
    subscribers: int
    message_rate: float | None = None  # messages a second, without those that have `history=False`
    refresh_rate: float | None = None


class JobInfo(Struct, gc=False):
    name: str
    room: str
    id: str
    attempt: int
    seconds: float
    items: int
    worker: str = ""


class Incident(Struct, frozen=True, gc=False):
    """An entry of the trail. It happened `count` times in a row, and last at `time`."""

    time: float
    kind: Kind
    reason: str
    user: str | None
    address: str
    room: str | None
    worker: str
    count: int = 1
    is_log_in: bool = False
    traceback: str | None = None  # only under `framework dev`


class Report(Struct):
    """`truncated` names the sections that have lost rows, and `silent` the workers that did not answer."""

    workers: list[WorkerInfo] = []
    peers: list[PeerInfo] = []
    rooms: list[RoomInfo] = []
    jobs: list[JobInfo] = []
    trail: list[Incident] = []
    truncated: set[Section] = set()
    silent: list[str] = []


class Listing(list[Row]):
    """A list of what is in use. If `truncated` is true, there is more than it holds."""

    truncated = False


# Of the rows that do not all fit, those that come first in this order are kept.
ORDER: dict[Section, Callable[[Any], Any]] = {
    "peers": lambda peer: (peer.state == "open", -peer.connected),
    "rooms": lambda room: (-room.subscribers, room.name),
    "jobs": lambda job: -job.seconds,
    "trail": lambda incident: -incident.time,
}


def fill(report: Report, section: Section, rows: Iterable[Any], limit: int) -> None:
    """Give the section the first `limit` of these rows."""
    first = sorted(rows, key=ORDER[section])
    setattr(report, section, first[:limit])
    if first[limit:]:
        report.truncated.add(section)


def merge(answers: list[Report], query: Query) -> Report:
    """One report from those of several workers. A room that several of them have is listed once."""
    merged = Report(sorted((each for answer in answers for each in answer.workers), key=lambda it: it.name))
    merged.truncated = {section for answer in answers for section in answer.truncated}
    rows = {section: [row for answer in answers for row in getattr(answer, section)] for section in ORDER}
    rooms: dict[str, RoomInfo] = {}
    for room in rows["rooms"]:
        if (first := rooms.setdefault(room.name, room)) is not room:
            first.subscribers += room.subscribers
    rows["rooms"], rows["trail"] = list(rooms.values()), with_few_unknown(rows["trail"], query)
    for section in ORDER:
        fill(merged, section, rows[section], query.limit)
    return merged


def with_few_unknown(trail: list[Incident], query: Query) -> list[Incident]:
    """A log-in can fail before it is known whose it is, so one user's trail gets the latest of those too."""
    if query.user is None:
        return trail
    unknown = sorted((each for each in trail if each.user is None and each.is_log_in), key=ORDER["trail"])
    return [each for each in trail if each.user is not None] + unknown[:MAX_UNKNOWN]
