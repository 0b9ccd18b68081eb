"""The `codec` stage of a WebSocket. A subclass adds the frame parser, as its `decode` method.

A parser calls `check_frame` with each data frame's header, and passes the payload through `expand`. So the
size limit and decompression are the same for every parser. Invalid input raises `ProtocolError`.
"""

import logging
import struct
from typing import Any

from framework.channel import Channel, ChannelHandlerContext, Decoder
from framework.throttle import ThrottledWarning
from framework.websocket.codecs.deflate import MIN_SIZE, WINDOW_BITS, Deflate, compress_alone
from framework.websocket.messages import (
    BINARY,
    CLOSE,
    CONTINUATION,
    NO_CODE,
    PING,
    PONG,
    TEXT,
    TOO_BIG,
    Broadcast,
    Close,
    Ping,
    Pong,
    ProtocolError,
)

FIN, COMPRESSED = 0x80, 0x40
MAX_EMPTY_FRAGMENTS = 1024  # in one message, which the size limit alone would let go on for ever

_warn_too_big = ThrottledWarning(
    logging.getLogger("framework.websocket"),
    "Closed a WebSocket for a message over %d bytes (--ws-max-size).",
)

_short_header = struct.Struct("!BB").pack
_medium_header = struct.Struct("!BBH").pack
_long_header = struct.Struct("!BBQ").pack


def encode_frame(kind: int, payload: bytes) -> bytes:
    """A final, unmasked frame (RFC 6455 section 5.2). `kind` is an opcode, perhaps with `COMPRESSED`."""
    size = len(payload)
    if size < 126:
        return _short_header(FIN | kind, size) + payload
    if size < 65536:
        return _medium_header(FIN | kind, 126, size) + payload
    return _long_header(FIN | kind, 127, size) + payload


class WebSocketCodec(Decoder):
    __slots__ = ("max_size", "deflate", "_compressed", "_size", "_received", "_empty")

    def __init__(self, max_size: int, deflate: Deflate | None) -> None:
        super().__init__()
        self.max_size = max_size
        self.deflate = deflate
        self._compressed = False
        self._size = 0  # bytes of the current message so far, after decompression
        self._received = 0  # the same, before decompression
        self._empty = 0  # empty fragments in the current message

    def handler_removed(self, ctx: ChannelHandlerContext) -> None:
        self.deflate = None  # free zlib's large state now, as something may still refer to this codec
        super().handler_removed(ctx)

    # Inbound

    def check_frame(self, opcode: int, compressed: bool, length: int) -> None:
        """Refuse an oversized message from a frame's header alone. It may be called twice for a frame."""
        if opcode != CONTINUATION:
            self._compressed = compressed
        growth = self.max_size // 7 + 64 if self._compressed else 0  # deflate can enlarge its input
        if self._received + length > self.max_size + growth:
            raise self._too_big()

    def expand(self, data: bytes, last: bool) -> bytes:
        """Return the next piece of a message's payload, decompressed if need be. Enforces the size limit."""
        if last:
            self._received = self._empty = 0
        elif data:
            self._received += len(data)
        else:
            self._empty += 1
            if self._empty > MAX_EMPTY_FRAGMENTS:
                raise ProtocolError(TOO_BIG, f"A message has over {MAX_EMPTY_FRAGMENTS} empty fragments.")
        if self._compressed and self.deflate:
            data = self.deflate.inflate(data, last, self.max_size - self._size)
        size = self._size + len(data)
        if size > self.max_size:
            raise self._too_big()
        self._size = 0 if last else size
        return data

    def _too_big(self) -> ProtocolError:
        _warn_too_big(self.max_size)
        return ProtocolError(TOO_BIG, f"A message is larger than {self.max_size} bytes.")

    # Outbound

    def write(self, ctx: ChannelHandlerContext, message: Any) -> None:
        if isinstance(message, str):
            opcode, payload = TEXT, message.encode()
        elif isinstance(message, Broadcast):
            ctx.write_on_loop(self.shared_frame(message))
            return
        elif isinstance(message, bytes):
            opcode, payload = BINARY, message
        else:
            ctx.write(_control_frame(message))
            return
        if self.deflate and len(payload) >= MIN_SIZE:
            opcode, payload = opcode | COMPRESSED, self.deflate.compress(payload)
        ctx.write_on_loop(encode_frame(opcode, payload))

    @property
    def shares_compression(self) -> bool:
        """Whether the peer can read `compressed_frame`s. It cannot if it asked for a smaller window."""
        return self.deflate is not None and self.deflate.send_bits == WINDOW_BITS

    def shared_frame(self, message: Broadcast) -> bytes:
        if self.deflate and len(message.data) >= MIN_SIZE and self.shares_compression:
            self.deflate.reset_context()
            return compressed_frame(message)
        return plain_frame(message)


def sole_codec(channel: Channel) -> WebSocketCodec | None:
    """The channel's codec, if it is ours and is the only encoder. A ready-made frame can then bypass it."""
    codec = channel.sole_encoder
    return codec if isinstance(codec, WebSocketCodec) and type(codec).write is WebSocketCodec.write else None


def plain_frame(message: Broadcast) -> bytes:
    if not message.frame:
        message.frame = encode_frame(*_payload(message.data))
    return message.frame


def compressed_frame(message: Broadcast) -> bytes:
    """Compress a message once for many sockets. Call `Deflate.reset_context` for each that is sent it."""
    if not message.compressed_frame:
        opcode, payload = _payload(message.data)
        message.compressed_frame = encode_frame(opcode | COMPRESSED, compress_alone(payload))
    return message.compressed_frame


def _payload(data: str | bytes) -> tuple[int, bytes]:
    return (TEXT, data.encode()) if isinstance(data, str) else (BINARY, data)


def _control_frame(message: object) -> bytes:
    match message:
        case Ping(payload) | Pong(payload) if len(payload) <= 125:
            return encode_frame(PING if isinstance(message, Ping) else PONG, payload)
        case Close(code, reason):
            fitted = reason.encode(errors="replace")[:123].decode(errors="ignore").encode()
            return encode_frame(CLOSE, b"" if code == NO_CODE else code.to_bytes(2) + fitted)
    raise TypeError(f"A WebSocket carries str or bytes, not {message!r:.60}. For JSON, use send_json().")
