"""The fast WebSocket codec: whole frames cut straight from the buffer, and unmasked in C (RFC 6455, 5.2)."""

from typing import Any

from websockets.speedups import apply_mask

from framework.channel import ChannelHandlerContext
from framework.channel.decoder import CONTINUE
from framework.websocket.codecs.codec import COMPRESSED, FIN, WebSocketCodec
from framework.websocket.codecs.deflate import Deflate
from framework.websocket.messages import (
    BINARY,
    CLOSE,
    CONTINUATION,
    INVALID_DATA,
    NO_CODE,
    PING,
    PONG,
    PROTOCOL_ERROR,
    TEXT,
    Close,
    Ping,
    Pong,
    ProtocolError,
    may_be_sent,
)

_OPCODE, _RESERVED, _MASKED = 0x0F, 0x70, 0x80
_WHOLE_TEXT = FIN | TEXT
_WHOLE = (_WHOLE_TEXT, FIN | BINARY)  # the first byte of a message that is one plain frame


class FastCodec(WebSocketCodec):
    __slots__ = ("_opcode", "_partial")

    def __init__(self, max_size: int, deflate: Deflate | None) -> None:
        super().__init__(max_size, deflate)
        self._opcode = 0  # of a fragmented message in progress
        self._partial = bytearray()

    def decode_lone(self, data: bytes) -> str | bytes | None:
        size = len(data)
        if size < 6 or data[0] not in _WHOLE or self._opcode or size > self.max_size:
            return None
        if size < 6 + 126 and data[1] == _MASKED + size - 6:
            payload: bytes = apply_mask(data[6:], data[2:6])
        elif size >= 8 + 126 and data[1] == _MASKED + 126 and (data[2] << 8) + data[3] == size - 8:
            payload = apply_mask(memoryview(data)[8:], data[4:8])
        else:
            return None
        return _text(payload) if data[0] == _WHOLE_TEXT else payload

    def decode(self, ctx: ChannelHandlerContext, buffer: bytearray) -> Any:
        available = len(buffer)
        if available < 2:
            return None
        first, length, start = buffer[0], buffer[1] - _MASKED, 6
        if length < 0:
            raise ProtocolError(PROTOCOL_ERROR, "A client's frames must be masked.")
        if length >= 126:
            start, least = (8, 126) if length == 126 else (14, 65536)
            if available < start - 4:
                return None
            length = int.from_bytes(buffer[2 : start - 4])
            if not least <= length < 2**63:
                raise ProtocolError(PROTOCOL_ERROR, "A frame's length must be in its shortest form.")
        simple = first in _WHOLE and not self._opcode and length <= self.max_size
        if not simple:
            self._check_header(first, length)
        end = start + length
        if available < end:
            return None
        payload: bytes = apply_mask(memoryview(buffer)[start:end], buffer[start - 4 : start])
        del buffer[:end]
        if simple:
            return _text(payload) if first == _WHOLE_TEXT else payload
        return _control(first & _OPCODE, payload) if first & CLOSE else self._assemble(first, payload)

    def _check_header(self, first: int, length: int) -> None:
        opcode = first & _OPCODE
        if opcode not in (CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG):
            raise ProtocolError(PROTOCOL_ERROR, f"{opcode:#x} is not an opcode.")
        if first & _RESERVED & ~(COMPRESSED if self.deflate and opcode in (TEXT, BINARY) else 0):
            raise ProtocolError(PROTOCOL_ERROR, "A frame has a reserved bit set.")
        if opcode >= CLOSE:
            if length > 125 or not first & FIN:
                raise ProtocolError(PROTOCOL_ERROR, "A control frame must be whole and at most 125 bytes.")
        elif (opcode == CONTINUATION) != bool(self._opcode):
            raise ProtocolError(PROTOCOL_ERROR, "The fragments of a message are out of order.")
        else:
            self.check_frame(opcode, bool(first & COMPRESSED), length)

    def _assemble(self, first: int, payload: bytes) -> Any:
        self._opcode = self._opcode or first & _OPCODE
        self._partial += self.expand(payload, bool(first & FIN))
        if not first & FIN:
            return CONTINUE
        opcode, whole, self._opcode, self._partial = self._opcode, self._partial, 0, bytearray()
        return _text(whole) if opcode == TEXT else bytes(whole)


def _text(payload: bytes | bytearray) -> str:
    try:
        return payload.decode()
    except UnicodeDecodeError:
        raise ProtocolError(INVALID_DATA, "Text must be UTF-8.") from None


def _control(opcode: int, payload: bytes) -> Ping | Pong | Close:
    if opcode != CLOSE:
        return Ping(payload) if opcode == PING else Pong(payload)
    if not payload:
        return Close(NO_CODE)
    if not may_be_sent(code := int.from_bytes(payload[:2])):
        raise ProtocolError(PROTOCOL_ERROR, f"{code} is not a close code.")
    return Close(code, _text(payload[2:]))
