"""TLS as a pipeline stage: ciphertext on the socket's side, plain bytes on the other.

    HANDSHAKING ----handshake done----> OPEN ----close----> CLOSED
         |                                                    ^
         +--close, with writes waiting--> CLOSE_WAITING ------+  once the handshake is done and they are sent

A close in HANDSHAKING with nothing to send leads straight to CLOSED. Input can end in any state.
"""

import ssl
from contextlib import suppress
from enum import Enum, auto
from typing import Any

from framework.channel.channel import ChannelEvent, ChannelHandler, ChannelHandlerContext, logger

# An `ssl.MemoryBIO` never releases memory, so it is given at most one TLS record's worth at a time.
_RECORD_SIZE = 16 * 1024


class _State(Enum):
    HANDSHAKING = auto()
    CLOSE_WAITING = auto()
    OPEN = auto()
    CLOSED = auto()


_HANDSHAKING, _CLOSE_WAITING, _OPEN, _CLOSED = _State
_BEFORE_OPEN = (_HANDSHAKING, _CLOSE_WAITING)


class TlsHandler(ChannelHandler):
    """The server's side of TLS. Later handlers get `channel_active` once the handshake is done."""

    __slots__ = ("tls", "_state", "_incoming", "_outgoing", "_timeout", "_timer", "_early", "_input_ended")

    def __init__(self, context: ssl.SSLContext, handshake_timeout: float = 10.0) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._state = _HANDSHAKING
        self._timeout = handshake_timeout
        self._early = bytearray()  # plain text that was written before the handshake finished
        self._input_ended = False

    def handler_added(self, ctx: ChannelHandlerContext) -> None:
        self._timer = ctx.loop.call_later(self._timeout, ctx.channel.abort)

    def handler_removed(self, ctx: ChannelHandlerContext) -> None:
        self._timer.cancel()

    def channel_active(self, ctx: ChannelHandlerContext) -> None:
        pass

    def channel_read(self, ctx: ChannelHandlerContext, message: bytes) -> None:
        for start in range(0, len(message), _RECORD_SIZE):
            if self._input_ended:
                return
            self._incoming.write(message[start : start + _RECORD_SIZE])
            try:
                self._decrypt(ctx)
            except ssl.SSLWantReadError:
                pass
            except ssl.SSLZeroReturnError:
                self._end_input(ctx)
            except ssl.SSLError as error:
                logger.debug("TLS failed on %r: %s", ctx.channel, error)
                self._input_ended = True
                ctx.write(self._outgoing.read())  # the alert that tells the peer why
                ctx.close()
            if self._outgoing.pending:
                ctx.write(self._outgoing.read())

    def user_event(self, ctx: ChannelHandlerContext, event: object) -> None:
        if event is ChannelEvent.INPUT_SHUTDOWN:
            self._end_input(ctx)
        else:
            ctx.fire_user_event(event)

    def write(self, ctx: ChannelHandlerContext, message: Any) -> None:
        if type(message) is not bytes:
            message = ctx.channel.to_bytes(message)
        if ctx.channel.closing or not message:
            return
        if self._state is not _OPEN:
            if self._state is _HANDSHAKING:
                self._early += message
        elif len(message) <= _RECORD_SIZE:
            ctx.write_on_loop(self._encrypt(message))
        else:
            # All the records go in one write. A write can make the channel unwritable, and a handler may
            # react to that by writing or closing, which must not happen in the middle of this message.
            view, starts = memoryview(message), range(0, len(message), _RECORD_SIZE)
            ctx.write(b"".join([self._encrypt(view[start : start + _RECORD_SIZE]) for start in starts]))

    def close(self, ctx: ChannelHandlerContext) -> None:
        if self._early and not self._input_ended:
            self._state = _CLOSE_WAITING
            return
        was_open, self._state = self._state is _OPEN, _CLOSED
        if was_open and not ctx.channel.closing:
            with suppress(ssl.SSLError):  # we do not wait for the peer's close-notify
                self.tls.unwrap()
            ctx.write(self._outgoing.read())
        ctx.close()

    def _encrypt(self, data: bytes | memoryview) -> bytes:
        self.tls.write(data)
        return self._outgoing.read()

    def _finish_handshake(self, ctx: ChannelHandlerContext) -> None:
        self._timer.cancel()
        early, close_due, self._state = bytes(self._early), self._state is _CLOSE_WAITING, _OPEN
        self._early.clear()
        self.write(ctx, early)
        if close_due:
            self.close(ctx)
        else:
            ctx.fire_channel_active()

    def _decrypt(self, ctx: ChannelHandlerContext) -> None:
        if self._state in _BEFORE_OPEN:
            self.tls.do_handshake()
            self._finish_handshake(ctx)
        while self._incoming.pending and not ctx.channel.closing:
            if not (data := self.tls.read(_RECORD_SIZE)):
                raise ssl.SSLZeroReturnError
            ctx.read_on_loop(data)

    def _end_input(self, ctx: ChannelHandlerContext) -> None:
        if not self._input_ended:
            self._input_ended = True
            if self._state in _BEFORE_OPEN:
                ctx.close()  # the handshake can never finish
            else:
                ctx.fire_user_event(ChannelEvent.INPUT_SHUTDOWN)
