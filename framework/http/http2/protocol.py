"""h2's state machine, set up for a server and with the parts that a client could inflate bounded."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.events import Event
from h2.exceptions import ProtocolError
from h2.settings import SettingCodes, Settings
from hpack import Encoder, HPACKError
from hpack.hpack import encode_integer
from hpack.table import HeaderTable

from framework.http.http2.frames import PREFACE, RST_STREAM, Violation, header_list_bound
from framework.http.limits import Limits

STREAM_WINDOW = 256 * 1024  # the most that a stream holds for a handler that is not reading
CONNECTION_WINDOW = 4 * 1024**2

# h2 would answer one malformed head by ending the connection, so `fields.py` checks and tidies them instead.
_CONFIG = H2Configuration(
    client_side=False,
    validate_inbound_headers=False,
    normalize_inbound_headers=False,
    validate_outbound_headers=False,
    normalize_outbound_headers=False,
)
_KNOWN_SETTINGS = frozenset(SettingCodes)
_STATIC_NAMES = {name: index for index, (name, _) in enumerate(HeaderTable.STATIC_TABLE, 1)}


class Protocol(H2Connection):
    MAX_CLOSED_STREAMS = 512  # remembered for the sake of frames that crossed a reset; h2 would keep 65,536

    def __init__(self, limits: Limits) -> None:
        super().__init__(_CONFIG)
        self._sweep_at = 0
        self.encoder = _LiteralEncoder()
        self.decoder.max_header_list_size = header_list_bound(limits)
        self.local_settings = Settings(
            client=False,
            initial_values={
                SettingCodes.MAX_CONCURRENT_STREAMS: limits.http2_max_streams,
                SettingCodes.MAX_HEADER_LIST_SIZE: limits.max_head_size,
                SettingCodes.INITIAL_WINDOW_SIZE: STREAM_WINDOW,
                SettingCodes.ENABLE_CONNECT_PROTOCOL: 1,
            },
        )
        self.initiate_connection()
        self.reopen_connection_window()
        self.receive_data(PREFACE)  # the frame decoder checks the real one

    @property
    def open_inbound_streams(self) -> int:
        """We count streams ourselves. h2's count visits them all for each request, and is also how it
        forgets closed ones, so it is still taken now and then.
        """
        if len(self.streams) > self._sweep_at:
            self._sweep_at = 2 * super().open_inbound_streams + 8
        return 0

    def receive_frame(self, frame: bytes) -> list[Event]:
        if frame[3] == RST_STREAM and int.from_bytes(frame[5:9]) % 2**31 > self.highest_inbound_stream_id:
            raise Violation(ErrorCodes.PROTOCOL_ERROR, "A stream was reset before it was opened.")
        try:
            return self.receive_data(frame)
        except ProtocolError as error:
            self.clear_outbound_data_buffer()  # of h2's own GOAWAY, which gives no reason
            code = ErrorCodes(error.error_code)
            if code is ErrorCodes.PROTOCOL_ERROR and isinstance(error.__cause__, HPACKError):
                code = ErrorCodes.COMPRESSION_ERROR  # as RFC 9113 section 4.3 requires
            raise Violation(code, f"{type(error).__name__}: {error!s:.100}") from None

    def forget_unknown_settings(self) -> None:
        """They mean nothing (RFC 9113 section 6.5.2), yet h2 would keep 40 MB of them."""
        for code in set(self.remote_settings) - _KNOWN_SETTINGS:
            del self.remote_settings[code]

    def reopen_connection_window(self) -> None:
        """This never waits for a reader, so a stream that is not read holds up no other."""
        if (window := self.inbound_flow_control_window) <= CONNECTION_WINDOW // 2:
            self.increment_flow_control_window(CONNECTION_WINDOW - window)

    def reopen_stream_window(self, stream_id: int) -> bool:
        """Returns whether there is now a frame to send."""
        if (window := self.streams[stream_id].inbound_flow_control_window) > STREAM_WINDOW // 2:
            return False
        self.increment_flow_control_window(STREAM_WINDOW - window, stream_id)
        return True


class _LiteralEncoder(Encoder):
    """Writes fields without the dynamic table or Huffman's code, so a head is about as large as in HTTP/1.

    hpack's own encoder lets the client choose the size of that table, and takes quadratic time over a value.
    """

    _opening = b"\x20"  # sets the table's size to 0, after which no SETTINGS can oblige us to shrink it

    @property
    def header_table_size(self) -> int:
        return 0

    @header_table_size.setter
    def header_table_size(self, value: int) -> None:
        pass

    def encode(self, headers: Iterable[Any], huffman: bool = True) -> bytes:
        opening, self._opening = self._opening, b""
        return opening + b"".join([_name(name) + _length(len(value)) + value for name, value in headers])


@lru_cache(maxsize=256)
def _name(name: bytes) -> bytes:
    """The start of a literal field without indexing (RFC 7541 section 6.2.2)."""
    index = _STATIC_NAMES.get(name)
    return bytes(encode_integer(index, 4)) if index else b"\0" + _length(len(name)) + name


@lru_cache(maxsize=256)
def _length(length: int) -> bytes:
    return bytes(encode_integer(length, 7))
