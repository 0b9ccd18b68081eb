"""What one worker knows, and how it answers. Until it is asked, it only keeps its trail."""

import asyncio
import itertools
import os
import socket
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any

import msgspec
from msgspec.structs import replace

from framework.inspector import control
from framework.inspector.asking import WORKERS_ROOM, Question, ask, listening, send
from framework.inspector.report import (
    DEFAULT_LIMIT,
    JobInfo,
    PeerInfo,
    Query,
    Report,
    RoomInfo,
    Section,
    WorkerInfo,
    fill,
    merge,
)
from framework.inspector.trail import Trail
from framework.rooms.backplane import BackplaneUnavailable
from framework.rooms.feed import Feed
from framework.rooms.limits import INTERNAL_PREFIX
from framework.rooms.loop_rooms import LoopRooms
from framework.runner import Runner

MAX_SECTION_SIZE = 2 * 1024**2  # bytes in each section of one worker's answer
_ROWS_PER_STEP = 1000  # between steps, the worker serves its clients

# The inspector of the worker that runs this code. Handlers and jobs inherit it with the lifespan's context.
current_inspector: ContextVar["Inspector"] = ContextVar("current_inspector")


class Inspector:
    """Gateways add their sockets to `peers`, jobs set `list_jobs`, and both write to the `trail`."""

    def __init__(self, rooms: LoopRooms, runner: Runner) -> None:
        # The last part tells apart the threads of a process, and containers whose names and pids are equal.
        self.name = f"{socket.gethostname()}:{os.getpid()}:{os.urandom(2).hex()}"
        self.trail = Trail(self.name)
        self.peers: set[Any] = set()  # each is a `Session`, which is in a package that imports this one
        self.list_jobs: Callable[[], list[JobInfo]] = list
        # Gives a crash's traceback, for the client to see. Only the dev server replaces it.
        self.format_crash: Callable[[BaseException], str | None] = lambda error: None
        self._rooms, self._runner = rooms, runner
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        current_inspector.set(self)
        joined = asyncio.Event()
        self._start(self._listen(joined))
        try:
            with suppress(TimeoutError):  # a worker serves requests even while Redis is out of reach
                async with asyncio.timeout(1):
                    await joined.wait()
            async with control.serving(self.ask):
                yield
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def ask(self, query: Query) -> Report:
        """Ask all workers. A user's rooms are found first, as their jobs may run on any other worker."""
        if query.user is not None and "rooms" in query.sections:
            peers = (await self._ask(Query(query.user, sections=("peers",)))).peers
            rooms = frozenset(room for peer in peers for room in peer.rooms + peer.pending)
            query = replace(query, users_rooms=rooms)
        return await self._ask(query)

    async def _ask(self, query: Query) -> Report:
        """While the backplane is out of reach, this worker answers alone."""
        try:
            return await ask(query, self._rooms)
        except BackplaneUnavailable:
            report = merge([await self._answer(query)], query)
            report.silent = ["all others, as the backplane is out of reach"]
            return report

    def _start(self, coroutine: Any) -> None:
        self._tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._tasks.discard)

    async def _listen(self, joined: asyncio.Event) -> None:
        while True:
            with suppress(BackplaneUnavailable):
                async with listening(self._rooms, WORKERS_ROOM, self._receive, self.name):
                    await self._rooms.backplane.sync()  # from now on, whoever asks waits for this worker
                    joined.set()
                    await asyncio.Future()
            joined.set()
            await asyncio.sleep(1)

    def _receive(self, text: str | bytes) -> None:
        self._start(self._reply(text))

    async def _reply(self, text: str | bytes) -> None:
        question = msgspec.json.decode(text, type=Question)
        with suppress(BackplaneUnavailable):  # whoever asked will list this worker as silent
            await send(self._rooms, question.reply_to, await self._answer(question.query))

    async def _answer(self, query: Query) -> Report:
        def peer_row(peer: Any) -> PeerInfo:
            row: PeerInfo = peer.describe()
            row.worker = self.name
            if query.sample:
                row.request_rate = round((peer.request_count - requests[peer]) / seconds, 1)
            return row

        def room_row(feed: Feed) -> RoomInfo:
            row, (before, refreshes) = RoomInfo(feed.name, feed.subscriber_count), positions[feed]
            if query.sample and before.epoch == feed.position.epoch:
                row.message_rate = round((feed.position.number - before.number) / seconds, 1)
                row.refresh_rate = round((feed.refreshes - refreshes) / seconds, 1)
            return row

        def is_wanted(room: str) -> bool:
            belongs_to_user = query.user is None or room in query.users_rooms
            return belongs_to_user and query.room in (None, room) and not room.startswith(INTERNAL_PREFIX)

        peers = self.peers if "peers" in query.sections else ()
        requests = {peer: peer.request_count for peer in peers if peer.matches(query)}
        feeds = self._rooms.feeds.values() if "rooms" in query.sections else ()
        positions = {feed: (feed.position, feed.refreshes) for feed in feeds if is_wanted(feed.name)}
        began = self._rooms.loop.time()
        await asyncio.sleep(query.sample)
        seconds = self._rooms.loop.time() - began
        sections: dict[Section, Iterator[Any]] = {
            "peers": (peer_row(peer) for peer in requests if peer in self.peers),
            "rooms": (room_row(feed) for feed in positions if feed.subscriber_count),
            "jobs": (replace(job, worker=self.name) for job in self.list_jobs() if is_wanted(job.room)),
            "trail": iter(self.trail.find(query) if "trail" in query.sections else ()),
        }
        report = Report([WorkerInfo(self.name, len(self.peers), self._runner.draining)])
        for section in query.sections:
            # A room that is small here may be large in all, so its count is sent even if few are asked for.
            limit = max(query.limit, DEFAULT_LIMIT) if section == "rooms" else query.limit
            while rows := list(itertools.islice(sections[section], _ROWS_PER_STEP)):
                fill(report, section, getattr(report, section) + rows, limit)
                await asyncio.sleep(0)
            sizes = itertools.accumulate(len(msgspec.json.encode(row)) for row in getattr(report, section))
            fitting = itertools.takewhile(lambda size: size <= MAX_SECTION_SIZE, sizes)
            fill(report, section, getattr(report, section), len(list(fitting)))
        return report
