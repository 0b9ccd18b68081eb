"""Sharing one connection's output fairly between its streams."""

from collections.abc import Callable
from typing import Any
from typing import Protocol as Interface

from h2.errors import ErrorCodes

from framework.channel import ChannelHandlerContext
from framework.http.http2.protocol import Protocol

_BATCH = 48 * 1024  # frames are written together, so that they share TLS records and system calls
_BYTES_PER_TURN = 1024**2  # in one turn of the loop, so that other connections are served too


class Stream(Interface):
    id: int

    def send_some(self) -> int: ...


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
        self._ready: dict[Stream, None] = {}  # those with output, in the order in which they will send
        self._parked: dict[Stream, None] = {}  # those that wait for the client's flow-control window
        self._due = self._sending = False

    def wake(self, stream: Stream) -> None:
        if self._parked:
            self._parked.pop(stream, None)
        self._ready[stream] = None
        if not self._due:
            self.schedule()

    def park(self, stream: Stream) -> None:
        self._parked[stream] = None

    def window_opened(self, stream: Stream | None) -> None:
        """`None` stands for the connection's window, or a setting that changes every stream's."""
        if stream is None:
            self._ready.update(self._parked)
            self._parked.clear()
        elif stream in self._parked:
            self.wake(stream)

    def remove(self, stream: Stream, reset_code: ErrorCodes | None) -> None:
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
