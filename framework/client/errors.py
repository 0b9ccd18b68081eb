"""How a call, a subscription or a connection fails."""

from collections.abc import Mapping
from typing import Any, Self


class CallError(Exception):
    """`status` and `detail` are as over HTTP. `unknown` means that the handler may or may not have run."""

    def __init__(
        self, status: int, detail: Any, unknown: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(status, detail, unknown, retry_after)
        self.status = status
        self.detail = detail
        self.unknown = unknown
        self.retry_after = retry_after

    def __str__(self) -> str:
        return f"{self.status}: {self.detail}{' (the outcome is unknown)' if self.unknown else ''}"

    @classmethod
    def of(cls, message: Mapping[str, Any]) -> Self:
        """The error that a message from the server describes."""
        return cls(message["status"], message["detail"], retry_after=message.get("retry_after"))


def is_temporary(error: CallError) -> bool:
    """Whether the same attempt may succeed later."""
    return error.status >= 500 or error.status in (408, 429)
