"""Warnings that clients can cause, and so must not be able to fill the log with."""

import logging
import math
import time

_INTERVAL = 10.0


class ThrottledWarning:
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
