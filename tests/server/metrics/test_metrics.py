"""Metrics and the health check."""

import json
import os
import signal

import pytest

from tests.server.support import connect, get, read_response, send_get
from tests.support.waiting import wait_for

parser = pytest.importorskip("prometheus_client.parser")


def metrics_port(server):
    return int(server.expect(r"Metrics are at \S+:(\d+)/metrics")[1])


def total(server, name, **labels):
    """The sum of the samples that have these labels."""
    families = parser.text_string_to_metric_families(get(metrics_port(server), "/metrics")[1])
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"framework_{name}" and labels.items() <= sample.labels.items()
    )


def expect_total(server, value, name, **labels):
    wait_for(lambda: total(server, name, **labels) == value)


def health(server):
    status, text = get(metrics_port(server), "/health")
    return status, json.loads(text)["status"]


@pytest.mark.parametrize("kind", ["process", "thread"])
def test_traffic_is_summed_across_workers(run, peers, kind):
    server = run("--workers", 2, "--metrics-port", 0, "--worker-type", kind)
    sockets = peers(server.port, 4)
    assert all(peer.echoes() for peer in sockets)
    for path in ("/", "/", "/", "/crash", "/nowhere-1", "/nowhere-2"):
        get(server.port, path)
    expect_total(server, 4, "connections")
    sockets[0].close()
    expect_total(server, 3, "http_requests_total", route="/", method="GET", status="200")
    expect_total(server, 1, "http_requests_total", route="/crash", status="500")
    expect_total(server, 2, "http_requests_total", route="unmatched", status="404")
    expect_total(server, 3, "http_request_duration_seconds_bucket", route="/", le="+Inf")
    expect_total(server, 4, "websocket_messages_total", direction="received")
    expect_total(server, 8, "websocket_messages_total", direction="sent")
    expect_total(server, 1, "websocket_closes_total", code="1006")
    expect_total(server, 2, "workers")


def test_clients_cannot_invent_labels(run):
    server = run("--metrics-port", 0)
    with connect(server.port) as sock:
        sock.sendall(b"BREW /pot HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert read_response(sock)[0] == 404
    expect_total(server, 1, "http_requests_total", route="unmatched", method="other")


def test_counts_outlive_reloads_and_crashes(run, peers):
    server = run("--metrics-port", 0)
    [peer] = peers(server.port, 1)
    server.signal(signal.SIGHUP)
    assert peer.close_code() == 1012
    expect_total(server, 1, "reloads_total", result="succeeded")
    os.kill(int(get(server.port, "/pid")[1]), signal.SIGKILL)
    expect_total(server, 1, "worker_restarts_total", reason="crashed")
    expect_total(server, 1, "websocket_closes_total", code="1012")


def test_health_and_lag_follow_a_blocked_worker(run, project):
    server = run("--metrics-port", 0)
    wait_for(lambda: health(server) == (200, "ok"))
    with send_get(connect(server.port), "/block"):
        wait_for(lambda: health(server) == (503, "unavailable"))
        wait_for(lambda: total(server, "loop_lag_seconds") > 1)
        (project / "go").touch()
        wait_for(lambda: health(server) == (200, "ok"))


def test_health_fails_during_a_drain(run):
    server = run("--metrics-port", 0)
    with send_get(connect(server.port), "/wait"):
        server.expect("waiting")
        server.signal(signal.SIGTERM)
        server.expect("Draining")
        assert health(server) == (503, "draining")


def test_an_app_may_have_a_stage_called_metrics(run, project):
    stage = "app.pipeline(lambda pipeline: pipeline.add_first('metrics', ChannelHandler()))"
    with (project / "main.py").open("a") as source:
        source.write(f"from framework.channel import ChannelHandler\n{stage}\n")
    assert get(run("--metrics-port", 0).port) == (200, "one")
