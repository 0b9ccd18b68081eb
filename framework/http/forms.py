"""Forms, URL-encoded or multipart, read as they arrive."""

import asyncio
import re
import tempfile
from codecs import BOM_UTF8
from collections.abc import AsyncIterator
from io import BytesIO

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


class FormReader:
    """Reads one form, and owns its files until `close`."""

    def __init__(self, max_fields: int, max_files: int, max_text_size: int) -> None:
        self._max_fields, self._max_files, self._max_text_size = max_fields, max_files, max_text_size
        self._items: list[tuple[str, str | UploadFile]] = []
        self._uploads: list[UploadFile] = []
        self._fields = self._text_size = self._in_memory = 0

    async def read(self, content_type: str, body: AsyncIterator[bytes]) -> MultiDict[str | UploadFile]:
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
        return MultiDict(self._items)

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
        # No encoder leaves these unescaped, so they come from the editor that saved the body.
        for pair in _PAIR.finditer(bytes(content).removeprefix(BOM_UTF8).rstrip().replace(b"+", b" ")):
            self._count_field()
            key, _, value = pair[0].partition(b"=")
            name = decode_text(unescape(key), charset, "The name of a form field")
            self._add_text(name, unescape(value), charset)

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
        if len(self._uploads) == self._max_files:
            raise HTTPException(413, f"The form has more than {self._max_files} files.")
        self._uploads.append(UploadFile(filename, part.content_type or "application/octet-stream"))
        return self._uploads[-1]

    async def _end_part(self, part: MultipartSegment, upload: UploadFile | None, rest: bytearray) -> None:
        if not upload:
            self._add_text(part.name or "", rest, part.charset)
        elif upload.filename or upload.size or rest:  # a file input that was left empty has none of them
            await self._store(upload, rest)
            await upload.seek(0)
            self._items.append((part.name or "", upload))

    async def _store(self, upload: UploadFile, data: bytearray) -> None:
        upload.size += len(data)
        if isinstance(upload.file, BytesIO):
            if self._in_memory + len(data) <= _MEMORY:
                self._in_memory += upload.file.write(data)
                return
            data[:0] = upload.file.getvalue()
            upload.file = tempfile.TemporaryFile()  # noqa: SIM115 (it has no name, so no crash leaves it)
        await asyncio.to_thread(upload.file.write, data)

    def _add_text(self, name: str, value: bytes | bytearray, charset: str | None) -> None:
        self._items.append((name, decode_text(value, charset, f"The form field {name!r:.80}")))

    def _count_field(self) -> None:
        self._fields += 1
        if self._fields > self._max_fields:
            raise HTTPException(413, f"The form has more than {self._max_fields} fields.")

    def _count_text(self, size: int) -> None:
        self._text_size += size
        if self._text_size > self._max_text_size:
            raise HTTPException(413, f"The form has more than {self._max_text_size} bytes of text.")


def _filename(part: MultipartSegment) -> str | None:
    """The name of a part's file, made so that joining it to a directory cannot lead out of that."""
    name = part.filename
    if extended := parse_options(part.header("content-disposition"))[1].get("filename*"):
        charset, _, rest = extended.partition("'")  # RFC 8187, which .NET uses for names beyond ASCII
        name = decode_text(unescape(rest.partition("'")[2].encode()), charset, "A file's name")
    if name is None:
        return None
    name = _CONTROLS.sub("", _DIRECTORIES.split(name)[-1])
    return "" if name in (".", "..") else name
