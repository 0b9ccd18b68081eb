"""The parsers that can be a pipeline's `codec` stage."""

from typing import NamedTuple

from framework.http.http1.codec import HttpCodec
from framework.http.http1.h11_codec import H11Codec
from framework.server.errors import StartupError
from framework.websocket.codecs.codec import WebSocketCodec
from framework.websocket.handshake import frame_codec


class Codecs(NamedTuple):
    name: str  # "standard" or "fast"
    http: type[HttpCodec]
    websocket: type[WebSocketCodec]


def load_codecs(name: str) -> Codecs:
    """The pair for a value of `--codecs`."""
    if name != "standard":
        try:
            from framework.http.http1.httptools_codec import HttptoolsCodec

            return Codecs("fast", HttptoolsCodec, frame_codec("fast"))
        except ImportError:
            if name == "fast":
                raise StartupError(
                    "--codecs fast needs the 'speed' extra: pip install httptools websockets"
                ) from None
    return Codecs("standard", H11Codec, frame_codec("standard"))
