"""Counting calls against a rate, in memory. `redis/lua/stores.lua` does the same in Redis."""

from array import array
from collections import OrderedDict

from framework.rooms.backplanes import bounds

RATE_BATCHES = 16


class RateWindow:
    """The calls of the last `seconds`. It never admits more than `calls` in any span of that length.

    To keep its size small, a rate of 32 calls or more is counted in batches of up to a sixteenth of it. The
    calls of a batch leave the window together, with the last of them.
    """

    __slots__ = ("_batches",)

    def __init__(self) -> None:
        self._batches = array("d")  # for each batch, oldest first: when it expires, and its number of calls

    @property
    def expiry(self) -> float:
        """When the last call leaves the window."""
        return self._batches[-2]

    def wait(self, now: float, calls: int) -> float:
        """The seconds until another call is allowed, or 0."""
        batches = self._batches
        while batches and batches[0] <= now:
            del batches[:2]
        return batches[0] - now if sum(batches[1::2]) >= calls else 0.0

    def add(self, now: float, calls: int, seconds: float) -> None:
        batches = self._batches
        if batches and batches[-1] < calls // RATE_BATCHES:
            batches[-2], batches[-1] = now + seconds, batches[-1] + 1
        else:
            batches.extend((now + seconds, 1))


class RateCounters:
    """A window for each user of each call.

    None is dropped before it expires, or a user could reset his own by making others. So when there are too
    many, it is a new counter that is refused.
    """

    def __init__(self) -> None:
        # Grouped by the length of the window, so that each group is in order of expiry.
        self._windows: dict[float, OrderedDict[bytes, RateWindow]] = {}

    def __len__(self) -> int:
        return sum(map(len, self._windows.values()))

    def count(self, counter: bytes, now: float, calls: int, seconds: float) -> float | None:
        """Returns 0 if the call is counted, else the seconds to wait, or None if there is no space."""
        windows = self._windows.setdefault(seconds, OrderedDict())
        if not (window := windows.get(counter)):
            if len(self) >= bounds.MAX_RATE_COUNTERS:
                return None
            window = windows[counter] = RateWindow()
        if not (wait := window.wait(now, calls)):
            window.add(now, calls, seconds)
            windows.move_to_end(counter)
        return wait

    def expire(self, now: float) -> None:
        for windows in self._windows.values():
            while windows and next(iter(windows.values())).expiry <= now:
                windows.popitem(last=False)
