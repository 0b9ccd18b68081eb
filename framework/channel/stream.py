"""The channel for a connected TCP or Unix socket, and its buffer of output that has not been sent yet.

Besides the channel's own state, its input has a state:

    FLOWING --the poller reports a FIN or an error--> ENDING --a read returns nothing--> ENDED

A read can also find the end of input before the poller has reported it.
"""

from __future__ import annotations

import asyncio
import os
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any, BinaryIO

from framework.channel.channel import (
    ChannelEvent,
    ChannelHandler,
    ChannelHandlerContext,
    ChannelState,
    Initializer,
)
from framework.channel.polled import READING, TURN_LIMIT, PolledChannel
from framework.loop.poller import BROKEN, PEER_DONE, READ, WRITE

READ_SIZE = 64 * 1024
_SMALL_READ = 4096  # a read below this size enters the pipeline once the loop has read its other sockets too
_GATHER_LIMIT = 1024  # IOV_MAX, the most buffers that one `sendmsg` takes
_SENDFILE_LIMIT = 1 << 20

# Closing a socket that still has input on the way resets the connection, and the peer may then lose the
# last data that we sent. So a closing channel lingers: it shuts down its sending side, and discards input
# until the peer closes, is silent for `_LINGER_SILENCE` seconds, or has had `_LINGER_LIMIT` seconds.
_LINGER_SILENCE = 0.5
_LINGER_LIMIT = 5.0


class _Input(Enum):
    FLOWING = auto()
    ENDING = auto()
    ENDED = auto()


_FLOWING, _ENDING, _ENDED = _Input  # globals are faster than enum attributes, and every read uses them


@dataclass(slots=True)
class FileRegion:
    """Part of a file, for the kernel to send. The channel closes the file when it is done with it."""

    file: BinaryIO
    offset: int
    count: int

    def __len__(self) -> int:
        return self.count


class StreamChannel(PolledChannel):
    """Reads arrive in the pipeline as `bytes`, and writes must leave it as `bytes`."""

    __slots__ = ("write_buffer", "_input", "_linger_timer")

    write_buffer: WriteBuffer

    def __init__(self, sock: socket.socket, initializer: Initializer, remote_address: Any = None) -> None:
        super().__init__(sock, initializer, remote_address)
        self._input = _FLOWING
        self._linger_timer: asyncio.TimerHandle | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} from {self.remote_address or 'a local peer'}>"

    @property
    def pending_bytes(self) -> int:
        return 0 if self.closed else self.write_buffer.size

    @property
    def input_ended(self) -> bool:
        """Whether the peer's FIN has been read."""
        return self._input is _ENDED

    def send_file(self, file: BinaryIO, offset: int, count: int) -> int:
        """Send part of a file, and return how many bytes the socket took."""
        return os.sendfile(self.socket.fileno(), file.fileno(), offset, count)

    def reset_on_close(self, reset: bool) -> None:
        self.linger = not reset  # lingering would send a FIN, which looks like a normal end
        with suppress(OSError):  # it has closed already
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))

    def write_failed(self) -> None:
        """Called when the socket raises an error on a write."""
        self.abort()

    def begin_close(self) -> None:
        """Called when a `close` has passed through every handler."""
        if not self.closing:
            self._wind_down(ChannelState.CLOSING)
            self.write_buffer.send()
            self._ready(READ)

    def finish_close(self) -> None:
        """Called when the channel is closing and its write buffer is empty."""
        if self.input_ended or not self.linger:
            self._abort()
        elif self.state is ChannelState.CLOSING:
            try:
                self.socket.shutdown(socket.SHUT_WR)
            except OSError:
                self._abort()
            else:
                self._wind_down(ChannelState.LINGERING)
                self.last_read = self.loop.time()
                self._linger(self.last_read + _LINGER_LIMIT)

    def _linger(self, limit: float) -> None:
        deadline = min(self.last_read + _LINGER_SILENCE, limit)
        if deadline > self.loop.time():
            self._linger_timer = self.loop.call_at(deadline, self._linger, limit)
        else:
            self._abort()

    def _transport(self) -> WriteBuffer:
        buffer = WriteBuffer(self)
        if not self.closed:
            self.write_buffer = buffer
        return buffer

    def _ready(self, events: int) -> None:
        if events != READ:
            self._handle_other_events(events)
            if events == WRITE:
                return
        if not (self.reading or self.closing):
            self.set_interest(READ, False)
            return
        if self._input is _ENDED or self.closed:
            return
        if self._interest != READING:
            self.set_interest(READ, True)
        reads = 0
        while (reads := reads + 1) <= TURN_LIMIT:
            try:
                data = self.socket.recv(READ_SIZE)
            except BlockingIOError:
                return
            except OSError:
                self._abort()
                return
            if not data:
                self._end_input()
                return
            self.last_read = self.loop.now
            if not self.closing:
                # Only the poller's plain READ event is safe to defer: nothing else is read in this turn.
                if len(data) < _SMALL_READ and events == READ and self._input is _FLOWING:
                    self.loop.defer((self._pipeline.head.read_on_loop, data))
                    return
                self._pipeline.head.read_on_loop(data)
                if not self.reading:
                    return
            # A short read means that the socket is empty. But if the poller has also reported a FIN, it
            # will not report it again, so we must keep reading until we reach it.
            if len(data) < READ_SIZE and self._input is _FLOWING:
                return
        if self.closing:
            self.loop.next_turn(partial(self._ready, READ))
        else:
            self.yield_turn()

    def _handle_other_events(self, events: int) -> None:
        if events & (PEER_DONE | BROKEN) and self._input is _FLOWING:
            self._input = _ENDING
        if events & BROKEN and self.input_ended:
            self._abort()
        if events & (WRITE | BROKEN):
            self.write_buffer.send()

    def _end_input(self) -> None:
        self._input = _ENDED
        if self.state is ChannelState.LINGERING:
            self._abort()
            return
        if not self.closing:
            self.pipeline.head.fire_user_event(ChannelEvent.INPUT_SHUTDOWN)
        self.set_interest(READ, False)

    def _release(self, attached: bool) -> None:
        super()._release(attached)
        if attached:
            self.write_buffer.discard()
        if self._linger_timer:
            self._linger_timer.cancel()

    def _finish(self) -> None:
        super()._finish()
        del self.write_buffer  # which refers back to this channel


class WriteBuffer(ChannelHandler):
    """The head of a `StreamChannel`'s pipeline. It queues writes, and sends them at the end of the turn."""

    __slots__ = ("size", "_channel", "_queue", "_regions", "_flush_due", "_stall_timer")

    def __init__(self, channel: StreamChannel) -> None:
        self.size = 0
        self._channel = channel
        self._queue: list[Any] = []  # bytes, memoryviews and file regions
        self._regions = 0  # how many of the queue's items are file regions
        self._flush_due = False  # whether `send` is due, at the end of the turn or when the socket has room
        self._stall_timer: asyncio.TimerHandle | None = None  # set while the socket has no room

    def write(self, ctx: ChannelHandlerContext, message: Any) -> None:
        channel = self._channel
        if type(message) is not bytes:
            message = self._convert(message)
        if channel.closing or not message:
            return
        self._queue.append(message)
        self.size += len(message)
        if not self._flush_due:
            self._flush_due = True
            channel.loop.after_turn(self)
        if self.size > channel.high_water_mark and channel.writable:
            channel.set_writable(False)

    def flush(self, ctx: ChannelHandlerContext) -> None:
        self.send()

    def close(self, ctx: ChannelHandlerContext) -> None:
        self._channel.begin_close()

    def send(self) -> None:
        """Send as much as the socket accepts now. The rest is sent when it has room again."""
        channel, queue = self._channel, self._queue
        try:
            if len(queue) == 1 and not self._regions:  # the usual case: one message, which the socket takes
                sent = channel.socket.send(queue[0])
                channel.last_write = channel.loop.now
                if sent == self.size:
                    self.size = 0
                    queue.clear()
                else:
                    self._advance(sent)
                    self._send_queue()
            else:
                self._send_queue()
        except BlockingIOError:
            self._wait_for_socket()
        except (OSError, ValueError):  # `ValueError` means that someone closed a region's file
            channel.write_failed()
            return
        if not queue:
            self._flush_due = False
            if self._stall_timer:
                self._stop_waiting()
            if channel.closing:
                channel.finish_close()
        if not channel.writable and self.size <= channel.low_water_mark and not channel.closed:
            channel.set_writable(True)

    # The buffer itself is queued as the callback. Otherwise a broadcast would allocate a bound method for
    # each socket, which is enough to trigger garbage collections.
    __call__ = send

    def discard(self) -> None:
        for item in self._queue:
            if isinstance(item, FileRegion):
                item.file.close()
        self._queue.clear()
        self.size = self._regions = 0
        self._stop_waiting()

    def _convert(self, message: object) -> bytes | FileRegion:
        """Turn a message that is not `bytes` into an item for the queue."""
        if not isinstance(message, FileRegion):
            # `to_bytes` may raise a TypeError. After the close that would be wrong, as the encoder is gone.
            return b"" if self._channel.closed else self._channel.to_bytes(message)
        if self._channel.closing or not message:
            message.file.close()
        else:
            self._regions += 1
        return message

    def _send_queue(self) -> None:
        channel = self._channel
        for _ in range(TURN_LIMIT):
            if not self._queue:
                return
            self._advance(self._send_gathered())
            channel.last_write = channel.loop.now
        if self._queue:
            self._stop_waiting()
            channel.loop.next_turn(self.send)

    def _send_gathered(self) -> int:
        channel, batch = self._channel, self._queue[:_GATHER_LIMIT]
        if self._regions:
            if isinstance(region := batch[0], FileRegion):
                if sent := channel.send_file(region.file, region.offset, min(region.count, _SENDFILE_LIMIT)):
                    return sent
                raise OSError("The file shrank while it was being sent")
            del batch[next((i for i, item in enumerate(batch) if type(item) is FileRegion), len(batch)) :]
        return channel.socket.sendmsg(batch)

    def _advance(self, sent: int) -> None:
        """Remove `sent` bytes from the front of the queue."""
        queue, done = self._queue, 0
        self.size -= sent
        if not self.size and not self._regions:
            queue.clear()
            return
        if isinstance(region := queue[0], FileRegion):
            region.offset += sent
            region.count -= sent
            if not region.count:
                queue.pop(0).file.close()
                self._regions -= 1
            return
        while sent >= len(queue[done]):
            sent -= len(queue[done])
            done += 1
        if sent:
            queue[done] = memoryview(queue[done])[sent:]
        del queue[:done]

    def _wait_for_socket(self) -> None:
        if not self._stall_timer:
            channel = self._channel
            channel.set_interest(WRITE, True)
            self._stall_timer = channel.loop.call_later(channel.write_timeout, self._check_progress)

    def _stop_waiting(self) -> None:
        if self._stall_timer:
            self._stall_timer.cancel()
            self._stall_timer = None
            self._channel.set_interest(WRITE, False)

    def _check_progress(self) -> None:
        """Abort the channel if the peer has accepted nothing for `write_timeout` seconds."""
        # The kernel reports a socket as writable only once much of its buffer is free, so a slow reader can
        # look stalled. Trying a send first tells the two apart.
        timer = self._stall_timer
        self.send()
        if self._stall_timer is timer:
            channel = self._channel
            deadline = channel.last_write + channel.write_timeout
            if deadline > channel.loop.now:
                self._stall_timer = channel.loop.call_at(deadline, self._check_progress)
            else:
                channel.abort()
