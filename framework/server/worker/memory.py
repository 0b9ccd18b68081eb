"""Giving memory back to the system once a crowd of connections has left."""

import gc
import resource

_CROWD = 200  # fewer departures than this are not worth a collection


class Reclaimer:
    """Python collects garbage only as it allocates, so an idle worker would never free closed channels."""

    def __init__(self) -> None:
        self._peak = self._last = 0

    def observe(self, connections: int) -> None:
        """Call this at intervals. It frees memory once the connections have halved and stopped falling."""
        settled, self._last = connections >= self._last, connections
        self._peak = max(self._peak, connections)
        if settled and self._peak - connections >= max(connections, _CROWD):
            self._peak = connections
            reclaim()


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
