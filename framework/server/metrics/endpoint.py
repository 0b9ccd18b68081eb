"""The boss's side of the metrics: `/metrics` for Prometheus, `/health` and `/ready`."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Iterator

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from framework.counters import start_counting, take_counts
from framework.http.responses import JSONResponse, Response
from framework.server.boss.handle import WorkerHandle
from framework.server.boss.supervisor import Supervisor
from framework.server.ipc.link import CHECK_TIME, Family, Probe, Report
from framework.server.metrics import custom
from framework.server.metrics.recorder import BUCKET_NAMES
from framework.web.app import App

# An overloaded worker can be silent for a second or two, and a failed liveness probe would get it restarted.
_LONGEST_SILENCE = 3.0
_REPORT_WAIT = 0.25

# For each key that `counters.count` is given: the metric's name, its help text and its labels.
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
    "gaps": ("room_gaps", "Times that a subscriber could not be given messages it had missed.", []),
    "evictions": ("room_evictions", "Sockets closed for falling too far behind a room.", []),
    "calls": ("gateway_calls", "Gateway calls that were answered.", ["name", "outcome"]),
    "refusals": (
        "gateway_refusals",
        "Log-ins and subscriptions that a gateway refused.",
        ["handler", "status"],
    ),
    "jobs": ("jobs", "Attempts at a job that have ended.", ["job", "outcome"]),
    "shed": ("shed_requests", "Requests that were not handled, because of overload.", ["reason"]),
    "dropped_logs": ("log_records_dropped", "Log records that their reader was too slow for.", []),
    "outbox_failures": ("outbox_failures", "Rows of the outbox that were invalid, and so set aside.", []),
}


class _Collector:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._retired_totals: list[Family] = []
        supervisor.on_exit = self._keep_counts
        start_counting()

    def _keep_counts(self, worker: WorkerHandle) -> None:
        self._retired_totals = custom.retired_totals(self._retired_totals, worker.readings.families)

    def collect(self) -> Iterator[Metric]:
        self._supervisor.totals.update(dict(take_counts()))  # what the boss's own process has counted
        yield from self._gauges()
        for kind, (name, meaning, labels) in COUNTERS.items():
            counter = CounterMetricFamily(f"framework_{name}", meaning, labels=labels)
            for values, total in self._totals_of(kind) or [((), 0)] * (not labels):
                counter.add_metric(values, total)
            yield counter
        yield self._latency()
        for family in self._app_metrics():
            metric = Metric(family.name, family.help, family.kind)
            for name, pairs, value in family.samples:
                metric.add_sample(name, dict(pairs), value)
            yield metric

    def _app_metrics(self) -> list[Family]:
        if self._supervisor.settings.worker_type == "thread":
            return custom.read_registry()
        workers = sorted(self._supervisor.workers, key=lambda worker: worker.born)
        return custom.summed(
            itertools.chain(self._retired_totals, *(each.readings.families for each in workers))
        )

    def _totals_of(self, kind: str) -> list[tuple[tuple[str, ...], int]]:
        return sorted((key[1:], total) for key, total in self._supervisor.totals.items() if key[0] == kind)

    def _gauges(self) -> Iterator[Metric]:
        """A draining worker has the same number as its replacement, so their connections are summed."""
        supervisor = self._supervisor
        connections = Counter[int]()
        for worker in supervisor.workers:
            connections[worker.number] += worker.connections
        samples = [
            (number, "connections", "Open connections.", float(n)) for number, n in connections.items()
        ]
        for worker in supervisor.dispatcher.workers:
            lag = worker.silence if worker.unresponsive else worker.heartbeat.lag
            samples.append((worker.number, "loop_lag_seconds", "How late timers fire.", lag))
            samples += [(worker.number, *gauge) for gauge in worker.readings.gauges]
        gauges: dict[str, GaugeMetricFamily] = {}
        for number, name, meaning, value in sorted(samples):
            gauge = gauges.setdefault(
                name, GaugeMetricFamily(f"framework_{name}", meaning, labels=["worker"])
            )
            gauge.add_metric([str(number)], value)
        yield from gauges.values()
        available = len(supervisor.dispatcher.available)
        yield GaugeMetricFamily("framework_workers", "Workers that are taking connections.", available)

    def _latency(self) -> Metric:
        name, totals = "framework_http_request_duration_seconds", self._supervisor.totals
        latency = HistogramMetricFamily(
            name, "From a request's head to its response's end.", labels=["route"]
        )
        for (route,), total in self._totals_of("latency_microseconds"):
            counts = itertools.accumulate(totals["latency", route, bucket] for bucket in BUCKET_NAMES)
            latency.add_metric([route], list(zip(BUCKET_NAMES, counts, strict=True)), total / 1e6)
        return latency


def metrics_app(supervisor: Supervisor) -> App:
    app, collector = App(), _Collector(supervisor)

    @app.get("/metrics")
    async def metrics() -> Response:
        if reports := [worker.ask(Report) for worker in supervisor.workers]:
            await asyncio.wait(reports, timeout=_REPORT_WAIT)
        return Response(generate_latest(collector), media_type=CONTENT_TYPE_LATEST)

    @app.get("/health")
    async def health() -> Response:
        workers = sum(worker.silence < _LONGEST_SILENCE for worker in supervisor.dispatcher.workers)
        status = "draining" if supervisor.stopping else "ok" if workers else "unavailable"
        return JSONResponse({"status": status, "workers": workers}, 200 if status == "ok" else 503)

    @app.get("/ready")
    async def ready() -> Response:
        probes = [worker.ask(Probe) for worker in supervisor.dispatcher.workers if not worker.unresponsive]
        if probes and not supervisor.leaving:
            await asyncio.wait(probes, timeout=CHECK_TIME + _REPORT_WAIT)
        answers = [probe.result() for probe in probes if probe.done()]
        failing = sorted({name for answer in answers for name in answer.failing})
        if supervisor.leaving or not answers:
            return JSONResponse({"status": "leaving" if supervisor.leaving else "unavailable"}, 503)
        if failing:
            return JSONResponse({"status": "failing", "checks": failing}, 503)
        return JSONResponse({"status": "ok"})

    return app
