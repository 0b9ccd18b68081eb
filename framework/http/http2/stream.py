"""A stream as a child channel of its connection, and the `Sender` that shares the connection between streams.

Flow control is a stream's back-pressure, both ways. Input that a paused stream holds is not given back to the
client's window, so the client has to wait. Output that the client's window has no room for stays queued
here, and makes the stream unwritable.

`close` sends what is queued and then END_STREAM, or a reset if the response is not `whole`. `abort` resets
at once. A reset from the client aborts the channel, as a lost connection does a socket's.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any

from h2.errors import ErrorCodes

from framework.channel import Channel, ChannelEvent, ChannelHandler, ChannelHandlerContext
from framework.channel.channel import ChannelState, Initializer
from framework.http.http2.frames import MAX_FRAME_SIZE
from framework.http.http2.protocol import STREAM_WINDOW, Protocol
from framework.http.mappings import Fields

# Some clients read no response until they have sent their whole body, and take a reset for a failure.
# So after an early response we discard input, until it ends, falls silent or has had long enough.
_LINGER_SILENCE = 1.0
_LINGER_LIMIT = 5.0

_BATCH = 48 * 1024  # frames are written together, so that they share TLS records and system calls
_BYTES_PER_TURN = 1024**2  # in one turn of the loop, so that other connections are served too


class _Transport(ChannelHandler):
    __slots__ = ("_stream",)

    def __init__(self, stream: Http2Stream) -> None:
        self._stream = stream

    def write(self, ctx: ChannelHandlerContext, message: Any) -> None:
        if not self._stream.closing:
            self._stream.send_data(self._stream.to_bytes(message))

    def flush(self, ctx: ChannelHandlerContext) -> None:
        self._stream.sender.send()

    def close(self, ctx: ChannelHandlerContext) -> None:
        self._stream.begin_close()


class Http2Stream(Channel):
    __slots__ = (
        "id", "sender", "has_body", "whole", "answered", "_h2", "_input_open",
        "_end_due", "_unread", "_heads", "_queue", "_size", "_reset_code", "_timer", "_window", "malformed",
    )  # fmt: skip

    def __init__(self, stream_id: int, has_body: bool, sender: Sender, initializer: Initializer) -> None:
        parent = sender.channel
        super().__init__(initializer, parent.remote_address, parent)
        self.write_timeout = parent.write_timeout
        self.id = stream_id
        self.sender = sender
        self.has_body = self._input_open = has_body
        self.whole = False  # whether what has been written is a complete response
        self.answered = False  # whether that has been sent, with END_STREAM
        self.malformed = False  # whether the request broke the protocol's rules
        self._h2 = sender.h2
        self._window = STREAM_WINDOW  # how much the client may send ahead of the pipeline
        self._end_due = False  # the input has ended, and the pipeline has yet to hear of it
        self._unread = bytearray()
        self._heads: tuple[Fields, ...] = ()
        self._queue: deque[bytes | memoryview] = deque()
        self._size = 0
        self._reset_code: ErrorCodes | None = ErrorCodes.CANCEL  # the reset to send on closing, if any
        self._timer: asyncio.TimerHandle | None = None  # limits the wait for a window, or the lingering

    def __repr__(self) -> str:
        return f"<Http2Stream {self.id} of {self.parent!r}>"

    @property
    def pending_bytes(self) -> int:
        return self._size

    # From the connection

    def receive(self, data: bytes, last: bool) -> None:
        self.last_read = self.loop.now
        self._input_open, self._end_due = not last, last
        if not self.closing:
            self._unread += data
        if last and self.answered:
            self.reset(None)
        else:
            self._read_on()

    def reset(self, code: ErrorCodes | None) -> None:
        """Close at once. With `None` no reset is sent, as the client knows that the stream is over."""
        self._reset_code = code
        self._abort()

    def _read_on(self) -> None:
        if self.reading and self._unread:
            data = bytes(self._unread)
            self._unread.clear()
            self.pipeline.head.fire_channel_read(data)
        if self._input_open:
            if (self.reading or self.closing) and not self.closed:
                self._reopen_window()
        elif self._end_due and self.reading:
            self._end_due = False
            self.pipeline.head.fire_user_event(ChannelEvent.INPUT_SHUTDOWN)

    def _reopen_window(self) -> None:
        """An upload gets one window for each round trip, so the window grows while its handler keeps up."""
        h2 = self._h2
        if (left := h2.streams[self.id].inbound_flow_control_window) <= self._window // 2:
            if not (self.whole or self.closing):  # a WebSocket would keep its share for hours
                growth = min(7 * self._window, h2.spare_window // 2)
                h2.spare_window -= growth
                self._window += growth
            h2.increment_flow_control_window(self._window - left, self.id)
            self.sender.schedule()

    # From the pipeline

    def send_head(self, fields: Fields) -> None:
        if not self.closing:
            self._heads += (fields,)
            self.sender.wake(self)

    def send_data(self, data: bytes) -> None:
        if data:
            if not self._size:
                self.last_write = self.loop.now  # `write_timeout` counts from here
                self.sender.wake(self)
            self._queue.append(data)
            self._size += len(data)
            if self._size > self.high_water_mark and self.writable:
                self.set_writable(False)

    def begin_close(self) -> None:
        if not self.closing:
            self._wind_down(ChannelState.CLOSING)
            self._unread.clear()
            self._read_on()
            self.sender.wake(self)

    # From the sender

    def send_some(self) -> int:
        """Write the heads and at most one frame of data, and return about how many bytes that is."""
        h2, sent = self._h2, 0
        ending = self.state is ChannelState.CLOSING and self.whole
        heads, self._heads = self._heads, ()
        for fields in heads:
            sent += h2.write_head(self.id, fields, last=ending and not self._size and fields is heads[-1])
        if self._size:
            if (room := min(h2.local_flow_control_window(self.id), MAX_FRAME_SIZE)) <= 0:
                self._wait_for_window()
                return sent
            data = self._take(room)
            h2.write_data(self.id, data, last=ending and not self._size)
            sent += len(data)
            self.last_write = self.sender.last_data = self.loop.now
        elif ending and not heads:
            h2.write_data(self.id, b"", last=True)
        if self._size:
            self.sender.wake(self)
        else:
            self._stop_timer()
            if self.state is ChannelState.CLOSING:
                self._finish_close()
        if not self.writable and self._size <= self.low_water_mark and not self.closed:
            self.set_writable(True)
        return sent

    def _take(self, room: int) -> bytes:
        queue, pieces = self._queue, []
        while queue and room:
            piece = queue.popleft()
            if len(piece) > room:
                view = memoryview(piece)
                queue.appendleft(view[room:])
                piece = view[:room]
            pieces.append(piece)
            room -= len(piece)
        data = b"".join(pieces)
        self._size -= len(data)
        return data

    def _wait_for_window(self) -> None:
        self.sender.park(self)
        if not self._timer:
            self._timer = self.loop.call_later(self.write_timeout, self._check_progress)

    def _check_progress(self) -> None:
        # A stream whose own window is open is only waiting for other streams, so their progress counts.
        has_room = self._h2.streams[self.id].outbound_flow_control_window > 0
        deadline = (self.sender.last_data if has_room else self.last_write) + self.write_timeout
        if deadline > self.loop.now:
            self._timer = self.loop.call_at(deadline, self._check_progress)
        else:
            self._abort()

    # Closing

    def _finish_close(self) -> None:
        self.answered = self.whole
        if not self.whole:
            self.reset(ErrorCodes.PROTOCOL_ERROR if self.malformed else ErrorCodes.INTERNAL_ERROR)
        elif self._input_open:
            self._reset_code = ErrorCodes.NO_ERROR  # "stop sending, and keep the response" (section 8.1)
            self._wind_down(ChannelState.LINGERING)
            self.last_read = self.loop.now
            self._linger(self.last_read + _LINGER_LIMIT)
        else:
            self.reset(None)

    def _linger(self, limit: float) -> None:
        deadline = min(self.last_read + _LINGER_SILENCE, limit)
        if deadline > self.loop.now:
            self._timer = self.loop.call_at(deadline, self._linger, limit)
        else:
            self._abort()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _transport(self) -> ChannelHandler:
        return _Transport(self)

    def _open(self) -> None:
        pass

    def _release(self, attached: bool) -> None:
        self._stop_timer()
        self._queue.clear()
        self._unread.clear()
        self._size = 0
        self._h2.spare_window += self._window - STREAM_WINDOW
        self.sender.remove(self, self._reset_code)


class Sender:
    """At the end of a turn of the loop, sends a frame from each stream, round-robin, while there is room.

    Nothing of a response goes to a connection that is not writable, not even its head. So a client that
    does not read is left with open streams, which are bounded, instead of a queue, which would not be.
    """

    __slots__ = (
        "h2", "channel", "last_data", "_ctx", "_on_removed", "_ready", "_parked", "_due", "_sending",
    )  # fmt: skip

    def __init__(self, ctx: ChannelHandlerContext, h2: Protocol, on_removed: Callable[[Any], None]) -> None:
        self.h2 = h2
        self.channel = ctx.channel
        self.last_data = ctx.loop.now  # when any stream last sent some of its body
        self._ctx = ctx
        self._on_removed = on_removed
        self._ready: dict[Http2Stream, None] = {}  # those with output, in the order in which they will send
        self._parked: dict[Http2Stream, None] = {}  # those that wait for the client's flow-control window
        self._due = self._sending = False

    def wake(self, stream: Http2Stream) -> None:
        if self._parked:
            self._parked.pop(stream, None)
        self._ready[stream] = None
        if not self._due:
            self.schedule()

    def park(self, stream: Http2Stream) -> None:
        self._parked[stream] = None

    def window_opened(self, stream: Http2Stream | None) -> None:
        """`None` stands for the connection's window, or a setting that changes every stream's."""
        if stream is None:
            self._ready.update(self._parked)
            self._parked.clear()
        elif stream in self._parked:
            self.wake(stream)

    def remove(self, stream: Http2Stream, reset_code: ErrorCodes | None) -> None:
        self._ready.pop(stream, None)
        self._parked.pop(stream, None)
        if reset_code is not None:
            self.write()  # or the reset would overtake the stream's last frames
            self.h2.reset_stream(stream.id, reset_code)
            self.schedule()
        self._on_removed(stream)

    def schedule(self) -> None:
        if not self._due:
            self._due = True
            self._ctx.loop.after_turn(self._send_due)

    def send(self) -> None:
        if self._sending:  # a stream that became writable again has asked for a flush
            return
        ready, channel, total, batch = self._ready, self.channel, 0, 0
        self._sending = True
        try:
            while ready and channel.writable and not channel.closing and total < _BYTES_PER_TURN:
                del ready[stream := next(iter(ready))]
                batch += stream.send_some()
                if batch >= _BATCH:
                    total, batch = total + batch, 0
                    self.write()
                    self._ctx.flush()
            self.write()
            self._ctx.flush()
        except Exception as error:  # raised by a user's stage, or by a bug here
            channel.pipeline.head.fire_exception_caught(error)
        finally:
            self._sending = False

    def write(self, last: bytes = b"") -> bool:
        """Pass on the frames that have been made, and then `last`. Returns whether there was anything."""
        if data := self.h2.take_output() + last:
            self._ctx.write(data)
        return bool(data)

    def _send_due(self) -> None:
        self.send()
        self._due = bool(self._ready) and self.channel.writable and not self.channel.closing
        if self._due:
            self._ctx.loop.next_turn(self._send_due)
