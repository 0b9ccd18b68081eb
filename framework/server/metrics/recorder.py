"""A worker's side of the metrics. It is attached only with `--metrics-port`, and otherwise costs nothing."""

import bisect
from collections import defaultdict
from typing import Any

from framework.channel import ChannelHandler, ChannelHandlerContext
from framework.counters import start_counting, take_counts
from framework.http.request import Request
from framework.runner import Runner
from framework.server.ipc.link import Counts, Readings, Totals
from framework.server.metrics.custom import read_registry
from framework.websocket.group import Burst
from framework.websocket.messages import DROPPED, Broadcast, Close

LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
BUCKET_NAMES = (*map(str, LATENCY_BUCKETS), "+Inf")


class Recorder:
    def __init__(self, own_process: bool) -> None:
        start_counting()
        self._own_process = own_process  # if not, the boss reads the app's metrics itself
        self._totals: Totals = defaultdict(float)

    def take_counts(self) -> Counts:
        """What has been counted since the last call."""
        counts = list(self._totals.items())
        self._totals.clear()
        return counts + take_counts()

    def read_gauges(self, runner: Runner) -> Readings:
        gauges = {name: float(read()) for name, read in runner.gauges.items()}
        return Readings(gauges, read_registry() if self._own_process else [], runner.gauge_help)

    def record_response(self, request: Request, status: int) -> None:
        # Labels come from fixed sets, or clients could make any number of them.
        route = request.route_path or "unmatched"
        method = request.standard_method or "other"
        seconds = request.exchange.channel.loop.time() - request.exchange.started
        self._totals["requests", route, method, str(status)] += 1
        self._totals["latency", route, BUCKET_NAMES[bisect.bisect_left(LATENCY_BUCKETS, seconds)]] += 1
        self._totals["latency_sum", route] += seconds
        if status == 101 and not request.channel.closed:  # only a WebSocket pays for a counting stage
            request.channel.pipeline.add_after("codec", "framework.metrics", _WebSocketCounter(self._totals))


class _WebSocketCounter(ChannelHandler):
    """Counts a socket's messages. A broadcast may bypass this stage, and its `SocketGroup` then counts it."""

    __slots__ = ("_totals", "_open")

    only_counts = True

    def __init__(self, totals: Totals) -> None:
        self._totals = totals
        self._open = True

    def channel_read(self, ctx: ChannelHandlerContext, message: Any) -> None:
        self._count(message, "received")
        ctx.read_on_loop(message)

    def write(self, ctx: ChannelHandlerContext, message: Any) -> None:
        self._count(message, "sent")
        ctx.write_on_loop(message)

    def handler_removed(self, ctx: ChannelHandlerContext) -> None:
        self._count(Close(DROPPED), "")

    def _count(self, message: object, direction: str) -> None:
        if isinstance(message, (str, bytes, Broadcast)):
            self._totals["messages", direction] += len(message.messages) if type(message) is Burst else 1
        elif self._open and isinstance(message, Close):
            self._open = False
            self._totals["closes", str(message.code)] += 1
