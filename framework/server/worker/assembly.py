"""Building each new connection's pipeline from the settings."""

import dataclasses
import os
import ssl
from collections.abc import Callable

from framework.channel import ChannelPipeline, IdleHandler, ProxyProtocolDecoder, TlsHandler
from framework.http.errors import HTTPException
from framework.http.forwarded import TrustedProxies
from framework.http.http1.connection import HttpConnection
from framework.http.request import Request
from framework.http.responses import Response
from framework.server.errors import StartupError
from framework.server.logs import log_access
from framework.server.settings import Settings
from framework.server.worker.codecs import load_codecs
from framework.web.app import App
from framework.websocket.service import WebSocketService


class Assembly:
    """The slots are `proxy`, `tls`, `idle`, `codec` and `handler`; the first two only if they are needed."""

    def __init__(self, app: App, settings: Settings) -> None:
        self._settings = settings
        self._codecs = load_codecs(settings.codecs)
        self._tls = tls_context(settings.certfile, settings.keyfile) if settings.certfile else None
        self.hooks: list[Callable[[ChannelPipeline], object]] = list(app.pipeline_hooks)
        self.service = WebSocketService(
            respond=app.respond,
            limits=settings,
            frame_codec=self._codecs.websocket,
            secure=self._tls is not None,
            proxies=TrustedProxies(settings.trusted_proxy) if settings.trusted_proxy else None,
            on_response=[log_access] if settings.access_log else [],
        )
        self._refusal = dataclasses.replace(self.service, respond=_refuse, draining=True)

    def build(self, pipeline: ChannelPipeline, refuse: bool = False) -> None:
        """With `refuse`, the connection's first request gets a 503 and is its last."""
        settings = self._settings
        pipeline.channel.write_timeout = settings.write_timeout
        if settings.proxy_protocol:
            pipeline.add_last("proxy", ProxyProtocolDecoder())
        if self._tls:
            pipeline.add_last("tls", TlsHandler(self._tls, settings.header_timeout))
        pipeline.add_last("idle", IdleHandler(settings.keep_alive_timeout))
        pipeline.add_last("codec", self._codecs.http(settings))
        pipeline.add_last("handler", HttpConnection(self._refusal if refuse else self.service))
        for hook in self.hooks:
            hook(pipeline)


async def _refuse(request: Request) -> Response:
    raise HTTPException(503, "The server has as many connections as it can hold.", {"retry-after": "1"})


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
