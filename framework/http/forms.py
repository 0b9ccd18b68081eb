"""Forms, URL-encoded or multipart, read as they arrive."""

import asyncio
import re
import tempfile
from codecs import BOM_UTF8
from collections.abc import AsyncIterator
from io import BytesIO
from typing import Any, NamedTuple

from multipart import MultipartError, MultipartSegment, ParserLimitReached, PushMultipartParser  # type: ignore[import-untyped]

from framework.http.errors import HTTPException
from framework.http.mappings import MultiDict
from framework.http.media import decode_text, parse_options
from framework.http.uploads import UploadFile
from framework.http.url import unescape

URLENCODED = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"

_MEMORY = 1024**2  # for all the files of a form together; also how much is gathered for one write to disk
_PAIR = re.compile(rb"[^&]+")
_DIRECTORIES = re.compile(r"[/\\]")
_CONTROLS = re.compile(r"[\x00-\x1f\x7f]")


class _Text(NamedTuple):
    """The value of a field that is not a file, as it was sent."""

    data: bytes
    charset: str | None


class FormData(MultiDict[Any]):
    """A form's values, each a `str` or an `UploadFile`.

    Text is decoded when it is read, so a badly encoded field is an error only to a handler that takes it.
    """

    __slots__ = ()

    def __getitem__(self, name: str) -> str | UploadFile:
        return self._decoded(name, super().__getitem__(name))

    def getlist(self, name: str) -> list[str | UploadFile]:
        return [self._decoded(name, value) for value in super().getlist(name)]

    def multi_items(self) -> list[tuple[str, str | UploadFile]]:
        return [(name, self._decoded(name, value)) for name, value in self._items]

    def _decoded(self, name: str, value: _Text | UploadFile) -> str | UploadFile:
        if isinstance(value, UploadFile):
            return value
        charset = value.charset
        # HTML lets a form declare its charset in a field named _charset_ (RFC 7578, section 4.6).
        if not charset and isinstance(declared := self._values.get("_charset_", [None])[-1], _Text):
            charset = declared.data[:40].decode("latin-1")
        return decode_text(value.data, charset, f"The form field {name!r:.80}")


class FormReader:
    """Reads one form. Its uploaded files stay open until `close` is called."""

    def __init__(self, max_fields: int, max_files: int, max_text_size: int) -> None:
        self._max_fields, self._max_files, self._max_text_size = max_fields, max_files, max_text_size
        self._items: list[tuple[str, _Text | UploadFile]] = []
        self._uploads: list[UploadFile] = []
        self._fields = self._text_size = self._in_memory = 0

    async def read(self, content_type: str, body: AsyncIterator[bytes]) -> FormData:
        media_type, options = parse_options(content_type)
        if media_type == URLENCODED:
            await self._read_urlencoded(body, options.get("charset"))
        elif media_type == MULTIPART:
            try:
                await self._read_multipart(body, options.get("boundary"))
            except MultipartError as error:
                status = 413 if isinstance(error, ParserLimitReached) else 400
                raise HTTPException(status, f"The multipart form cannot be read: {error.args[0]}.") from None
        elif await anext(body, None):
            sent = f"not {media_type:.80}" if media_type else "and the request has no Content-Type"
            raise HTTPException(415, f"The body must be a form, {URLENCODED} or {MULTIPART}, {sent}.")
        return FormData(self._items)

    def close(self) -> None:
        for upload in self._uploads:
            if upload.size > 16 * _MEMORY:  # freeing a large file's pages would hold the loop up
                asyncio.get_running_loop().run_in_executor(None, upload.file.close)
            else:
                upload.file.close()

    async def _read_urlencoded(self, body: AsyncIterator[bytes], charset: str | None) -> None:
        content = bytearray()
        async for data in body:
            self._count_text(len(data))
            content += data
        # Encoders escape a byte order mark and trailing whitespace, so bare ones come from a text editor.
        for pair in _PAIR.finditer(bytes(content).removeprefix(BOM_UTF8).rstrip().replace(b"+", b" ")):
            self._count_field()
            key, _, value = pair[0].partition(b"=")
            name = decode_text(unescape(key), charset, "The form", errors="replace")
            self._items.append((name, _Text(unescape(value), charset)))

    async def _read_multipart(self, body: AsyncIterator[bytes], boundary: str | None) -> None:
        if not boundary:
            advice = "Let the client library set that header"
            raise HTTPException(400, f"The Content-Type {MULTIPART} names no boundary. {advice}.")
        pending = bytearray()
        upload: UploadFile | None = None
        with PushMultipartParser(boundary) as parser:
            async for data in body:
                for event in parser.parse(data):
                    if isinstance(event, MultipartSegment):
                        part, upload = event, self._start_part(event)
                    elif event:
                        pending += event
                        if not upload:
                            self._count_text(len(event))
                        elif len(pending) >= _MEMORY:
                            await self._store(upload, pending)
                            pending = bytearray()
                    else:
                        await self._end_part(part, upload, pending)
                        pending = bytearray()

    def _start_part(self, part: MultipartSegment) -> UploadFile | None:
        if (filename := _filename(part)) is None:
            self._count_field()
            return None
        self._uploads.append(UploadFile(filename, part.content_type or "application/octet-stream"))
        if filename:  # without a name, it may turn out to be a file input that was left empty
            self._check_file_count()
        return self._uploads[-1]

    async def _end_part(self, part: MultipartSegment, upload: UploadFile | None, rest: bytearray) -> None:
        if not upload:
            self._items.append((part.name or "", _Text(bytes(rest), part.charset)))
        elif upload.filename or upload.size or rest:
            self._check_file_count()
            await self._store(upload, rest)
            await upload.seek(0)
            self._items.append((part.name or "", upload))
        else:  # an unused file input sends no name and no data, and counts as a blank field
            self._uploads.pop()
            self._count_field()

    async def _store(self, upload: UploadFile, data: bytearray) -> None:
        upload.size += len(data)
        if isinstance(upload.file, BytesIO):
            if self._in_memory + len(data) <= _MEMORY:
                self._in_memory += upload.file.write(data)
                return
            data[:0] = upload.file.getvalue()
            upload.file = tempfile.TemporaryFile()  # noqa: SIM115 (it has no name, so no crash leaves it)
        await asyncio.to_thread(upload.file.write, data)

    def _check_file_count(self) -> None:
        if len(self._uploads) > self._max_files:
            raise HTTPException(413, f"The form has more than {self._max_files} files.")

    def _count_field(self) -> None:
        self._fields += 1
        if self._fields > self._max_fields:
            raise HTTPException(413, f"The form has more than {self._max_fields} fields.")

    def _count_text(self, size: int) -> None:
        self._text_size += size
        if self._text_size > self._max_text_size:
            raise HTTPException(413, f"The form has more than {self._max_text_size} bytes of text.")


def _filename(part: MultipartSegment) -> str | None:
    """The part's file name without directories, so that it is safe to join to a directory's path."""
    name = part.filename
    if extended := parse_options(part.header("content-disposition"))[1].get("filename*"):
        charset, _, rest = extended.partition("'")  # RFC 8187, which .NET uses for names beyond ASCII
        name = decode_text(unescape(rest.partition("'")[2].encode()), charset, "A file's name")
    if name is None:
        return None
    name = _CONTROLS.sub("", _DIRECTORIES.split(name)[-1])
    return "" if name in (".", "..") else name
