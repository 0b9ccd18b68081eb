"""Reading a chunked body (RFC 9112 section 7.1), for both HTTP codecs.

Neither library suits: h11 takes time quadratic in the length of a malformed line and ends trailers at a
bare LF, and httptools does not say where a body ended.
"""

import re
from enum import Enum, auto

from framework.channel.decoder import CONTINUE
from framework.http.errors import HTTPException
from framework.http.wire.messages import END_OF_BODY, BodyChunk

_TEXT = rb"[^\x00-\x08\x0a-\x1f\x7f]*"
_SIZE_LINE = re.compile(rb"([0-9A-Fa-f]{1,16})[ \t]*(?:;%b)?\r\n" % _TEXT)
_TRAILER = re.compile(rb"[-!#$%%&'*+.^_`|~0-9A-Za-z]+:%b\r\n" % _TEXT)
_FRAMING_PER_BYTE = 16  # a chunk of one byte needs five bytes of framing, so this is generous


class _Next(Enum):
    SIZE = auto()
    END_OF_CHUNK = auto()
    TRAILER = auto()


class ChunkedReader:
    """Chunk extensions and trailers are dropped.

    They do not count towards the size of the body, so they have a limit of their own: `max_padding` bytes,
    plus a few for each byte of the body.
    """

    __slots__ = ("_max_line", "_framing_budget", "_remaining", "_next")

    def __init__(self, max_padding: int) -> None:
        self._max_line = self._framing_budget = max_padding
        self._remaining = 0  # of the current chunk
        self._next = _Next.SIZE

    def decode(self, buffer: bytearray) -> object:
        """One step, as in `Decoder.decode`. Its messages are `BodyChunk`s and then `END_OF_BODY`."""
        if not buffer:
            return None
        if self._remaining:
            data = bytes(buffer[: self._remaining])
            del buffer[: len(data)]
            self._remaining -= len(data)
            self._framing_budget += _FRAMING_PER_BYTE * len(data)
            return BodyChunk(data)
        if self._next is _Next.END_OF_CHUNK and not b"\r\n".startswith(buffer[:2]):
            raise HTTPException(400, "A chunk of the body does not end where its size says.")
        line = self._take_line(buffer)
        return self._read_line(line) if line else None

    def _take_line(self, buffer: bytearray) -> bytearray:
        """Remove a line from the buffer and return it. The result is empty until a whole line is there."""
        longest = min(self._framing_budget, self._max_line)
        size = buffer.find(b"\n", 0, longest) + 1
        if not size and len(buffer) >= longest:
            raise HTTPException(400, "The chunked body has too many bytes of extensions or trailers.")
        self._framing_budget -= size
        line = buffer[:size]
        del buffer[:size]
        return line

    def _read_line(self, line: bytearray) -> object:
        if self._next is _Next.END_OF_CHUNK:
            self._next = _Next.SIZE
        elif self._next is _Next.SIZE:
            if not (match := _SIZE_LINE.fullmatch(line)):
                raise HTTPException(400, "A chunk must start with its size in hexadecimal, and CRLF.")
            self._remaining = int(match[1], 16)
            self._next = _Next.END_OF_CHUNK if self._remaining else _Next.TRAILER
        elif line == b"\r\n":
            return END_OF_BODY
        elif not _TRAILER.fullmatch(line):
            raise HTTPException(400, "The chunked body has a malformed trailer.")
        return CONTINUE
