"""A connected socket: TCP or Unix.

Beside the channel's own state, its input has one:

    FLOWING --the poller reports a FIN or an error--> ENDING --a read returns nothing--> ENDED

A read can also find the end before the poller has reported it.
"""

import asyncio
import os
import socket
import struct
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from typing import Any, BinaryIO

from framework.channel.channel import ChannelEvent, ChannelState, Initializer
from framework.channel.outbox import Outbox, OutboxChannel
from framework.channel.polled import READING, TURN_LIMIT
from framework.loop.poller import BROKEN, PEER_DONE, READ, WRITE

READ_SIZE = 64 * 1024

# Closing a socket that still has input on the way resets it, and a reset can destroy our last words.
# So we half-close, and discard input until the peer closes, falls silent or has had long enough.
_LINGER_SILENCE = 0.5
_LINGER_LIMIT = 5.0


class _Input(Enum):
    FLOWING = auto()
    ENDING = auto()
    ENDED = auto()


_FLOWING, _ENDING, _ENDED = _Input  # every read tests these, and a global is found faster than a member


class StreamChannel(OutboxChannel):
    """Reads arrive in the pipeline as `bytes`, and writes must leave it as `bytes`."""

    __slots__ = ("outbox", "_input", "_linger_timer")

    outbox: Outbox

    def __init__(self, sock: socket.socket, initializer: Initializer, remote_address: Any = None) -> None:
        super().__init__(sock, initializer, remote_address)
        self._input = _FLOWING
        self._linger_timer: asyncio.TimerHandle | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} from {self.remote_address or 'a local peer'}>"

    @property
    def pending_bytes(self) -> int:
        return self.outbox.size

    @property
    def input_ended(self) -> bool:
        """Whether the peer's FIN has been read."""
        return self._input is _ENDED

    def send_file(self, file: BinaryIO, offset: int, count: int) -> int:
        return os.sendfile(self.socket.fileno(), file.fileno(), offset, count)

    def reset_on_close(self, reset: bool) -> None:
        self.linger = not reset  # lingering begins with an orderly half-close
        with suppress(OSError):  # it has closed already
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))

    def write_failed(self) -> None:
        self.abort()

    def begin_close(self) -> None:
        if not self.closing:
            self._wind_down(ChannelState.CLOSING)
            self.outbox.send()
            self._ready(READ)

    def finish_close(self) -> None:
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

    def _transport(self) -> Outbox:
        self.outbox = Outbox(self)
        return self.outbox

    def _ready(self, events: int) -> None:
        if events != READ:
            self._handle_other_events(events)
            if events == WRITE:
                return
        if not (self.reading or self.closing):
            self.want(READ, False)
            return
        if self._input is _ENDED or self.closed:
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
                self.pipeline.head.read_on_loop(data)
                if not self.reading:
                    return
            # A short read has emptied the socket, unless a FIN came in the same edge as the data.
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
            self.outbox.send()

    def _end_input(self) -> None:
        self._input = _ENDED
        if self.state is ChannelState.LINGERING:
            self._abort()
            return
        if not self.closing:
            self.pipeline.head.fire_user_event(ChannelEvent.INPUT_SHUTDOWN)
        self.want(READ, False)

    def _release(self, attached: bool) -> None:
        super()._release(attached)
        if attached:
            self.outbox.discard()
        if self._linger_timer:
            self._linger_timer.cancel()
