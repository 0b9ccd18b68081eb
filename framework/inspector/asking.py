"""Putting a question to every worker, on every host.

Each worker is a member of one reserved room, so its members are the workers that should answer. A question
is published there, and names a new room for the answers. No history is kept in either.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import msgspec

from framework.inspector.report import Listing, Query, Report, merge
from framework.rooms.backplane import JSON, BackplaneUnavailable
from framework.rooms.events import RoomEvent
from framework.rooms.limits import INTERNAL_PREFIX
from framework.rooms.loop_rooms import LoopRooms
from framework.rooms.options import RoomOptions
from framework.rooms.registry import RoomRegistry
from framework.rooms.subscriber import Subscriber

WORKERS_ROOM = f"{INTERNAL_PREFIX}inspector.1"  # 1 is the version of the questions and answers
TIMEOUT = 3.0  # seconds that a worker has for its answer

_OPTIONS = RoomOptions(ttl=10, announce=False)
_ROLL_CALL_INTERVAL = 0.25


class Question(msgspec.Struct):
    query: Query
    reply_to: str


class _Listener(Subscriber):
    def __init__(self, receive: Callable[[str | bytes], None], member: str | None) -> None:
        self._receive, self.member = receive, member

    def deliver(self, event: RoomEvent) -> None:
        if event.type == "message":
            self._receive(event.bare.data)


@asynccontextmanager
async def listening(
    rooms: LoopRooms, name: str, receive: Callable[[str | bytes], None], worker: str | None = None
) -> AsyncIterator[None]:
    """Within this block, `receive` gets each message of that room, and `worker` is one of its members."""
    feed = rooms.open_feed(name, _OPTIONS)
    listener = _Listener(receive, worker and msgspec.json.encode(worker).decode())
    feed.attach(listener)
    try:
        await feed.wait_in_sync(listener)
        feed.place(listener, feed.position)
        feed.start(listener)
        yield
    finally:
        feed.remove(listener)


async def send(rooms: LoopRooms, name: str, message: Question | Report) -> None:
    await rooms.publish(name, _OPTIONS, JSON, msgspec.json.encode(message))


async def ask(query: Query, rooms: LoopRooms) -> Report:
    """The merged answers of all workers. One that exits meanwhile is not waited for."""
    answers: dict[str, Report] = {}
    answered = asyncio.Event()

    def receive(text: str | bytes) -> None:
        answer = msgspec.json.decode(text, type=Report)
        answers[answer.workers[0].name] = answer
        if expected <= answers.keys():
            answered.set()

    async def workers() -> set[str]:
        return {msgspec.json.decode(member) for member, _ in await rooms.backplane.members(WORKERS_ROOM)}

    expected, reply_to = await workers(), f"{WORKERS_ROOM} {secrets.token_hex(8)}"
    async with listening(rooms, reply_to, receive):
        await send(rooms, WORKERS_ROOM, Question(query, reply_to))
        deadline = rooms.loop.time() + query.sample + TIMEOUT
        while expected - answers.keys() and rooms.loop.time() < deadline:
            with suppress(TimeoutError):
                async with asyncio.timeout(query.sample + _ROLL_CALL_INTERVAL):
                    await answered.wait()
            if not answered.is_set():
                expected &= await workers()
    report = merge(list(answers.values()), query)
    report.silent = sorted(expected - answers.keys())
    return report


async def list_all(registry: RoomRegistry, query: Query) -> Listing[Any]:
    """The one section that `query` asks for. It raises a 503 rather than leave a worker's share out."""
    if type(query.limit) is not int or query.limit < 1:
        raise ValueError(f"limit is a number, 1 or more, not {query.limit!r}.")
    report = await registry.run(partial(ask, query))
    if report.silent:
        raise BackplaneUnavailable(f"{len(report.silent)} of the workers did not answer in time.")
    listing = Listing(getattr(report, query.sections[0]))
    listing.truncated = bool(report.truncated)
    return listing
