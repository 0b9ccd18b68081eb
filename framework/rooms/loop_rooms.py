"""An app's rooms on one loop."""

import asyncio
import threading
import time

from framework.rooms import backplane as pushes
from framework.rooms.access import RecentRemovals, Rechecks
from framework.rooms.backplane import Backplane, BackplaneUnavailable, Ephemeral, Messages, Push
from framework.rooms.feed import Feed
from framework.rooms.options import RoomOptions, RoomRules
from framework.rooms.presence import Roster

MAX_IN_FLIGHT, MAX_IN_FLIGHT_SIZE = 100_000, 256 * 1024**2  # publishes on one loop that are under way

_THREADS_IN_FLIGHT = 256
_FETCHES_IN_FLIGHT = 16  # each holds a page of history in the backplane's memory

# A message without history is sent with no waiting. So that a handler which sends those in a loop still lets
# others run, it yields after this many bytes, with each message counting for at least the smaller size.
_YIELD_AFTER, _MIN_SIZE = 64 * 1024, 1024


class LoopRooms:
    """The rooms that have subscribers on one loop. Any other room costs this loop nothing."""

    def __init__(self, backplane: Backplane, rules: RoomRules) -> None:
        self.loop = asyncio.get_running_loop()
        self.backplane = backplane
        self.rules = rules
        self.feeds: dict[str, Feed] = {}
        self.removals = RecentRemovals()
        self.rechecks = Rechecks()
        self.threadsafe_publishes = threading.Semaphore(_THREADS_IN_FLIGHT)  # slows their threads
        self._fetch_slots = asyncio.Semaphore(_FETCHES_IN_FLIGHT)
        self._in_flight = self._in_flight_size = self._since_yield = 0

    def open_feed(self, name: str, options: RoomOptions) -> Feed:
        if name not in self.feeds:
            self.feeds[name] = Feed(
                name, options, self.backplane, self.removals, self._fetch_slots, self.feeds
            )
        return self.feeds[name]

    def close(self) -> None:
        for feed in list(self.feeds.values()):
            feed.close()

    async def publish(
        self,
        name: str,
        options: RoomOptions,
        kind: str,
        data: bytes,
        key: bytes = b"",
        exclude: str = "",
        once: bytes = b"",
        retry_age: float | None = None,
    ) -> str:
        """As `Backplane.publish`, within this loop's limits. Returns the cursor as text."""
        if self._in_flight >= MAX_IN_FLIGHT or self._in_flight_size >= MAX_IN_FLIGHT_SIZE:
            raise BackplaneUnavailable(
                f"{self._in_flight:,} publishes with {self._in_flight_size:,} bytes are under way on this "
                "worker, which is its limit. Await each publish, or gather fewer at a time."
            )
        self._in_flight += 1
        self._in_flight_size += len(data)
        try:
            return str(
                await self.backplane.publish(name, options, (kind, data, exclude), key, once, retry_age)
            )
        finally:
            self._in_flight -= 1
            self._in_flight_size -= len(data)

    async def send_ephemeral(self, message: Ephemeral) -> None:
        self.backplane.send_ephemeral(message)
        self._since_yield += len(message.data) + _MIN_SIZE
        if self._since_yield > _YIELD_AFTER:
            self._since_yield = 0
            await asyncio.sleep(0)

    async def roster(self, name: str) -> Roster:
        """A feed's own roster is preferred: a list sent to a socket must not undo what events told it."""
        if self._feed_roster(name):
            await self.backplane.sync()
            if roster := self._feed_roster(name):
                return roster
        roster = Roster()
        roster.replace(await self.backplane.members(name))
        return self._feed_roster(name) or roster

    def _feed_roster(self, name: str) -> Roster | None:
        return feed.roster if (feed := self.feeds.get(name)) and feed.position.epoch else None

    def receive(self, push: Push) -> None:
        """The backplane calls this for each push."""
        if type(push) is Messages and (feed := self.feeds.get(push.room)):
            feed.broadcast(push)  # by far the most common, so it takes the shortest way
        elif isinstance(push, pushes.Interrupted | pushes.RemovalsLost):
            if type(push) is pushes.RemovalsLost:
                self.removals.complete_since = time.monotonic()
            for feed in list(self.feeds.values()):
                feed.receive(push)
        else:
            if type(push) is pushes.Removal:
                self.removals.add(push.room, push.member)
            if feed := self.feeds.get(push.room):
                feed.receive(push)
