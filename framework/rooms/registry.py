"""An app's rooms: their options, and their state on each loop that serves the app."""

import asyncio
import fnmatch
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from framework.rooms.backplane import Backplane, Push, RoomOptions
from framework.rooms.feed import Feed

Result = TypeVar("Result")

_DEFAULT_OPTIONS = RoomOptions()
_THREADS_IN_FLIGHT = 256


class LoopRooms:
    """The rooms that have listeners on one loop. Any other room costs this loop nothing."""

    def __init__(self, backplane: Backplane) -> None:
        self.loop = asyncio.get_running_loop()
        self.backplane = backplane
        self.feeds: dict[str, Feed] = {}
        self.thread_slots = threading.Semaphore(_THREADS_IN_FLIGHT)  # for `publish_threadsafe`

    def open_feed(self, name: str, options: RoomOptions) -> Feed:
        if name not in self.feeds:
            self.feeds[name] = Feed(name, options, self.backplane, lambda: self.feeds.pop(name))
        return self.feeds[name]

    def receive(self, push: Push) -> None:
        if feed := self.feeds.get(push.room):
            feed.receive(push)

    def interrupted(self) -> None:
        for feed in self.feeds.values():
            feed.wake()


class RoomRegistry:
    """`options` maps shell-style patterns of names to options. The first match counts."""

    def __init__(self, options: Mapping[str, RoomOptions]) -> None:
        if not isinstance(options, Mapping):
            raise TypeError(
                f'rooms maps names to options, like {{"*": RoomOptions(...)}}, unlike {options!r}.'
            )
        for pattern, value in options.items():
            if not isinstance(value, RoomOptions):
                raise TypeError(f"rooms[{pattern!r}] must be a RoomOptions(...), not {value!r}.")
        self._options = dict(options)
        self._loops: dict[asyncio.AbstractEventLoop | None, LoopRooms] = {}

    def options(self, name: str) -> RoomOptions:
        for pattern, options in self._options.items():
            if fnmatch.fnmatchcase(name, pattern):
                return options
        return _DEFAULT_OPTIONS

    @asynccontextmanager
    async def connected(self, backplane: Backplane) -> AsyncIterator[None]:
        """Rooms work on the running loop within this block."""
        rooms = LoopRooms(backplane)
        async with backplane.connect(rooms):
            self._loops[rooms.loop] = rooms
            try:
                yield
            finally:
                del self._loops[rooms.loop]
                for feed in list(rooms.feeds.values()):
                    feed.close()

    def here(self) -> LoopRooms:
        if rooms := self._loops.get(asyncio.get_running_loop()):
            return rooms
        self.anywhere()
        raise RuntimeError("A room can be subscribed to only on a worker's loop, as in a handler.")

    async def run(self, work: Callable[[LoopRooms], Coroutine[Any, Any, Result]]) -> Result:
        """Do `work` on the running loop if that is a worker's, and otherwise on one that is."""
        if rooms := self._loops.get(asyncio.get_running_loop()):
            return await work(rooms)
        rooms = self.anywhere()
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work(rooms), rooms.loop))

    def anywhere(self) -> LoopRooms:
        """Always the same loop, so that one thread's messages keep their order."""
        for rooms in self._loops.copy().values():
            return rooms
        raise RuntimeError(
            "Rooms work while the app is being served. "
            "In a script, use them inside 'async with app.connect_rooms(\"redis://...\"):'."
        )


def redis_backplane(url: str, history_size: int, patient: bool = False) -> Backplane:
    try:
        from framework.rooms.backplanes.redis.backplane import RedisBackplane
    except ImportError:
        raise ImportError("Rooms across hosts need the 'redis' extra: pip install redis") from None
    return RedisBackplane(url, history_size, patient)
