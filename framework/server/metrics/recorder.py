"""A worker's side of the metrics. It is attached only when they are on, so otherwise they cost nothing."""

import bisect
import dataclasses
from collections import defaultdict
from http import HTTPMethod
from typing import Any

from framework.channel import ChannelHandler, ChannelHandlerContext, ChannelPipeline
from framework.http.request import Request
from framework.http.responses import SwitchingProtocols
from framework.server.hooks import Hooks
from framework.server.ipc.link import Counts, Tally
from framework.websocket.messages import DROPPED, Broadcast, Close

LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0)
BUCKET_NAMES = (*map(str, LATENCY_BUCKETS), "+Inf")


class Recorder:
    def __init__(self) -> None:
        self._tally: Tally = defaultdict(float)

    def added_to(self, hooks: Hooks) -> Hooks:
        return dataclasses.replace(
            hooks,
            on_connection=(self._add_stage, *hooks.on_connection),
            on_response=(*hooks.on_response, self._record_response),
            take_counts=self.take,
        )

    def take(self) -> Counts:
        counts = list(self._tally.items())
        self._tally.clear()
        return counts

    def _record_response(self, request: Request, status: int) -> None:
        # Labels come from fixed sets, or clients could make any number of them.
        route = request.route.path if request.route else "unmatched"
        method = request.method if request.method in HTTPMethod.__members__ else "other"
        seconds = request.channel.loop.time() - request.started
        self._tally["requests", route, method, str(status)] += 1
        self._tally["latency", route, BUCKET_NAMES[bisect.bisect_left(LATENCY_BUCKETS, seconds)]] += 1
        self._tally["latency_sum", route] += seconds

    def _add_stage(self, pipeline: ChannelPipeline) -> None:
        pipeline.add_after("codec", "framework.metrics", _WebSocketCounter(self._tally))


class _WebSocketCounter(ChannelHandler):
    __slots__ = ("_tally", "_open")

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._open = False

    def channel_read(self, ctx: ChannelHandlerContext, message: Any) -> None:
        self._count(message, "received")
        ctx.fire_channel_read(message)

    def write(self, ctx: ChannelHandlerContext, message: Any) -> None:
        self._open = self._open or isinstance(message, SwitchingProtocols)
        self._count(message, "sent")
        ctx.write(message)

    def handler_removed(self, ctx: ChannelHandlerContext) -> None:
        self._count(Close(DROPPED), "")

    def _count(self, message: object, direction: str) -> None:
        if isinstance(message, (str, bytes, Broadcast)):
            self._tally["messages", direction] += 1
        elif self._open and isinstance(message, Close):
            self._open = False
            self._tally["closes", str(message.code)] += 1
