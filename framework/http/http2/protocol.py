"""h2's state machine, set up for a server and with a bound on all that a client could make it store."""

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.events import Event
from h2.exceptions import ProtocolError
from h2.settings import SettingCodes, Settings
from h2.stream import StreamInputs
from hpack import HPACKError

from framework.http.http2.encoder import data_frame, head_frames
from framework.http.http2.frames import PREFACE, RST_STREAM, Violation, header_list_bound
from framework.http.limits import Limits
from framework.http.mappings import Fields

STREAM_WINDOW = 256 * 1024  # the most that a stream holds for a handler that has not started to read
SPARE_WINDOW = 8 * 1024**2  # how much the windows of one connection's uploads may grow, all together
CONNECTION_WINDOW = 16 * 1024**2

# h2 would answer one malformed head by ending the connection, so `fields.py` checks and tidies them instead.
_CONFIG = H2Configuration(client_side=False, validate_inbound_headers=False, normalize_inbound_headers=False)
_KNOWN_SETTINGS = frozenset(SettingCodes)


class Protocol(H2Connection):
    MAX_CLOSED_STREAMS = 512  # remembered for the sake of frames that crossed a reset; h2 would keep 65,536

    def __init__(self, limits: Limits) -> None:
        super().__init__(_CONFIG)
        self._sweep_at = 0
        self.spare_window = SPARE_WINDOW
        self._responses: list[bytes] = []  # frames of ours, which `take_output` puts after h2's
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
        """Always 0, which turns off h2's limit on streams, since `Http2Connection` enforces that.

        h2's own count visits every stream for each request. It is also how h2 forgets closed streams, so it
        is still called now and then.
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
            self.clear_outbound_data_buffer()  # drops h2's own GOAWAY, which gives no reason
            code = ErrorCodes(error.error_code)
            if code is ErrorCodes.PROTOCOL_ERROR and isinstance(error.__cause__, HPACKError):
                code = ErrorCodes.COMPRESSION_ERROR  # as RFC 9113 section 4.3 requires
            raise Violation(code, f"{type(error).__name__}: {error!s:.100}") from None

    def write_head(self, stream_id: int, fields: Fields, last: bool) -> int:
        """Queue a response head, and return its size in bytes."""
        self._responses.append(frames := head_frames(stream_id, fields, last))
        if last:
            self.streams[stream_id].state_machine.process_input(StreamInputs.SEND_END_STREAM)
        return len(frames)

    def write_data(self, stream_id: int, data: bytes, last: bool) -> None:
        """Queue a DATA frame. `data` must fit in one frame, and in `local_flow_control_window`."""
        self._responses.append(data_frame(stream_id, data, last))
        stream = self.streams[stream_id]
        stream.outbound_flow_control_window -= len(data)
        self.outbound_flow_control_window -= len(data)
        if last:
            stream.state_machine.process_input(StreamInputs.SEND_END_STREAM)

    def take_output(self) -> bytes:
        responses, self._responses = self._responses, []
        return b"".join([self.data_to_send(), *responses])

    def forget_unused_settings(self) -> None:
        """h2 would keep every unknown setting, and every table size that the client has offered."""
        self.encoder.table_size_changes.clear()
        for code in set(self.remote_settings) - _KNOWN_SETTINGS:
            del self.remote_settings[code]

    def reopen_connection_window(self) -> None:
        """The window reopens whether or not handlers read, so an unread stream holds up no other."""
        if (window := self.inbound_flow_control_window) <= CONNECTION_WINDOW // 2:
            self.increment_flow_control_window(CONNECTION_WINDOW - window)
