"""Following a room's job: every item from the first, once and in order, and then how the job ended."""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
from msgspec import Raw

from framework.http.errors import HTTPException
from framework.http.sse import ServerSentEvent
from framework.jobs.store import JobStore, Page, channel_of
from framework.rooms.backplane import BackplaneUnavailable
from framework.rooms.loop_rooms import LoopRooms
from framework.rooms.options import RoomOptions
from framework.rooms.reader import RoomReader

_CURSOR = re.compile(r"1\.([0-9a-f]{1,32})\.([0-9]{1,12})")  # 1 is the version of the format
_CHANNEL_OPTIONS = RoomOptions(history=0, announce=False)
_NEVER = 2**31 - 1  # ms: the longest that browsers wait before they open an event stream again


def error_json(status: int, detail: Any, **more: str) -> bytes:
    return msgspec.json.encode({"status": status, "detail": detail, **more})


# By status, for the ends that the backplane records without a word from the job.
_ERRORS = {
    "cancelled": error_json(410, "The job was cancelled."),
    "interrupted": error_json(503, "The job was interrupted."),
    "failed": error_json(507, "The server has no space left for the items of jobs."),
}
_FORGOTTEN = error_json(410, "The job is no longer kept, so the rest of it is unknown.")


@dataclass(slots=True)
class Update:
    """Some items, as lines of JSON that end at `offset`. With no `id`, it says that the room has no job."""

    id: str | None = None
    name: str | None = None
    status: str | None = None
    offset: int = 0
    lines: bytes = b""
    error: bytes = b""

    def json(self) -> bytes:
        """As the gateway sends it."""
        cursor, items = self.id and f"1.{self.id}.{self.offset}", self.lines[:-1].replace(b"\n", b",")
        fields = {"id": self.id, "job": self.name, "cursor": cursor, "items": Raw(b"[%b]" % items)}
        error = {"error": Raw(self.error)} if self.error else {}
        return msgspec.json.encode({**fields, "status": self.status, **error})


async def updates(
    rooms: LoopRooms, room: str, since: str | None = None, watch: bool = False
) -> AsyncGenerator[Update]:
    """The updates of the room's latest job, or of the job that `since` is a cursor in.

    With `watch` it never ends. It waits for a job if the room has none, and after each job goes on with the
    latest. So a watcher that is behind skips any jobs in between.

    Before an update is yielded, this worker has received all that the backplane sent earlier. So the caller's
    check of access sees any removal that came before the update.
    """
    cursor = _CURSOR.fullmatch(since) if since else None
    if since and not cursor:
        raise HTTPException(400, f"{since!r:.80} is not the cursor of a job.")
    async with RoomReader(lambda: rooms.open_feed(channel_of(room), _CHANNEL_OPTIONS), None) as changes:
        follower = _Follower(rooms, room, changes)
        id, offset = (cursor[1].encode(), int(cursor[2])) if cursor else (await follower.latest(), 0)
        if not id and not watch:
            raise HTTPException(404, f"{room!r:.80} has no job.")
        if not id:
            yield Update()
            id = await follower.next_job(id)
        while True:
            async with aclosing(follower.follow(id, offset)) as job:
                async for update in job:
                    yield update
            if not watch:
                return
            id, offset = await follower.next_job(id), 0


class _Follower:
    """Each change of a job is published in a hidden room, as its id, its size and its new items.

    A follower uses those changes while they continue from its offset, and otherwise reads the stored job.
    """

    def __init__(self, rooms: LoopRooms, room: str, changes: RoomReader) -> None:
        self._backplane, self._store = rooms.backplane, JobStore(rooms.backplane)
        self._room, self._changes = room, changes

    async def latest(self) -> bytes:
        page = await self._store.read(self._room, b"", 2**40)  # from past the end, so it brings no items
        return page.id if page else b""

    async def next_job(self, last: bytes) -> bytes:
        while (id := await self.latest()) in (last, b""):
            while (change := await self._next_change()) and change[0] == last:
                pass
        return id

    async def follow(self, id: bytes, offset: int) -> AsyncGenerator[Update]:
        if offset and (before := await self._read(id, offset - 1)) and before.data[:1] not in (b"", b"\n"):
            raise HTTPException(400, "That is not the cursor of an item.")
        while (page := await self._read(id, offset)) and offset <= page.size:
            name, lines = page.name.decode(), page.data[: page.data.rfind(b"\n") + 1]
            offset += len(lines)
            if offset == page.size and (status := page.status.decode()) != "running":
                yield Update(id.decode(), name, status, offset, lines, page.error or _ERRORS.get(status, b""))
                return
            yield Update(id.decode(), name, "running", offset, lines)
            while offset >= page.size and (lines := await self._next_lines(id, offset)):
                offset += len(lines)
                yield Update(id.decode(), name, "running", offset, lines)
        yield Update(id.decode(), None, "interrupted", offset, error=_FORGOTTEN)

    async def _read(self, id: bytes, offset: int) -> Page | None:
        """A page with at least one whole item, if there is any after `offset`."""
        pieces = []
        while page := await self._store.read(self._room, id, offset):
            pieces.append(page.data)
            offset += len(page.data)
            if b"\n" in page.data or not page.data:
                await self._backplane.sync()
                return page._replace(data=b"".join(pieces))
        return None

    async def _next_lines(self, id: bytes, offset: int) -> bytes:
        """The items that are published next after `offset`, or nothing if the job has to be read."""
        while change := await self._next_change():
            its_id, size, lines = change
            if its_id == id and (size > offset or not lines):
                return lines if size - len(lines) == offset else b""
        return b""

    async def _next_change(self) -> tuple[bytes, int, bytes] | None:
        """An id, a size and items, or `None` if changes have been missed."""
        if not (event := await anext(self._changes, None)):
            raise BackplaneUnavailable("This worker is stopping.")
        if event.type != "message":
            return None
        id, size, lines = event.data.split(b" ", 2)
        return id, int(size), lines


@dataclass(frozen=True, slots=True)
class JobEvent:
    """An "item" of a job, or its "end", whose `data` has the `status` and any `error`."""

    type: Literal["item", "end"]
    cursor: str | None
    _json: bytes = field(repr=False)

    @property
    def data(self) -> Any:
        return msgspec.json.decode(self._json)

    def server_sent_event(self) -> ServerSentEvent:
        """How `EventSourceResponse` sends it. Text is sent as JSON too, which keeps its line breaks exact."""
        if self.type == "item":
            return ServerSentEvent(self._json, id=self.cursor)
        return ServerSentEvent(self._json, event="end", id=self.cursor, retry=_NEVER)


async def events(rooms: LoopRooms, room: str, since: str | None) -> AsyncIterator[JobEvent]:
    """A response has begun by the time that this runs, so a refusal is an end too, with no status."""
    status, cursor, error = None, None, b""
    try:
        async with aclosing(updates(rooms, room, since)) as job:
            async for update in job:
                offset = update.offset - len(update.lines)
                for line in update.lines.split(b"\n")[:-1]:
                    offset += len(line) + 1
                    yield JobEvent("item", f"1.{update.id}.{offset}", line)
                status, cursor, error = update.status, f"1.{update.id}.{offset}", update.error
    except BackplaneUnavailable:
        raise
    except HTTPException as refusal:
        error = error_json(refusal.status_code, refusal.detail)
    yield JobEvent("end", cursor, msgspec.json.encode({"status": status, "error": Raw(error or b"null")}))
