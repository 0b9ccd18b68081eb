"""The head of a stream channel's pipeline: what was written and has yet to reach the socket."""

from abc import abstractmethod
from asyncio import TimerHandle
from dataclasses import dataclass
from typing import Any, BinaryIO

from framework.channel.channel import ChannelHandler, ChannelHandlerContext
from framework.channel.polled import TURN_LIMIT, PolledChannel
from framework.loop.poller import WRITE

_GATHER_LIMIT = 1024  # IOV_MAX
_SENDFILE_LIMIT = 1 << 20


@dataclass(slots=True)
class FileRegion:
    """Part of a file, for the kernel to send. The channel closes the file when it is done with it."""

    file: BinaryIO
    offset: int
    count: int

    def __len__(self) -> int:
        return self.count


class OutboxChannel(PolledChannel):
    """What an outbox needs of its channel."""

    __slots__ = ()

    @abstractmethod
    def send_file(self, file: BinaryIO, offset: int, count: int) -> int:
        """Send part of a file, and return how much of it the socket took."""

    @abstractmethod
    def write_failed(self) -> None:
        """The socket refused a write."""

    @abstractmethod
    def begin_close(self) -> None:
        """A `close` has passed every handler."""

    @abstractmethod
    def finish_close(self) -> None:
        """The channel is closing, and the outbox is empty."""


class Outbox(ChannelHandler):
    __slots__ = ("size", "_channel", "_queue", "_regions", "_flush_due", "_stall_timer", "_bound_send")

    def __init__(self, channel: OutboxChannel) -> None:
        self.size = 0
        self._channel = channel
        self._queue: list[Any] = []  # bytes, memoryviews and file regions
        self._regions = 0
        self._flush_due = False  # a flush is coming: at the end of the turn, or when the socket has room
        self._stall_timer: TimerHandle | None = None
        # Made once: a new one for each socket of a broadcast would keep setting the garbage collector off.
        self._bound_send = self.send

    def write(self, ctx: ChannelHandlerContext, message: Any) -> None:
        channel = self._channel
        if type(message) is not bytes:
            message = self._admit(message)
        if channel.closing or not message:
            return
        self._queue.append(message)
        self.size += len(message)
        if not self._flush_due:
            self._flush_due = True
            channel.loop.after_turn(self._bound_send)
        if self.size > channel.high_water_mark and channel.writable:
            channel.set_writable(False)

    def flush(self, ctx: ChannelHandlerContext) -> None:
        self.send()

    def close(self, ctx: ChannelHandlerContext) -> None:
        self._channel.begin_close()

    def send(self) -> None:
        """Give the socket as much as it takes, and arrange for the rest."""
        channel, queue = self._channel, self._queue
        try:
            if len(queue) == 1 and not self._regions:  # the usual case: one message, which the socket takes
                sent = channel.socket.send(queue[0])
                channel.last_write = channel.loop.now
                if sent == self.size:
                    self.size = 0
                    queue.clear()
                else:
                    self._drop(sent)
                    self._send_queue()
            else:
                self._send_queue()
        except BlockingIOError:
            self._wait_for_socket()
        except (OSError, ValueError):  # the latter if a region's file was closed under us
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

    def discard(self) -> None:
        for item in self._queue:
            if isinstance(item, FileRegion):
                item.file.close()
        self._queue.clear()
        self.size = self._regions = 0
        self._stop_waiting()

    def _admit(self, message: object) -> bytes | FileRegion:
        if isinstance(message, bytes | bytearray | memoryview):
            return bytes(message)  # a copy, as the caller may change its buffer before we send
        if not isinstance(message, FileRegion):
            # After the close, the handler that would have encoded it may be gone.
            return b"" if self._channel.closed else self._channel.unencoded(message)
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
            self._drop(self._send_gathered())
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

    def _drop(self, sent: int) -> None:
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
            channel.want(WRITE, True)
            self._stall_timer = channel.loop.call_later(channel.write_timeout, self._check_progress)

    def _stop_waiting(self) -> None:
        if self._stall_timer:
            self._stall_timer.cancel()
            self._stall_timer = None
            self._channel.want(WRITE, False)

    def _check_progress(self) -> None:
        # The kernel reports room only once much of its buffer is free, so a slow reader can look stalled.
        timer = self._stall_timer
        self.send()
        if self._stall_timer is timer:
            channel = self._channel
            deadline = channel.last_write + channel.write_timeout
            if deadline > channel.loop.now:
                self._stall_timer = channel.loop.call_at(deadline, self._check_progress)
            else:
                channel.abort()
