"""What travels between the `codec` and `handler` stages of a WebSocket, in both directions.

A whole text message is a `str` and a whole binary message is `bytes`. The rest are defined here.
"""

from dataclasses import dataclass

CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG = 0x0, 0x1, 0x2, 0x8, 0x9, 0xA

NORMAL = 1000
GOING_AWAY = 1001
PROTOCOL_ERROR = 1002
NO_CODE = 1005  # a Close frame without a code; never on the wire
DROPPED = 1006  # no Close frame at all; never on the wire
INVALID_DATA = 1007
POLICY_VIOLATION = 1008
TOO_BIG = 1009
INTERNAL_ERROR = 1011
RESTARTING = 1012
TRY_AGAIN_LATER = 1013


def may_be_sent(code: int) -> bool:
    """RFC 6455 section 7.4, with the codes that IANA has added since."""
    return 1000 <= code <= 1003 or 1007 <= code <= 1014 or 3000 <= code <= 4999


@dataclass(slots=True)
class Ping:
    payload: bytes = b""


@dataclass(slots=True)
class Pong:
    payload: bytes = b""


@dataclass(slots=True)
class Close:
    code: int
    reason: str = ""


class Broadcast:
    """An outbound message for many sockets. Its frame is built once, and cached here for all of them."""

    __slots__ = ("data", "frame", "compressed_frame")

    def __init__(self, data: str | bytes) -> None:
        self.data = data
        self.frame = self.compressed_frame = b""


class ProtocolError(Exception):
    """The peer violated the protocol or a limit. The connection is closed with `code`."""

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(reason)
        self.code = code
