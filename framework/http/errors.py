"""Errors that become an HTTP response."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

PHRASES = {status.value: status.phrase for status in HTTPStatus}


class HTTPException(Exception):
    """Raise this to answer with `status_code` and the JSON body `{"detail": detail}`."""

    def __init__(
        self, status_code: int, detail: Any = None, headers: Mapping[str, str] | None = None
    ) -> None:
        if not isinstance(status_code, int):
            raise TypeError(f"The status code comes first, as in HTTPException(400, {status_code!r:.40}).")
        self.status_code = status_code
        self.detail = PHRASES.get(status_code, "") if detail is None else detail
        self.headers = headers
        super().__init__(status_code, self.detail)

    def __str__(self) -> str:
        return f"{self.status_code}: {self.detail}"


class ClientDisconnect(HTTPException):
    """The client left before the end of its body, or of a stream that it read. It needs no catching."""

    def __init__(self, detail: str = "The connection ended before the request body did.") -> None:
        super().__init__(400, detail)


def too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"The request body is larger than {limit} bytes.")
