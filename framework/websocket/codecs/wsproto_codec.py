"""The standard WebSocket codec: frames are parsed by wsproto."""

from typing import Any, cast

from wsproto.extensions import Extension
from wsproto.frame_protocol import Frame, FrameProtocol, Opcode, ParseFailed, RsvBits

from framework.channel import ChannelHandlerContext
from framework.channel.decoder import CONTINUE
from framework.websocket.codecs.codec import WebSocketCodec
from framework.websocket.codecs.deflate import Deflate
from framework.websocket.messages import CLOSE, CONTINUATION, PING, TEXT, Close, Ping, Pong, ProtocolError

_NO_BITS = RsvBits(False, False, False)
_COMPRESSION_BIT = RsvBits(True, False, False)


class _BoundedDeflate(Extension):
    """Our permessage-deflate, and our size limit, which needs the same view of each frame.

    wsproto's own extension inflates without bound, and corrupts a message that a ping interrupts.
    """

    name = "permessage-deflate"

    def __init__(self, codec: WebSocketCodec) -> None:
        self._codec = codec
        self._in_control_frame = self._in_empty_frame = False

    def enabled(self) -> bool:
        return True

    def offer(self) -> bool:
        return False

    def frame_inbound_header(
        self, proto: object, opcode: Opcode, rsv: RsvBits, payload_length: int
    ) -> RsvBits:
        self._in_control_frame, self._in_empty_frame = opcode >= CLOSE, not payload_length
        if self._in_control_frame:
            return _NO_BITS
        may_compress = self._codec.deflate is not None and opcode != CONTINUATION
        self._codec.check_frame(opcode, may_compress and rsv.rsv1, payload_length)
        return _COMPRESSION_BIT if may_compress else _NO_BITS

    def frame_inbound_payload_data(self, proto: object, data: bytes) -> bytes:
        return data if self._in_control_frame or not data else self._codec.expand(data, False)

    def frame_inbound_complete(self, proto: object, fin: bool) -> bytes | None:
        if self._in_control_frame or not (fin or self._in_empty_frame):
            return None
        return self._codec.expand(b"", fin)


class WsprotoCodec(WebSocketCodec):
    __slots__ = ("_parser", "_partial")

    def __init__(self, max_size: int, deflate: Deflate | None) -> None:
        super().__init__(max_size, deflate)
        self._parser = FrameProtocol(client=False, extensions=[_BoundedDeflate(self)])
        self._partial = bytearray()  # not a list of pieces, which empty fragments could grow without end

    def decode(self, ctx: ChannelHandlerContext, buffer: bytearray) -> Any:
        if buffer:
            self._parser.receive_bytes(cast(bytes, buffer))
            buffer.clear()
        try:
            for frame in self._parser.received_frames():
                if frame.message_finished and not self._partial and frame.opcode < CLOSE:
                    return frame.payload
                return self._control(frame) if frame.opcode >= CLOSE else self._assemble(frame)
        except ParseFailed as error:
            raise ProtocolError(int(error.code), str(error)) from None
        return None

    def _assemble(self, frame: Frame) -> Any:
        piece = cast(str | bytes, frame.payload)
        self._partial += piece.encode() if isinstance(piece, str) else piece
        if not frame.message_finished:
            return CONTINUE
        whole, self._partial = self._partial, bytearray()
        return whole.decode() if frame.opcode == TEXT else bytes(whole)

    def _control(self, frame: Frame) -> Ping | Pong | Close:
        if isinstance(frame.payload, tuple):
            return Close(int(frame.payload[0]), frame.payload[1])
        return (Ping if frame.opcode == PING else Pong)(cast(bytes, frame.payload))
