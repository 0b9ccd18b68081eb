"""How a call, a subscription or a connection fails."""

import random
from collections.abc import Mapping
from typing import Any, Self


class CallError(Exception):
    """`status` and `detail` are as over HTTP. `unknown` means that the handler may or may not have run."""

    def __init__(
        self,
        status: int,
        detail: Any,
        unknown: bool = False,
        retry_after: float | None = None,
        traceback: str | None = None,
    ) -> None:
        super().__init__(status, detail, unknown, retry_after, traceback)
        self.status = status
        self.detail = detail
        self.unknown = unknown
        self.retry_after = retry_after
        self.traceback = traceback  # of a crash on the server, under `framework dev`
        if traceback:
            self.add_note(f"The server crashed:\n{traceback}")

    def __str__(self) -> str:
        return f"{self.status}: {self.detail}{' (the outcome is unknown)' if self.unknown else ''}"

    @classmethod
    def of(cls, message: Mapping[str, Any]) -> Self:
        """The error that a message from the server describes."""
        return cls(
            message["status"], message["detail"], False, message.get("retry_after"), message.get("traceback")
        )


def is_temporary(error: CallError) -> bool:
    """Whether the same attempt may succeed later."""
    return error.status >= 500 or error.status in (408, 429)


def is_worth_retrying(error: CallError, has_worked: bool) -> bool:
    """Whether a failure to subscribe or to follow may pass by itself.

    A 500 from what has never worked is a bug in the handler, and a 429 that gives no time to wait is a limit
    on how many a socket may have.
    """
    if error.status == 500:
        return has_worked
    return error.retry_after is not None if error.status == 429 else is_temporary(error)


def retry_delay(error: CallError, max_delay: float) -> float:
    """The seconds to wait before such an attempt is made again."""
    return max(error.retry_after or 0, random.uniform(0.1, 0.5) * max_delay)
