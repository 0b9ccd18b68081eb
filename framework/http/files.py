"""A file as a response. It is opened when the response is prepared, and closed when the request ends."""

from __future__ import annotations

import errno
import mimetypes
import os
import re
import stat
from collections.abc import AsyncGenerator, Mapping
from email.utils import formatdate
from io import FileIO
from itertools import dropwhile
from urllib.parse import quote

from framework.channel.stream import FileRegion
from framework.http.conditions import is_unchanged, wanted_range
from framework.http.errors import HTTPException
from framework.http.request import Request
from framework.http.responses import Response, StreamingResponse
from framework.threads import FILES, run_in_thread

_SMALL = 64 * 1024  # up to this, a file is read as it is opened and sent with its head
_PIECE = 256 * 1024
_ABSENT = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.ENXIO}
_NOT_PLAIN = re.compile(r'[^ -~]|["\\%/]')
# Browsers are strict about these, and what `mimetypes` says of them depends on the system.
_WEB_TYPES = {
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".webp": "image/webp",
    ".woff2": "font/woff2",
}


class FileResponse(StreamingResponse):
    """A file, with conditional requests and ranges. With `filename`, browsers save it under that name.

    With `directory`, `path` is relative to it and may come from a client: nothing outside is ever sent.
    A missing file is a 404.
    """

    _file: FileIO | None = None
    _part = range(0)

    def __init__(
        self,
        path: str | os.PathLike[str],
        status_code: int = 200,
        headers: Mapping[str, str] | None = None,
        media_type: str | None = None,
        *,
        filename: str | None = None,
        directory: str | os.PathLike[str] | None = None,
    ) -> None:
        self.path, self._directory = os.fspath(path), directory
        guess = media_type or guess_type(filename or "") or guess_type(self.path)
        super().__init__((), status_code, headers, guess or "application/octet-stream")
        if filename is not None:
            self.headers.setdefault("content-disposition", _attachment(filename))

    async def prepare(self, request: Request) -> Response:
        if self._file:
            return self
        file, info, content = await run_in_thread(_open, self.path, self._directory, limit=FILES)
        request.work.exits.callback(file.close)
        response, size = self.copy(), info.st_size if content is None else len(content)
        response._file, response._part = file, range(size)
        if self.status_code == 200 and request.method in ("GET", "HEAD"):
            response._negotiate(request, info)
        part, headers = response._part, response.headers
        if response.status_code == 304:
            del headers["content-type"]
            return Response(None, 304, headers)
        if content is not None:
            return Response(content[part.start : part.stop], response.status_code, headers)
        headers["content-length"] = str(len(part))
        return response

    def _negotiate(self, request: Request, info: os.stat_result) -> None:
        headers, size = self.headers, len(self._part)
        etag = headers.setdefault("etag", f'"{info.st_mtime_ns:x}-{size:x}"')
        modified = headers.setdefault("last-modified", formatdate(info.st_mtime, usegmt=True))
        headers["accept-ranges"] = "bytes"
        if is_unchanged(request.headers, etag, modified):
            self.status_code = 304
        elif request.method == "GET" and (part := wanted_range(request.headers, etag, modified, size)):
            self.status_code, self._part = 206, part
            headers["content-range"] = f"bytes {part.start}-{part.stop - 1}/{size}"

    async def pieces(self, zero_copy: bool) -> AsyncGenerator[bytes | FileRegion, None]:
        if not self._file:
            raise RuntimeError("A FileResponse has no body until it has been prepared for a request.")
        descriptor, offset, end = self._file.fileno(), self._part.start, self._part.stop
        if zero_copy:  # the channel gets a descriptor of its own, as it may need it after the request's end
            yield FileRegion(FileIO(os.dup(descriptor)), offset, end - offset)
            return
        while offset < end:
            data = await run_in_thread(os.pread, descriptor, min(_PIECE, end - offset), offset, limit=FILES)
            if not data:
                raise OSError(f"{self.path} shrank while it was being sent.")
            offset += len(data)
            yield data


def resolve_inside(directory: str | os.PathLike[str], relative: str) -> str:
    """Where `relative` leads, through any symbolic links. Raises a 404 unless that is inside `directory`."""
    try:
        root = os.path.realpath(directory)  # resolved each time, as a deploy may point a link elsewhere
        path = os.path.realpath(os.path.join(root, relative), strict=True)
    except (OSError, ValueError):
        raise HTTPException(404) from None
    if os.path.commonpath((root, path)) != root:
        raise HTTPException(404)
    return path


def _open(path: str, directory: str | os.PathLike[str] | None) -> tuple[FileIO, os.stat_result, bytes | None]:
    """The open file, its status, and its content if it is small."""
    # A program may well start a path with `../`. Further on, `..` is how a client's text leaves a folder.
    if ".." in dropwhile("..".__eq__, path.split("/")):
        raise HTTPException(404, "The path of a file may have '..' only at its start.")
    if directory is not None:
        path = resolve_inside(directory, path)
    try:
        # Without O_NONBLOCK, opening a named pipe would wait for a writer.
        file = FileIO(path, opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK))
    except PermissionError:
        raise HTTPException(403, "The server may not read this file.") from None
    except (OSError, ValueError) as error:  # a NUL in the path is a ValueError
        if isinstance(error, OSError) and error.errno not in _ABSENT:
            raise
        raise HTTPException(404) from None
    info = os.fstat(file.fileno())
    if stat.S_ISREG(info.st_mode) and info.st_size > _SMALL:
        return file, info, None
    with file:
        if not stat.S_ISREG(info.st_mode):
            raise HTTPException(404)
        return file, info, file.read(info.st_size)


def guess_type(name: str) -> str | None:
    suffix = os.path.splitext(name)[1].lower()
    media_type, compression = mimetypes.guess_type(f"file{suffix}")
    return None if compression else _WEB_TYPES.get(suffix, media_type)  # a .tgz is not sent as a .tar


def _attachment(filename: str) -> str:
    """A Content-Disposition (RFC 6266) with an ASCII name for every client, and the exact one in UTF-8."""
    plain = _NOT_PLAIN.sub("_", filename)
    exact = "" if plain == filename else f"; filename*=UTF-8''{quote(filename, safe='', errors='replace')}"
    return f'attachment; filename="{plain}"{exact}'
