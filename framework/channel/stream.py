"""A connected socket: TCP or Unix."""

from __future__ import annotations

import asyncio
import os
import socket
from functools import partial
from typing import Any, BinaryIO

from framework.channel.channel import READING, TURN_LIMIT, Channel, Initializer
from framework.channel.handler import ChannelEvent
from framework.channel.outbox import Outbox
from framework.loop.poller import BROKEN, PEER_DONE, READ, WRITE

READ_SIZE = 64 * 1024

# Closing a socket that still has input on the way resets it, and a reset can destroy our last words.
# So we half-close, and discard input until the peer closes, falls silent or has had long enough.
_LINGER_SILENCE = 0.5
_LINGER_LIMIT = 5.0


class StreamChannel(Channel):
    """Reads arrive in the pipeline as `bytes`, and writes must leave it as `bytes`.

    `writable` turns false above `high_water_mark` queued bytes and true again at `low_water_mark`.
    A peer that takes nothing for `write_timeout` seconds is dropped, which also bounds `close`.
    Set `linger` to false before closing when the peer is known to have nothing more to send.
    """

    __slots__ = (
        "remote_address", "writable", "low_water_mark", "high_water_mark", "write_timeout", "linger",
        "last_read", "last_write", "_outbox", "_waiters", "_peer_done", "_at_eof", "_linger_timer",
    )  # fmt: skip

    last_read: float
    last_write: float
    _outbox: Outbox

    def __init__(self, sock: socket.socket, initializer: Initializer, remote_address: Any = None) -> None:
        super().__init__(sock, initializer)
        self.remote_address = remote_address
        self.writable = self.linger = True
        self.low_water_mark, self.high_water_mark = 32 * 1024, 64 * 1024
        self.write_timeout = 30.0
        self._waiters: tuple[asyncio.Future[None], ...] = ()
        self._peer_done = self._at_eof = False
        self._linger_timer: asyncio.TimerHandle | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} from {self.remote_address or 'a local peer'}>"

    @property
    def pending_bytes(self) -> int:
        """How much has been written that the socket has yet to take."""
        return self._outbox.size

    @property
    def input_ended(self) -> bool:
        """Whether the peer's FIN has been read."""
        return self._at_eof

    async def wait_writable(self) -> None:
        """Wait until the channel is `writable` or closed."""
        if not self.loop.in_event_loop() and not self.closed:
            await asyncio.wrap_future(self.loop.submit(self.wait_writable))
            return
        while not self.writable and not self.closed:
            waiter = self.loop.create_future()
            self._waiters = (*(each for each in self._waiters if not each.done()), waiter)
            await waiter

    # Called by the outbox

    def set_writable(self, writable: bool) -> None:
        self.writable = writable
        if writable:
            self._wake_writers()
        self.pipeline.head.fire_channel_writability_changed()

    def send_file(self, file: BinaryIO, offset: int, count: int) -> int:
        return os.sendfile(self.socket.fileno(), file.fileno(), offset, count)

    def unencoded(self, message: object) -> bytes:
        raise TypeError(
            f"A {type(message).__name__} reached the socket, which takes bytes. "
            "Encode it, or add a handler that does."
        )

    def write_failed(self) -> None:
        self.abort()

    def begin_close(self) -> None:
        if not self.closing:
            self.closing, self.reading = True, False
            self._outbox.send()
            self._ready(READ)

    def finish_close(self) -> None:
        if self._at_eof or not self.linger:
            self._abort()
        elif not self._linger_timer and not self.closed:
            try:
                self.socket.shutdown(socket.SHUT_WR)
            except OSError:
                self._abort()
            else:
                self.last_read = self.loop.time()
                self._linger(self.last_read + _LINGER_LIMIT)

    def _linger(self, limit: float) -> None:
        deadline = min(self.last_read + _LINGER_SILENCE, limit)
        if deadline > self.loop.time():
            self._linger_timer = self.loop.call_at(deadline, self._linger, limit)
        else:
            self._abort()

    def _transport(self) -> Outbox:
        self.last_read = self.last_write = self.loop.now
        self._outbox = Outbox(self)
        return self._outbox

    def _ready(self, events: int) -> None:
        if events != READ:
            self._note(events)
            if events == WRITE:
                return
        if not (self.reading or self.closing):
            self.want(READ, False)
            return
        if self._at_eof or self.closed:
            return
        if self._interest != READING:
            self.want(READ, True)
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
                self.pipeline.head.fire_channel_read(data)
                if not self.reading:
                    return
            # A short read has emptied the socket, unless a FIN came in the same edge as the data.
            if len(data) < READ_SIZE and not self._peer_done:
                return
        if self.closing:
            self.loop.next_turn(partial(self._ready, READ))
        else:
            self.yield_turn()

    def _note(self, events: int) -> None:
        if events & (PEER_DONE | BROKEN):
            self._peer_done = True
        if events & BROKEN and self._at_eof:
            self._abort()
        if events & (WRITE | BROKEN):
            self._outbox.send()

    def _end_input(self) -> None:
        self._at_eof = True
        if self._linger_timer:
            self._abort()
            return
        if not self.closing:
            self.pipeline.head.fire_user_event(ChannelEvent.INPUT_SHUTDOWN)
        self.want(READ, False)

    def _abort(self) -> None:
        if not self.closed:
            super()._abort()
            self._outbox.discard()
            if self._linger_timer:
                self._linger_timer.cancel()
            self._wake_writers()

    def _wake_writers(self) -> None:
        waiters, self._waiters = self._waiters, ()
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)


def write_to_all(channels: list[StreamChannel], data: bytes) -> list[StreamChannel]:
    """Write to channels of the running loop what the one encoder in each pipeline would make of a message.

    Returns those that it must be written to in the usual way, since they have more encoders or a backlog.
    A turn's first write goes to the socket at once, and the rest of a burst is gathered as usual.
    """
    now, size = channels[0].loop.now, len(data)
    idle, busy, refused = [], [], []
    for channel in channels:
        if channel.encoders != 1 or channel.closing or not channel.writable:
            refused.append(channel)
        elif channel.last_write == now or channel._outbox.size:
            busy.append((channel, data))
        else:
            channel.last_write = now
            idle.append(channel)
    # A system call leaves the processor's caches cold, so as little as possible runs between two of them.
    for channel in idle:
        try:
            if (sent := channel.socket.send(data)) < size:
                busy.append((channel, data[sent:]))
        except OSError:  # the flush will meet it again
            busy.append((channel, data))
    for channel, rest in busy:
        channel._outbox.write(channel.pipeline.head, rest)
    return refused
