"""The two pairs of handlers that can fill the `codec` slot."""

from collections.abc import Callable
from typing import NamedTuple

from framework.http.http1.codec import HttpCodec
from framework.http.http1.h11_codec import H11Codec
from framework.http.limits import Limits
from framework.server.errors import StartupError
from framework.websocket.codecs.codec import WebSocketCodec
from framework.websocket.codecs.deflate import Deflate
from framework.websocket.codecs.wsproto_codec import WsprotoCodec


class Codecs(NamedTuple):
    http: Callable[[Limits], HttpCodec]
    websocket: Callable[[int, Deflate | None], WebSocketCodec]


def load_codecs(name: str) -> Codecs:
    if name == "standard":
        return Codecs(H11Codec, WsprotoCodec)
    try:
        from framework.http.http1.httptools_codec import HttptoolsCodec
        from framework.websocket.codecs.lean_codec import LeanCodec
    except ImportError:
        raise StartupError(
            "--codecs fast needs the 'speed' extra: pip install httptools websockets"
        ) from None
    return Codecs(HttptoolsCodec, LeanCodec)
