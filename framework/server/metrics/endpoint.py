"""The boss's side of the metrics: `/metrics` for Prometheus, and `/health`."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Iterator

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from framework.http.responses import JSONResponse, Response
from framework.server.boss.supervisor import Supervisor
from framework.server.metrics.recorder import BUCKET_NAMES
from framework.web.app import App

_REPORT_WAIT = 0.25

# The key in the tally: the metric's name, its meaning and its labels.
COUNTERS = {
    "requests": (
        "http_requests",
        "Responses sent, WebSocket handshakes included.",
        ["route", "method", "status"],
    ),
    "messages": ("websocket_messages", "WebSocket messages.", ["direction"]),
    "closes": ("websocket_closes", "WebSockets that have closed, by the first close code.", ["code"]),
    "restarts": ("worker_restarts", "Workers replaced outside a reload.", ["reason"]),
    "reloads": ("reloads", "Reloads.", ["result"]),
}


class _Collector:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor

    def collect(self) -> Iterator[Metric]:
        yield from self._gauges()
        for kind, (name, meaning, labels) in COUNTERS.items():
            counter = CounterMetricFamily(f"framework_{name}", meaning, labels=labels)
            for values, total in self._totals(kind):
                counter.add_metric(values, total)
            yield counter
        yield self._latency()

    def _totals(self, kind: str) -> list[tuple[tuple[str, ...], float]]:
        return sorted((key[1:], total) for key, total in self._supervisor.tally.items() if key[0] == kind)

    def _gauges(self) -> Iterator[Metric]:
        supervisor = self._supervisor
        connections = GaugeMetricFamily("framework_connections", "Open connections.", labels=["worker"])
        counts: Counter[int] = Counter()
        for worker in supervisor.workers:  # one that is draining shares its successor's number
            counts[worker.number] += worker.connections
        for number, count in sorted(counts.items()):
            connections.add_metric([str(number)], count)
        yield connections
        lag = GaugeMetricFamily("framework_loop_lag_seconds", "How late timers fire.", labels=["worker"])
        for worker in supervisor.dispatcher.workers:
            lag.add_metric([str(worker.number)], worker.silence if worker.unresponsive else worker.lag)
        yield lag
        available = len(supervisor.dispatcher.available)
        yield GaugeMetricFamily("framework_workers", "Workers that are taking connections.", available)

    def _latency(self) -> Metric:
        name, meaning = (
            "framework_http_request_duration_seconds",
            "From a request's head to its response's end.",
        )
        latency, tally = HistogramMetricFamily(name, meaning, labels=["route"]), self._supervisor.tally
        for (route,), total in self._totals("latency_sum"):
            counts = itertools.accumulate(tally.get(("latency", route, bucket), 0) for bucket in BUCKET_NAMES)
            latency.add_metric([route], list(zip(BUCKET_NAMES, counts, strict=True)), total)
        return latency


def metrics_app(supervisor: Supervisor) -> App:
    app = App()

    @app.get("/metrics")
    async def metrics() -> Response:
        if reports := [worker.report() for worker in supervisor.workers]:
            await asyncio.wait(reports, timeout=_REPORT_WAIT)
        return Response(generate_latest(_Collector(supervisor)), media_type=CONTENT_TYPE_LATEST)

    @app.get("/health")
    async def health() -> Response:
        workers = sum(not worker.stalled for worker in supervisor.dispatcher.workers)
        status = "draining" if supervisor.stopping else "ok" if workers else "unavailable"
        return JSONResponse({"status": status, "workers": workers}, 200 if status == "ok" else 503)

    return app
