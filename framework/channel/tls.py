"""TLS as a pipeline stage: ciphertext on the socket's side, plain bytes on the other."""

import ssl
from asyncio import TimerHandle
from contextlib import suppress
from typing import Any

from framework.channel.context import ChannelHandlerContext, logger
from framework.channel.handler import ChannelEvent, ChannelHandler

# A memory BIO never shrinks, so each is given one record's worth at a time.
_RECORD_SIZE = 16 * 1024


class TlsHandler(ChannelHandler):
    """The server's side. Later handlers hear `channel_active` once the handshake is done."""

    __slots__ = ("tls", "_incoming", "_outgoing", "_timeout", "_timer", "_early_writes", "_input_ended")

    def __init__(self, context: ssl.SSLContext, handshake_timeout: float = 10.0) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._timeout = handshake_timeout
        self._timer: TimerHandle | None = None  # runs during the handshake
        self._early_writes: tuple[bytes, ...] = ()
        self._input_ended = False

    def handler_added(self, ctx: ChannelHandlerContext) -> None:
        self._timer = ctx.loop.call_later(self._timeout, ctx.channel.abort)

    def handler_removed(self, ctx: ChannelHandlerContext) -> None:
        if self._timer:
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
        if self._timer:
            self._early_writes += (message,)
        elif not ctx.channel.closing:
            data = message if len(message) <= _RECORD_SIZE else memoryview(message)
            for start in range(0, len(data), _RECORD_SIZE):
                self.tls.write(data[start : start + _RECORD_SIZE])
                ctx.write(self._outgoing.read())

    def close(self, ctx: ChannelHandlerContext) -> None:
        if not self._timer and not ctx.channel.closing:
            with suppress(ssl.SSLError):  # we do not wait for the peer's close-notify
                self.tls.unwrap()
            ctx.write(self._outgoing.read())
        ctx.close()

    def _decrypt(self, ctx: ChannelHandlerContext) -> None:
        if self._timer:
            self.tls.do_handshake()
            self._timer.cancel()
            self._timer = None
            for message in self._early_writes:
                self.write(ctx, message)
            self._early_writes = ()
            ctx.fire_channel_active()
        while self._incoming.pending and not ctx.channel.closing:
            if not (data := self.tls.read(_RECORD_SIZE)):
                raise ssl.SSLZeroReturnError
            ctx.fire_channel_read(data)

    def _end_input(self, ctx: ChannelHandlerContext) -> None:
        if not self._input_ended:
            self._input_ended = True
            ctx.fire_user_event(ChannelEvent.INPUT_SHUTDOWN)
