"""Keeping collections short while there is a crowd of connections, and giving memory back once it has left.

A full collection visits every object, which takes most of a second with 10,000 sockets. So a worker with a
crowd collects every few seconds, and then *freezes* the survivors, which later collections skip. A frozen
object is still freed when its last reference goes, and a closed connection has no cycles. Only cycles that
the app leaves among frozen objects pile up. So all is thawed if memory doubles, and when the crowd has gone.
"""

import gc
import resource
import sys
import time

_CROWD = 200  # fewer departures than this are not worth a collection
_FREEZE_FROM = 1000  # connections
_FREEZE_INTERVAL = 2.0  # seconds


class Reclaimer:
    """Python collects garbage only as it allocates, so an idle worker would never give anything back."""

    def __init__(self) -> None:
        self._peak = self._last = 0
        self._next_freeze = 0.0
        self._frozen_peak = 0  # the most connections since the last thaw, or 0 if nothing is frozen
        self._blocks_each = 0.0  # of memory, for each connection, just after that thaw

    def observe(self, connections: int) -> None:
        """Call this at intervals. It frees memory once the connections have halved and stopped falling."""
        settled, self._last = connections >= self._last, connections
        self._peak = max(self._peak, connections)
        if connections >= _FREEZE_FROM and (now := time.monotonic()) >= self._next_freeze:
            self._next_freeze = now + _FREEZE_INTERVAL
            self._freeze(connections)
        elif self._frozen_peak and connections < _FREEZE_FROM * 0.9:
            self._thaw()
        if settled and self._peak - connections >= max(connections, _CROWD):
            self._peak = connections
            reclaim()

    def _freeze(self, connections: int) -> None:
        expected = self._blocks_each * max(self._frozen_peak, connections)
        if self._frozen_peak and sys.getallocatedblocks() > 2 * expected:
            self._thaw()
        gc.collect()
        gc.freeze()
        if not self._frozen_peak:
            self._blocks_each = sys.getallocatedblocks() / connections
        self._frozen_peak = max(self._frozen_peak, connections)

    def _thaw(self) -> None:
        gc.unfreeze()
        self._frozen_peak = 0


def reclaim() -> None:
    import ctypes

    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc keeps what is freed until asked
        trim(0)


def resident_memory() -> int:
    """In bytes. Without /proc, as on macOS, this gives the peak instead of the current size."""
    try:
        with open("/proc/self/statm") as statm:
            return int(statm.read().split()[1]) * resource.getpagesize()
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
