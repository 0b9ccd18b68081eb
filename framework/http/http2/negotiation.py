"""Choosing the version of HTTP: by ALPN with TLS, and by the first bytes without (RFC 9113 section 3)."""

from collections.abc import Sequence

from framework.channel import ChannelHandlerContext, Decoder, TlsHandler
from framework.channel.channel import Initializer
from framework.http.config import ConnectionConfig, GoAway
from framework.http.http2.connection import Http2Connection, Serve
from framework.http.http2.frames import PREFACE, FrameDecoder

# No HTTP/1 request starts with this part of the preface. The frame decoder checks the rest.
_PREFACE_START = PREFACE[: PREFACE.index(b"\r")]


class Negotiator(Decoder):
    """Stands before an HTTP/1 `codec` until the version is known. For HTTP/2 it changes the later stages."""

    __slots__ = ("_config", "_serve", "_hooks", "_go_away")

    def __init__(self, config: ConnectionConfig, serve: Serve, hooks: Sequence[Initializer]) -> None:
        super().__init__()
        self._config, self._serve, self._hooks = config, serve, hooks
        self._go_away: GoAway | None = None

    def channel_active(self, ctx: ChannelHandlerContext) -> None:
        if isinstance(stage := ctx.pipeline.get("tls"), TlsHandler):
            self._choose(ctx, http2=stage.tls.selected_alpn_protocol() == "h2")
        ctx.fire_channel_active()

    def decode(self, ctx: ChannelHandlerContext, buffer: bytearray) -> None:
        if buffer.startswith(_PREFACE_START) or not _PREFACE_START.startswith(buffer):
            self._choose(ctx, http2=buffer.startswith(_PREFACE_START))

    def user_event(self, ctx: ChannelHandlerContext, event: object) -> None:
        if isinstance(event, GoAway):
            self._go_away = event
        super().user_event(ctx, event)

    def _choose(self, ctx: ChannelHandlerContext, http2: bool) -> None:
        pipeline = ctx.pipeline
        if http2:
            pipeline.remove("handler")
            pipeline.replace("codec", FrameDecoder(self._config.limits))
            pipeline.add_after("codec", "streams", Http2Connection(self._config, self._serve, self._hooks))
            if self._go_away:
                ctx.fire_user_event(self._go_away)
        pipeline.remove(ctx.name)
