"""A channel for tests: the real pipeline, queue and loop, with a fake socket and a fake clock."""

from __future__ import annotations

import math
import os
import socket
from collections import deque
from typing import Any, BinaryIO, Self

from framework.channel.channel import ChannelHandler, ChannelPipeline, Initializer
from framework.channel.stream import StreamChannel
from framework.loop import EventLoop
from framework.loop.group import dispose
from framework.loop.poller import BROKEN, READ, WRITE


class _FakeClockLoop(EventLoop):
    clock = 0.0

    def time(self) -> float:
        return self.clock

    @property
    def timers(self) -> int:
        return len(self._timers)

    def settle(self) -> None:
        """Run the loop until nothing is left to do at the current time."""
        while True:
            self.stop()
            self.run_forever()
            if not (self._tasks or self._deferred or self._after_turn or self._timers.next_due <= self.clock):
                return

    def advance(self, seconds: float) -> None:
        end = self.clock + seconds
        while self.clock < end:
            self.clock = max(self.clock, min(self._timers.next_due, end))
            self.settle()


class _FakeSocket:
    def __init__(self) -> None:
        self.incoming: deque[bytes | OSError] = deque()
        self.sent = bytearray()
        self.room: float = math.inf
        self.error: OSError | None = None
        self._real_pair = socket.socketpair()  # the poller needs a real descriptor; it is never readable

    def recv(self, size: int) -> bytes:
        if not self.incoming:
            raise BlockingIOError
        if isinstance(data := self.incoming.popleft(), OSError):
            raise data
        if len(data) > size:
            self.incoming.appendleft(data[size:])
        return data[:size]

    def send(self, data: bytes) -> int:
        if self.error or not self.room:
            raise self.error or BlockingIOError
        taken = int(min(len(data), self.room))
        self.sent += data[:taken]
        self.room -= taken
        return taken

    def sendmsg(self, buffers: list[bytes]) -> int:
        return self.send(b"".join(buffers))

    def close(self) -> None:
        for end in self._real_pair:
            end.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real_pair[0], name)


class EmbeddedChannel(StreamChannel):
    """Runs handlers with no network and no waiting. Each method returns once the loop has nothing to do.

    Give it handlers, which are named "0", "1", …, or functions that fill the pipeline. Messages that
    pass every handler collect in `inbound`; written objects that no handler encodes, in `outbound`.
    An error that passes every handler is raised by the method that led to it. Use it in a `with` block.
    """

    loop: _FakeClockLoop

    def __init__(self, *stages: ChannelHandler | Initializer) -> None:
        def initialize(pipeline: ChannelPipeline) -> None:
            try:
                for index, stage in enumerate(stages):
                    if isinstance(stage, ChannelHandler):
                        pipeline.add_last(str(index), stage)
                    else:
                        stage(pipeline)
            except Exception as error:
                self._errors.append(error)

        self.inbound: list[Any] = []
        self.outbound: list[Any] = []
        self._errors: list[Exception] = []
        self._peer = _FakeSocket()
        super().__init__(self._peer, initialize, ("127.0.0.1", 50000))  # type: ignore[arg-type]
        self.loop = _FakeClockLoop()
        self.loop.call_soon(self.attach, self.loop)
        try:
            self.run_pending()
        except BaseException:
            dispose(self.loop)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        dispose(self.loop)

    @property
    def unread_bytes(self) -> int:
        """How much input is waiting in the socket because reading is paused."""
        return sum(len(data) for data in self._peer.incoming if isinstance(data, bytes))

    @property
    def pending_timers(self) -> int:
        return self.loop.timers

    def write_inbound(self, *messages: Any) -> None:
        """The peer sends these. Bytes go through the socket; anything else, straight to the pipeline."""
        for message in messages:
            if not isinstance(message, bytes):
                self._run(self.pipeline.head.fire_channel_read, message)
            elif message:
                self._arrive(message)

    def write_outbound(self, *messages: Any) -> None:
        for message in messages:
            self._run(self.write, message)

    def read_outbound(self) -> bytes:
        """The bytes that the socket has taken since the last call."""
        data = bytes(self._peer.sent)
        self._peer.sent.clear()
        return data

    def shutdown_input(self) -> None:
        """The peer half-closes."""
        self._arrive(b"")

    def reset(self) -> None:
        """The peer resets the connection."""
        self._peer.error = ConnectionResetError()
        self._peer.incoming.append(self._peer.error)
        self._run(self._ready, READ | BROKEN)

    def limit_writes(self, room: int | None) -> None:
        """The socket takes `room` more bytes and then blocks. `None` lifts the limit."""
        self._peer.room = math.inf if room is None else room
        self._run(self._ready, WRITE)

    def advance(self, seconds: float) -> None:
        """Move the clock, firing each timer at its own time."""
        self.loop.advance(seconds)
        self.run_pending()

    def run_pending(self) -> None:
        self.loop.settle()
        if self._errors:
            raise self._errors.pop(0)

    def unhandled(self, message: object) -> None:
        self.inbound.append(message)

    def send_file(self, file: BinaryIO, offset: int, count: int) -> int:
        return self._peer.send(os.pread(file.fileno(), count, offset))

    def to_bytes(self, message: object) -> bytes:
        try:
            return super().to_bytes(message)
        except TypeError:
            self.outbound.append(message)
            return b""

    def failed(self, error: Exception) -> None:
        self._errors.append(error)
        self.close()

    def _arrive(self, data: bytes) -> None:
        self._peer.incoming.append(data)
        self._run(self._ready, READ)

    def _run(self, function: Any, *args: Any) -> None:
        def call() -> None:
            try:
                function(*args)
            except Exception as error:
                self._errors.append(error)

        self.loop.call_soon(call)
        self.run_pending()

    def _ready(self, events: int) -> None:
        if self.closed:  # a real poller reports nothing once the socket is unregistered
            return
        super()._ready(events)
        # Each item of `incoming` is a separate read. So here a short read does not mean an empty socket.
        if self._peer.incoming and (self.reading or self.closing) and not (self.closed or self.input_ended):
            self.loop.call_soon(self._ready, READ)
