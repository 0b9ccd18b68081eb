"""The two pairs of handlers that can fill the `codec` slot."""

from typing import NamedTuple

from framework.http.http1.codec import HttpCodec
from framework.server.errors import StartupError
from framework.websocket.codecs.codec import WebSocketCodec
from framework.websocket.handshake import frame_codec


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
