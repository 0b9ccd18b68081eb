"""The standard WebSocket codec: frames are parsed by wsproto."""

from collections import deque
from typing import Any

from wsproto.extensions import Extension
from wsproto.frame_protocol import Frame, FrameProtocol, Opcode, ParseFailed, RsvBits

from framework.channel import ChannelHandlerContext
from framework.channel.decoder import CONTINUE
from framework.websocket.codecs.codec import WebSocketCodec
from framework.websocket.codecs.deflate import Deflate
from framework.websocket.messages import CLOSE, CONTINUATION, PING, TEXT, Close, Ping, Pong, ProtocolError

_NO_BITS = RsvBits(False, False, False)
_COMPRESSION_BIT = RsvBits(True, False, False)

_spare_parsers: deque[Any] = deque(maxlen=16)


class _BoundedDeflate(Extension):
    """A wsproto extension that applies our size limit and our permessage-deflate to each frame.

    wsproto's own extension inflates without bound, and corrupts a message that a ping interrupts.
    """

    name = "permessage-deflate"

    codec: WebSocketCodec  # the one that is using the parser
    _in_control_frame = _in_empty_frame = False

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
        may_compress = self.codec.deflate is not None and opcode != CONTINUATION
        self.codec.check_frame(opcode, may_compress and rsv.rsv1, payload_length)
        return _COMPRESSION_BIT if may_compress else _NO_BITS

    def frame_inbound_payload_data(self, proto: object, data: bytes) -> bytes:
        return data if self._in_control_frame or not data else self.codec.expand(data, False)

    def frame_inbound_complete(self, proto: object, fin: bool) -> bytes | None:
        if self._in_control_frame or not (fin or self._in_empty_frame):
            return None
        return self.codec.expand(b"", fin)


class WsprotoCodec(WebSocketCodec):
    """The parser is given one frame at a time, whose bytes stay in `buffer` until it is whole.

    So if this codec is replaced, the new one is handed the unparsed bytes from the start of a frame.

    A parser takes over a kilobyte, and holds no state between messages. A socket therefore has one only while
    a message is arriving, and then leaves it for the next socket that needs one.
    """

    __slots__ = ("parser", "_partial", "_fed")

    def __init__(self, max_size: int, deflate: Deflate | None) -> None:
        super().__init__(max_size, deflate)
        self.parser: Any = None
        self._partial: bytearray | None = None  # not a list, which empty fragments could grow without end
        self._fed = 0  # how much of the first frame in `buffer` the parser has had

    def handler_removed(self, ctx: ChannelHandlerContext) -> None:
        self.parser = None  # it refers back to this codec
        super().handler_removed(ctx)

    def decode(self, ctx: ChannelHandlerContext, buffer: bytearray) -> Any:
        if (available := len(buffer)) < 2 or available == self._fed:
            return None
        parser = self.parser or self._borrow_parser()
        size = _frame_size(buffer)
        parser.receive_bytes(bytes(buffer[self._fed : size]))
        if available >= size:
            del buffer[:size]
        self._fed = available if available < size else 0
        try:
            frames = list(parser.received_frames())
        except ParseFailed as error:
            raise ProtocolError(int(error.code), str(error)) from None
        if not frames:
            return None
        [frame] = frames
        message = self._control(frame) if frame.opcode >= CLOSE else self._assemble(frame)
        if self._partial is None and frame.opcode != CLOSE:  # after a Close, a parser reads no more
            self.parser = None
            del parser.extensions[0].codec
            _spare_parsers.append(parser)
        return message

    def _borrow_parser(self) -> Any:
        try:
            self.parser = _spare_parsers.pop()
        except IndexError:
            self.parser = FrameProtocol(client=False, extensions=[_BoundedDeflate()])
        self.parser.extensions[0].codec = self
        return self.parser

    def _assemble(self, frame: Frame) -> Any:
        piece: Any = frame.payload
        if frame.message_finished and self._partial is None:
            return piece
        whole = self._partial or bytearray()
        whole += piece.encode() if isinstance(piece, str) else piece
        self._partial = None if frame.message_finished else whole
        if not frame.message_finished:
            return CONTINUE
        return whole.decode() if frame.opcode == TEXT else bytes(whole)

    def _control(self, frame: Frame) -> Ping | Pong | Close:
        payload: Any = frame.payload
        if isinstance(payload, tuple):
            return Close(int(payload[0]), payload[1])
        return (Ping if frame.opcode == PING else Pong)(payload)


def _frame_size(buffer: bytearray) -> int:
    """The first frame's size, with header and mask. If the header is incomplete, it exceeds `len(buffer)`."""
    length = buffer[1] & 0x7F
    if length < 126:
        return 6 + length
    width = 2 if length == 126 else 8
    return 6 + width + int.from_bytes(buffer[2 : 2 + width])
