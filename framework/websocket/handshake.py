"""The parts of a WebSocket handshake that every version of HTTP shares (RFC 6455 section 4.2)."""

from collections.abc import Callable
from functools import cache

from framework.channel import ChannelPipeline, IdleHandler
from framework.http.errors import HTTPException
from framework.http.request import Request
from framework.http.responses import Response
from framework.websocket.codecs.codec import WebSocketCodec
from framework.websocket.codecs.deflate import negotiate
from framework.websocket.connection import WebSocketConnection


def check_handshake(request: Request) -> None:
    if request.headers.getlist("sec-websocket-version") != ["13"]:
        headers = {"upgrade": "websocket", "sec-websocket-version": "13"}
        raise HTTPException(426, "This server speaks WebSocket version 13.", headers)
    request.exchange.check_upgrade()


def acceptance(
    request: Request, subprotocol: str | None, opened: Callable[[WebSocketConnection], None]
) -> Response:
    """Build the response that accepts a handshake.

    Once it has been written, the pipeline's HTTP stages are replaced, and `opened` is called with the
    new `handler` stage.
    """
    config, headers = request.exchange.config, {}
    limits = config.limits
    if subprotocol is not None:
        headers["sec-websocket-protocol"] = subprotocol
    if deflate := negotiate(
        request.headers.split("sec-websocket-extensions") if limits.ws_compression else ()
    ):
        headers["sec-websocket-extensions"] = deflate.terms

    def switch(pipeline: ChannelPipeline) -> None:
        opened(connection := WebSocketConnection(limits))
        pipeline.replace("handler", connection)
        if "idle" in pipeline:
            pipeline.remove("idle")
        if limits.ping_interval:
            pipeline.add_before("codec", "idle", IdleHandler(limits.ping_interval, count_writes=False))
        # This comes last. Replacing the HTTP codec passes on any frames that arrived behind the handshake,
        # and the other stages must be ready for them.
        pipeline.replace("codec", frame_codec(config.codecs)(limits.ws_max_size, deflate))

    return request.exchange.acceptance(headers, switch)


@cache
def frame_codec(codecs: str) -> type[WebSocketCodec]:
    """The codec for a value of `--codecs`. Only that one is imported."""
    if codecs == "fast":
        from framework.websocket.codecs.fast_codec import FastCodec

        return FastCodec
    from framework.websocket.codecs.wsproto_codec import WsprotoCodec

    return WsprotoCodec
