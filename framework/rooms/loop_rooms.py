"""An app's rooms on one loop."""

import asyncio
import threading

from framework.rooms.backplane import Backplane, BackplaneUnavailable, Cursor, Push, RoomOptions
from framework.rooms.feed import Feed
from framework.rooms.limits import MAX_IN_FLIGHT, MAX_IN_FLIGHT_SIZE
from framework.rooms.listener import Listener
from framework.rooms.options import RoomRules
from framework.rooms.presence import Roster

_THREADS_IN_FLIGHT = 256
_FETCHES_IN_FLIGHT = 16  # each holds a page of history in the backplane's memory

# A publish may be done without waiting for anything. So that a handler which publishes in a loop still lets
# others run, it yields after this many bytes, with each message counting for at least the smaller size.
_TURN_SIZE, _MIN_SIZE = 64 * 1024, 1024


class LoopRooms:
    """The rooms that have listeners on one loop. Any other room costs this loop nothing."""

    def __init__(self, backplane: Backplane, rules: RoomRules) -> None:
        self.loop = asyncio.get_running_loop()
        self.backplane = backplane
        self.rules = rules
        self.patterns = rules.patterns
        self.feeds: dict[str, Feed] = {}
        self.thread_slots = threading.Semaphore(_THREADS_IN_FLIGHT)  # for `publish_threadsafe`
        self._fetch_slots = asyncio.Semaphore(_FETCHES_IN_FLIGHT)
        self._in_flight = self._in_flight_size = self._since_yield = 0

    def open_feed(self, name: str, options: RoomOptions) -> Feed:
        if name not in self.feeds:
            self.feeds[name] = Feed(
                name, options, self.backplane, self._fetch_slots, on_empty=lambda: self.feeds.pop(name)
            )
        return self.feeds[name]

    def seat(self, name: str, holder: object) -> Listener | None:
        return feed.seats.get(holder) if (feed := self.feeds.get(name)) else None

    def close(self) -> None:
        for feed in list(self.feeds.values()):
            feed.close()

    async def publish(
        self, name: str, options: RoomOptions, kind: str, data: bytes, key: bytes, exclude: object
    ) -> str:
        excluded = self.seat(name, exclude) if exclude else None
        cursor = await self._send(name, options, kind, data, key, excluded)
        self._since_yield += len(data) + _MIN_SIZE
        if self._since_yield > _TURN_SIZE:
            await self._yield_turn()
        return str(cursor)

    async def signal(self, name: str, kind: str, data: bytes, exclude: object) -> None:
        self.backplane.signal(name, kind, data)
        if feed := self.feeds.get(name):
            feed.signal(kind, data, feed.seats.get(exclude))
        self._since_yield += len(data) + _MIN_SIZE
        if self._since_yield > _TURN_SIZE:
            await self._yield_turn()

    async def roster(self, name: str) -> Roster:
        """A feed's own roster is preferred: a list sent to a socket must not undo what events told it."""
        if self._feed_roster(name):
            await self.backplane.sync()
            if roster := self._feed_roster(name):
                return roster
        roster = Roster()
        roster.replace(await self.backplane.members(name))
        return self._feed_roster(name) or roster

    def receive(self, push: Push) -> None:
        if feed := self.feeds.get(push.room):
            feed.receive(push)

    def interrupted(self) -> None:
        for feed in self.feeds.values():
            feed.wake()

    async def _send(
        self, name: str, options: RoomOptions, kind: str, data: bytes, key: bytes, excluded: Listener | None
    ) -> Cursor:
        if self._in_flight >= MAX_IN_FLIGHT or self._in_flight_size >= MAX_IN_FLIGHT_SIZE:
            raise BackplaneUnavailable(
                f"{self._in_flight:,} publishes with {self._in_flight_size:,} bytes are under way on this "
                "worker, which is its limit. Await each publish, or gather fewer at a time."
            )
        tag = self.feeds[name].exclusions.tag(excluded) if excluded else ""
        self._in_flight += 1
        self._in_flight_size += len(data)
        try:
            cursor = await self.backplane.publish(name, options, kind, data, key, tag)
        finally:
            self._in_flight -= 1
            self._in_flight_size -= len(data)
        if excluded and (feed := self.feeds.get(name)):
            feed.skip(excluded, cursor)  # in case the push, and with it the tag, was lost
        return cursor

    def _feed_roster(self, name: str) -> Roster | None:
        return feed.roster if (feed := self.feeds.get(name)) and feed.position.epoch else None

    async def _yield_turn(self) -> None:
        self._since_yield = 0
        await asyncio.sleep(0)
