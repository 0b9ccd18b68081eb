"""permessage-deflate (RFC 7692): negotiation, and compression within fixed bounds of memory."""

import re
import threading
import weakref
import zlib
from collections import deque
from collections.abc import Iterable

from framework.websocket.messages import INVALID_DATA, ProtocolError

# docs/compression.md gives the reasons for these values.
WINDOW_BITS = 11
MEMORY_LEVEL = 4
LEVEL = 3
MIN_SIZE = 128
MAX_COMPRESSORS = 512  # kept on one loop

# Every flushed block ends with these bytes, which are left off on the wire (RFC 7692 section 7.2.1).
_TAIL = b"\x00\x00\xff\xff"
_PARAMETER = re.compile(
    r"(?P<flag>(?:server|client)_no_context_takeover|client_max_window_bits)"
    r"""|(?P<name>(?:server|client)_max_window_bits)\s*=\s*(?P<quote>"?)(?P<bits>[89]|1[0-5])(?P=quote)"""
)


class _CompressorOwners(threading.local):
    """The sockets of this loop that have a compressor, oldest first."""

    def __init__(self) -> None:
        self.queue: deque[weakref.ref[Deflate]] = deque()


_owners = _CompressorOwners()


def _new_compressor(bits: int, window: bytes = b"") -> "zlib._Compress":
    return zlib.compressobj(LEVEL, zlib.DEFLATED, -bits, MEMORY_LEVEL, zdict=window)


def _compress(compressor: "zlib._Compress", data: bytes) -> bytes:
    return (compressor.compress(data) + compressor.flush(zlib.Z_SYNC_FLUSH))[: -len(_TAIL)]


def _slide(window: bytes, data: bytes, bits: int) -> bytes:
    size = 1 << bits
    return (window + data[-size:])[-size:]


def compress_alone(data: bytes) -> bytes:
    """Compress with no reference to earlier messages, so that any peer with our usual window can read it."""
    return _compress(_new_compressor(WINDOW_BITS), data)


class Deflate:
    """The compression parameters agreed with one peer. zlib's state is created on first use."""

    __slots__ = (
        "send_bits", "_send_context", "_compressor", "_sent",
        "_receive_bits", "_receive_context", "_inflater", "_received", "__weakref__",
    )  # fmt: skip

    def __init__(self, offer: dict[str, int]) -> None:
        self.send_bits = min(offer.get("server_max_window_bits", 15), WINDOW_BITS)
        self._send_context = "server_no_context_takeover" not in offer
        # A client that cannot shrink its window (Firefox) would make us keep 32 KiB between its messages,
        # so it is told to compress each message on its own.
        bits = offer.get("client_max_window_bits")
        self._receive_bits = min(bits, WINDOW_BITS) if bits else None
        self._receive_context = bits is not None and "client_no_context_takeover" not in offer
        self._compressor: zlib._Compress | None = None
        self._sent = b""  # the last bytes sent, from which the compressor can be made again
        self._inflater: zlib._Decompress | None = None  # only in the middle of a message
        self._received = b""  # the last bytes inflated, which the peer's next message may refer to

    @property
    def terms(self) -> str:
        """The value of `Sec-WebSocket-Extensions` in the reply."""
        terms = ["permessage-deflate", f"server_max_window_bits={self.send_bits}"]
        if self._receive_bits:
            terms.append(f"client_max_window_bits={self._receive_bits}")
        if not self._send_context:
            terms.append("server_no_context_takeover")
        if not self._receive_context:
            terms.append("client_no_context_takeover")
        return "; ".join(terms)

    def compress(self, data: bytes) -> bytes:
        if not self._send_context:
            return _compress(_new_compressor(self.send_bits), data)
        compressor = self._compressor or self._take_compressor()
        self._sent = _slide(self._sent, data, self.send_bits)
        return _compress(compressor, data)

    def _take_compressor(self) -> "zlib._Compress":
        """A compressor is over ten times the size of its window, so only the newest are kept."""
        queue = _owners.queue
        if len(queue) >= MAX_COMPRESSORS and (oldest := queue.popleft()()):
            oldest.free_compressor()
        queue.append(weakref.ref(self))
        self._compressor = _new_compressor(self.send_bits, self._sent)
        return self._compressor

    def free_compressor(self) -> None:
        """Free the compressor but keep its window, so that the next message compresses just as well."""
        self._compressor = None

    def reset_context(self) -> None:
        """Stop referring to earlier messages.

        Call this when the peer is sent a message from another compressor. That message moves the peer's
        window, so references from this compressor would point at the wrong bytes.
        """
        self._compressor, self._sent = None, b""

    def inflate(self, data: bytes, last: bool, limit: int) -> bytes:
        """Inflate the next piece of a message, stopping one byte past `limit`."""
        bits = max(self._receive_bits or 15, 9)  # zlib, asked to compress with 8 bits, uses 9
        # Only the window is kept between messages. An inflater is five times as large, and cheap to create.
        inflater = self._inflater or zlib.decompressobj(-bits, self._received)
        try:
            inflated = inflater.decompress(data + _TAIL if last else data, limit + 1)
        except zlib.error:
            raise ProtocolError(INVALID_DATA, "A compressed message does not inflate.") from None
        # A byte of padding follows a final block (RFC 7692 section 7.2.3.4). zlib would drop anything more.
        if len(inflater.unused_data) > 1 + len(_TAIL):
            raise ProtocolError(INVALID_DATA, "A compressed message goes on after its final block.")
        self._inflater = None if last else inflater
        if self._receive_context:
            self._received = _slide(self._received, inflated, bits)
        return inflated


def negotiate(offers: Iterable[str]) -> Deflate | None:
    """Accept the first offer that is well formed and that zlib can honour."""
    for offer in offers:
        name, *parameters = (part.strip() for part in offer.lower().split(";"))
        matches = [match for parameter in parameters if (match := _PARAMETER.fullmatch(parameter))]
        values = {match["flag"] or match["name"]: int(match["bits"] or 15) for match in matches}
        known_and_distinct = len(values) == len(parameters)
        if name == "permessage-deflate" and known_and_distinct and values.get("server_max_window_bits") != 8:
            return Deflate(values)
    return None
