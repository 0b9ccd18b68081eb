"""The fast WebSocket codec. It cuts ordinary frames straight from the buffer, and unmasks them in C.

A frame is ordinary if it is a ping, a pong or a whole message, and its header is correct (RFC 6455 section
5.2). Fragments, Close frames and anything malformed go to wsproto, so both codecs accept the same input.
"""

from typing import Any

from websockets.speedups import apply_mask

from framework.channel import ChannelHandlerContext
from framework.websocket.codecs.codec import COMPRESSED, FIN
from framework.websocket.codecs.wsproto_codec import WsprotoCodec
from framework.websocket.messages import BINARY, INVALID_DATA, PING, PONG, TEXT, Ping, Pong, ProtocolError

_OPCODE, _MASKED = 0x0F, 0x80
# Values of a frame's first byte.
_WHOLE_TEXT = FIN | TEXT
_WHOLE = (_WHOLE_TEXT, FIN | BINARY)
_WHOLE_COMPRESSED = (FIN | COMPRESSED | TEXT, FIN | COMPRESSED | BINARY)
_CONTROL: dict[int, type[Ping | Pong]] = {FIN | PING: Ping, FIN | PONG: Pong}


class FastCodec(WsprotoCodec):
    __slots__ = ()

    def decode_lone(self, data: bytes) -> str | bytes | None:
        size = len(data)
        if size < 6 or data[0] not in _WHOLE or self.parser or size > self.max_size:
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
        # `least` is the smallest length that needs this form. An unmasked frame gets a negative `length`.
        first, length, start, least = buffer[0], buffer[1] - _MASKED, 6, 0
        if length >= 126:
            start, least = (8, 126) if length == 126 else (14, 65536)
            if available < start - 4:
                return None
            length = int.from_bytes(buffer[2 : start - 4])
        compressed = self.deflate is not None and first in _WHOLE_COMPRESSED
        ordinary = compressed or first in _WHOLE or (first in _CONTROL and not least)
        if self.parser or not ordinary or not least <= length <= self.max_size:
            return super().decode(ctx, buffer)
        end = start + length
        if available < end:
            return None
        payload: bytes = apply_mask(memoryview(buffer)[start:end], buffer[start - 4 : start])
        del buffer[:end]
        if compressed:
            self.check_frame(first & _OPCODE, True, length)
            payload = self.expand(payload, True)
        elif first in _CONTROL:
            return _CONTROL[first](payload)
        return _text(payload) if first & _OPCODE == TEXT else payload


def _text(payload: bytes) -> str:
    try:
        return payload.decode()
    except UnicodeDecodeError:
        raise ProtocolError(INVALID_DATA, "Text must be UTF-8.") from None
