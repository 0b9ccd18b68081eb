"""The parsers that can be a pipeline's `codec` stage. Only those that the settings ask for are imported."""

from typing import TYPE_CHECKING, NamedTuple

from framework.http.http1.codec import HttpCodec
from framework.server.errors import StartupError
from framework.websocket.codecs.codec import WebSocketCodec
from framework.websocket.handshake import frame_codec

if TYPE_CHECKING:
    from framework.http.http2.negotiation import Negotiator


class Codecs(NamedTuple):
    http: type[HttpCodec]
    websocket: type[WebSocketCodec]


def load_codecs(name: str) -> Codecs:
    if name == "standard":
        from framework.http.http1.h11_codec import H11Codec

        return Codecs(H11Codec, frame_codec(name))
    try:
        from framework.http.http1.httptools_codec import HttptoolsCodec

        return Codecs(HttptoolsCodec, frame_codec(name))
    except ImportError:
        raise StartupError(
            "--codecs fast needs the 'speed' extra: pip install httptools websockets"
        ) from None


def load_http2() -> "type[Negotiator]":
    try:
        from framework.http.http2.negotiation import Negotiator
    except ImportError:
        raise StartupError("--http2 needs the 'http2' extra: pip install h2") from None
    return Negotiator
