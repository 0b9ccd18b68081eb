"""An app's rooms: their options, and their state on each loop that serves the app."""

import asyncio
import bisect
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, TypeVar

from framework.rooms.backplane import Backplane
from framework.rooms.loop_rooms import LoopRooms
from framework.rooms.options import HandlerRule, RoomOptions, RoomRules

Result = TypeVar("Result")
WriteJSON = Callable[[Any], bytes]

_CACHED_NAMES = 1024

# The `connected` blocks that the running code is within, innermost first.
_within: ContextVar[tuple[LoopRooms, ...]] = ContextVar("rooms", default=())


class RoomRegistry:
    """`patterns` maps shell-style patterns of names to options. The first match counts."""

    def __init__(self, patterns: Mapping[str, RoomOptions]) -> None:
        if not isinstance(patterns, Mapping):
            raise TypeError(
                f'rooms maps names to options, like {{"*": RoomOptions(...)}}, unlike {patterns!r}.'
            )
        for pattern, value in patterns.items():
            if not isinstance(value, RoomOptions):
                raise TypeError(f"rooms[{pattern!r}] must be a RoomOptions(...), not {value!r}.")
        self.rules = RoomRules(dict(patterns))
        self._event_writers: dict[str, WriteJSON] = {}  # by the regex of a handler that has `events=`
        self._loops: dict[asyncio.AbstractEventLoop, list[LoopRooms]] = {}  # several, if blocks overlap
        self.look_up = lru_cache(_CACHED_NAMES)(self._look_up)

    def add_handler(self, rule: HandlerRule, write_event: WriteJSON | None) -> None:
        """A gateway has a handler for these rooms. `write_event` limits what is published to them."""
        bisect.insort(self.rules.handlers, rule, key=lambda each: each.rank)
        if write_event:
            self._event_writers.setdefault(rule.regex, write_event)
        self.look_up.cache_clear()

    def _look_up(self, name: str) -> tuple[RoomOptions, WriteJSON | None]:
        """A room's options, and what writes its messages if its handler has `events=`."""
        rule = self.rules.handler_for(name)
        return self.rules.options_for(name), self._event_writers.get(rule.regex) if rule else None

    @asynccontextmanager
    async def connected(self, backplane: Backplane) -> AsyncIterator[None]:
        """Rooms work on the running loop within this block."""
        rooms = LoopRooms(backplane, self.rules)
        async with backplane.connect(self.rules, rooms.receive):
            self._loops[rooms.loop] = [*self._loops.get(rooms.loop, ()), rooms]
            _within.set((rooms, *_within.get()))
            try:
                yield
            finally:
                _within.set(tuple(each for each in _within.get() if each is not rooms))
                if others := [each for each in self._loops[rooms.loop] if each is not rooms]:
                    self._loops[rooms.loop] = others
                else:
                    del self._loops[rooms.loop]
                rooms.close()

    def current(self) -> LoopRooms | None:
        """The rooms of the running loop, if it has any."""
        if not (candidates := self._loops.get(asyncio.get_running_loop())):
            return None
        return candidates[0] if len(candidates) == 1 else _choose(candidates)

    def here(self) -> LoopRooms:
        if rooms := self.current():
            return rooms
        self.anywhere()  # which has the better message if no loop has rooms
        raise RuntimeError("A room can be subscribed to only on a worker's loop, as in a handler.")

    def run(
        self,
        work: Callable[[LoopRooms], Coroutine[Any, Any, Result]],
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> Awaitable[Result]:
        """Do `work` on `loop`. The default is the running loop if it has rooms, or else any that has."""
        rooms = self.current()
        if rooms and loop in (None, rooms.loop):
            return work(rooms)
        rooms = self.anywhere(loop)
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work(rooms), rooms.loop))

    def anywhere(self, preferred: asyncio.AbstractEventLoop | None = None) -> LoopRooms:
        """The rooms of `preferred`, or else always of the same loop, so a thread's messages stay in order."""
        loops = self._loops.copy()
        if preferred in loops:
            return _choose(loops[preferred])
        for candidates in loops.values():
            return candidates[0]
        raise RuntimeError(
            "Rooms work while the app is being served. "
            "In a script, use them inside 'async with app.connect_rooms(\"redis://...\"):'."
        )


def _choose(candidates: list[LoopRooms]) -> LoopRooms:
    """Of several blocks on one loop, code uses the one that it runs within, since another could end first."""
    return next(filter(candidates.__contains__, _within.get()), candidates[0])


def redis_backplane(url: str, history_size: int, serving: bool = False) -> Backplane:
    from framework.rooms.backplanes.redis.backplane import RedisBackplane

    return RedisBackplane(url, history_size, serving)
