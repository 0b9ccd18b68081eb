"""Rate-limited warnings, for conditions that a client could otherwise repeat until the log is full."""

import logging
import math
import time

_INTERVAL = 10.0


class ThrottledWarning:
    """Call it with the arguments for `message`. It logs at most once every ten seconds."""

    def __init__(self, logger: logging.Logger, message: str) -> None:
        self._logger, self._message = logger, message
        self._next = -math.inf
        self._skipped = 0

    def __call__(self, *arguments: object) -> None:
        if (now := time.monotonic()) < self._next:
            self._skipped += 1
            return
        others = (
            f" It has happened {self._skipped} more times since the last warning." if self._skipped else ""
        )
        self._next, self._skipped = now + _INTERVAL, 0
        self._logger.warning(self._message + others, *arguments)
