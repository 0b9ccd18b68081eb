"""A worker's side of the metrics. It is imported only with `--metrics-port`, and otherwise costs nothing.

Every label comes from a fixed set or from the app's code, or clients could make any number of series.
"""

import bisect
from typing import Any

from framework.channel import ChannelHandler, ChannelHandlerContext
from framework.counters import count
from framework.http.request import Request
from framework.websocket.group import Burst
from framework.websocket.messages import DROPPED, Broadcast, Close

LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
BUCKET_NAMES = (*map(str, LATENCY_BUCKETS), "+Inf")

_STANDARD_CLOSE_CODES = range(1000, 1016)


def record_response(request: Request, status: int) -> None:
    route = request.route_path or "unmatched"
    seconds = request.channel.loop.time() - request.started
    count("requests", route, request.standard_method or "other", str(status))
    count("latency", route, BUCKET_NAMES[bisect.bisect_left(LATENCY_BUCKETS, seconds)])
    count("latency_microseconds", route, by=round(seconds * 1e6))
    if status == 101 and not request.channel.closed:  # only a WebSocket pays for a counting stage
        request.channel.pipeline.add_after("codec", "framework.metrics", _WebSocketCounter())


class _WebSocketCounter(ChannelHandler):
    """Counts a socket's messages. A broadcast may bypass this stage, and its `SocketGroup` then counts it."""

    __slots__ = ("_open",)

    only_counts = True

    def __init__(self) -> None:
        self._open = True

    def channel_read(self, ctx: ChannelHandlerContext, message: Any) -> None:
        self._count(message, "received")
        ctx.read_on_loop(message)

    def write(self, ctx: ChannelHandlerContext, message: Any) -> None:
        self._count(message, "sent")
        ctx.write_on_loop(message)

    def handler_removed(self, ctx: ChannelHandlerContext) -> None:
        self._count(Close(DROPPED), "received")

    def _count(self, message: object, direction: str) -> None:
        if isinstance(message, (str, bytes, Broadcast)):
            count("messages", direction, by=len(message.messages) if type(message) is Burst else 1)
        elif self._open and isinstance(message, Close):
            self._open = False
            is_label = direction == "sent" or message.code in _STANDARD_CLOSE_CODES
            count("closes", str(message.code) if is_label else "other")
