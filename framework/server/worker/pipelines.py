"""Building each new connection's pipeline from the settings."""

import dataclasses
import os
import ssl
from collections.abc import Callable

from framework.application import Application
from framework.channel import ChannelHandler, ChannelPipeline, IdleHandler, ProxyProtocolDecoder, TlsHandler
from framework.counters import count, start_counting
from framework.http.config import ConnectionConfig
from framework.http.errors import HTTPException
from framework.http.http1.codec import HttpCodec
from framework.http.http1.connection import HttpConnection
from framework.http.http1.h11_codec import H11Codec
from framework.http.request import Request
from framework.http.responder import Responder
from framework.http.responses import Response
from framework.loop.event_loop import running_loop
from framework.runner import Runner
from framework.server.errors import StartupError
from framework.server.hooks import Hooks
from framework.server.logs import AccessLog
from framework.server.settings import Settings
from framework.websocket.handshake import frame_codec


class PipelineFactory:
    """A pipeline's stages are `proxy` and `tls`, if they are needed, then `idle`, `codec` and `handler`."""

    def __init__(self, app: Application, settings: Settings, runner: Runner, hooks: Hooks) -> None:
        self._settings = settings = settings.with_defaults(app.setting_defaults)
        self.codecs, self._http_codec = load_codecs(settings.codecs)
        self._tls = tls_context(settings.certfile, settings.keyfile) if settings.certfile else None
        self._negotiator = _load_http2() if settings.http2 else None
        if self._tls and settings.http2:
            self._tls.set_alpn_protocols(["h2", "http/1.1"])
        self._pipeline_hooks = tuple(app.pipeline_hooks)
        self._config = ConnectionConfig(
            limits=settings,
            codecs=self.codecs,
            secure=hooks.secure or self._tls is not None,
            proxies=settings.trusted_proxies(),
            root_path=settings.path_prefix,
            allow_loopback_origins=hooks.allow_loopback_origins,
            keep_alive=hooks.keep_alive,
        )
        on_response = [AccessLog(running_loop()).record] if settings.access_log else []
        if settings.metrics_port is not None:
            from framework.server.metrics.recorder import record_response

            start_counting()
            on_response.append(record_response)
        responder = Responder(
            runner, app.respond, hooks.on_crash, on_response, hooks.head_delay, settings.max_in_flight
        )
        self._serving = self._config, responder.serve
        self._refusing = (
            dataclasses.replace(self._config, keep_alive=False),
            dataclasses.replace(responder, respond=_refuse, max_in_flight=None).serve,
        )

    def build(self, pipeline: ChannelPipeline, refuse: bool = False) -> None:
        """With `refuse`, the connection's first request gets a 503 and is its last."""
        settings = self._settings
        config, serve = self._refusing if refuse else self._serving
        pipeline.channel.write_timeout = settings.write_timeout
        stages: dict[str, ChannelHandler] = {}
        if settings.proxy_protocol:
            stages["proxy"] = ProxyProtocolDecoder()
        if self._tls:
            stages["tls"] = TlsHandler(self._tls, settings.header_timeout)
        idle, codec = IdleHandler(settings.keep_alive_timeout), self._http_codec(config)
        pipeline.fill(**stages, idle=idle, codec=codec, handler=HttpConnection(config, serve))
        for hook in self._pipeline_hooks:
            hook(pipeline)
        if self._negotiator:  # added last, so that it sees the same bytes as the codec, after users' stages
            pipeline.add_before("codec", "version", self._negotiator(config, serve, self._pipeline_hooks))

    def end_keep_alive(self) -> None:
        """From now on, each response is the last on its connection."""
        self._config.keep_alive = False


async def _refuse(request: Request) -> Response:
    count("shed", "connections")
    raise HTTPException(503, "The server has as many connections as it can hold.", {"retry-after": "1"})


def load_codecs(name: str) -> tuple[str, type[HttpCodec]]:
    """Whether a value of `--codecs` means "standard" or "fast", and the `codec` stage for HTTP/1."""
    if name != "standard":
        try:
            from framework.http.http1.httptools_codec import HttptoolsCodec

            frame_codec("fast")
            return "fast", HttptoolsCodec
        except ImportError:
            if name == "fast":
                raise StartupError(
                    "--codecs fast needs the 'speed' extra: pip install httptools websockets"
                ) from None
    return "standard", H11Codec


def _load_http2() -> Callable[..., ChannelHandler]:
    try:
        from framework.http.http2.negotiation import Negotiator
    except ImportError:
        raise StartupError("--http2 needs the 'http2' extra: pip install h2") from None
    return Negotiator


def tls_context(certfile: str, keyfile: str | None) -> ssl.SSLContext:
    def no_password() -> str:
        raise StartupError(f"The key in {keyfile or certfile} is encrypted. Store it without a passphrase.")

    for flag, path in (("--certfile", certfile), ("--keyfile", keyfile)):
        if path and not (os.path.isfile(path) and os.access(path, os.R_OK)):
            raise StartupError(f"{flag}: {path} does not exist or cannot be read.")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    context.options |= ssl.OP_NO_RENEGOTIATION
    try:
        context.load_cert_chain(certfile, keyfile, no_password)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise StartupError(f"The key in {keyfile or certfile} does not belong to {certfile}.") from None
        raise StartupError(
            f"Cannot use {certfile} for TLS ({error.reason or 'no certificate or no key'}). "
            "--certfile needs a PEM certificate, and --keyfile its PEM private key."
        ) from None
    return context
