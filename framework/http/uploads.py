"""An uploaded file, in memory while it is small and in a nameless temporary file after that."""

import asyncio
from collections.abc import Callable
from io import BytesIO
from typing import IO, TypeVar

from framework.typed.shapes import File

Result = TypeVar("Result")


class UploadFile(File):
    """A file from a form, which lasts until the response has been sent.

    `filename` and `content_type` are the client's claims; the name comes without its directories.
    `file` is an ordinary binary file, for plain `def` handlers and libraries.
    """

    __slots__ = ("filename", "content_type", "size", "file")

    def __init__(self, filename: str, content_type: str) -> None:
        self.filename = filename
        self.content_type = content_type
        self.size = 0
        self.file: IO[bytes] = BytesIO()

    def __repr__(self) -> str:
        return f"<UploadFile {self.filename!r}, {self.size} bytes>"

    async def read(self, size: int = -1) -> bytes:
        return await self._call(self.file.read, size)

    async def seek(self, offset: int) -> None:
        await self._call(self.file.seek, offset)

    async def close(self) -> None:
        """Free it before the request ends, which otherwise does so."""
        await asyncio.to_thread(self.file.close)

    async def _call(self, method: Callable[[int], Result], number: int) -> Result:
        return method(number) if isinstance(self.file, BytesIO) else await asyncio.to_thread(method, number)
