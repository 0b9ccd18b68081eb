"""The frames of a response, as bytes (RFC 9113 sections 6.1, 6.2 and 6.10; RFC 7541).

h2's own frame objects would be a fifth of a request's cost. Fields are written without the dynamic table or
Huffman's code, so a head is about as large as in HTTP/1. hpack's encoder would let the client choose the
size of that table, and takes quadratic time over a long value.
"""

import struct
from functools import lru_cache

from hpack.hpack import encode_integer
from hpack.table import HeaderTable

from framework.http.http2.frames import CONTINUATION, DATA, END_HEADERS, END_STREAM, HEADERS, MAX_FRAME_SIZE
from framework.http.mappings import Fields

_NO_TABLE = b"\x20"  # sets the dynamic table's size to 0, which suits whatever limit the client has set
_STATIC_NAMES = {name: index for index, (name, _) in enumerate(HeaderTable.STATIC_TABLE, 1)}
_header = struct.Struct("!IBI").pack


def data_frame(stream_id: int, data: bytes, last: bool) -> bytes:
    return _header(len(data) << 8 | DATA, END_STREAM * last, stream_id) + data


def head_frames(stream_id: int, fields: Fields, last: bool) -> bytes:
    block = _NO_TABLE + b"".join([_name(name) + _length(len(value)) + value for name, value in fields])
    kind, flags, frames = HEADERS, END_STREAM * last, b""
    while len(block) > MAX_FRAME_SIZE:
        frames += _header(MAX_FRAME_SIZE << 8 | kind, flags, stream_id) + block[:MAX_FRAME_SIZE]
        kind, flags, block = CONTINUATION, 0, block[MAX_FRAME_SIZE:]
    return frames + _header(len(block) << 8 | kind, flags | END_HEADERS, stream_id) + block


@lru_cache(maxsize=256)
def _name(name: bytes) -> bytes:
    """The start of a literal field without indexing (RFC 7541 section 6.2.2)."""
    index = _STATIC_NAMES.get(name)
    return bytes(encode_integer(index, 4)) if index else b"\0" + _length(len(name)) + name


@lru_cache(maxsize=256)
def _length(length: int) -> bytes:
    return bytes(encode_integer(length, 7))
