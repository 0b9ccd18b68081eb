"""Metrics and the health check."""

import asyncio
import json
import os
import signal

import pytest
from websockets import ConnectionClosed
from websockets.sync.client import connect as open_socket

from framework.client import Client
from framework.server.ipc.link import Family
from framework.server.metrics.custom import summed
from tests.server.support import (
    alive,
    append,
    connect,
    expect_total,
    get,
    metrics_port,
    read_response,
    send_get,
    total,
)
from tests.support.waiting import wait_for
from tests.support.wire import handshake


def health(server):
    status, text = get(metrics_port(server), "/health")
    return status, json.loads(text)["status"]


OWN = """
from framework.channel import ChannelHandler
from prometheus_client import Counter, Gauge, Histogram

orders = Counter("shop_orders", "Orders.", ["kind"])
baskets, sizes = Gauge("shop_baskets", "Baskets."), Histogram("shop_sizes", "Sizes.", buckets=[10])
app.pipeline(lambda pipeline: pipeline.add_first("metrics", ChannelHandler()))  # a name that is not ours


@app.get("/order")
async def order():
    orders.labels("tea").inc(), baskets.inc(), sizes.observe(3)
    return os.getpid()
"""


@pytest.mark.parametrize("kind", ["process", "thread"])
def test_our_metrics_and_the_apps_are_summed_across_workers(run, project, peers, stack, kind):
    append(project, OWN)
    server = run("--workers", 2, "--metrics-port", 0, "--worker-type", kind)
    sockets = peers(server.port, 4)
    assert all(peer.echoes() for peer in sockets)
    buyers = [stack.enter_context(connect(server.port)) for _ in range(4)]
    orders = {read_response(send_get(sock, "/order")) for sock in buyers}
    assert len(orders) == 1 + (kind == "process")
    for path in ("/", "/", "/", "/crash", "/nowhere-1", "/nowhere-2"):
        get(server.port, path)
    buyers[0].sendall(b"BREW /pot HTTP/1.1\r\nHost: localhost\r\n\r\n")  # clients cannot invent labels
    expect_total(server, 8, "connections")
    sockets[0].close()
    expect_total(server, 3, "http_requests_total", route="/", method="GET", status="200")
    expect_total(server, 1, "http_requests_total", route="/crash", status="500")
    expect_total(server, 3, "http_requests_total", route="unmatched", status="404")
    expect_total(server, 1, "http_requests_total", route="unmatched", method="other")
    expect_total(server, 3, "http_request_duration_seconds_bucket", route="/", le="+Inf")
    expect_total(server, 4, "websocket_messages_total", direction="received")
    expect_total(server, 8, "websocket_messages_total", direction="sent")
    expect_total(server, 1, "websocket_closes_total", code="1006")
    expect_total(server, 2, "workers")
    expect_total(server, 4, "shop_baskets")
    expect_total(server, 4, "shop_orders_total", kind="tea")


ROOM = """
from framework.channel import ChannelHandler


class Stage(ChannelHandler):
    def write(self, ctx, message):
        ctx.write(message)


@app.websocket("/room")
async def member(ws: WebSocket, piped: bool):
    if piped:
        ws.request.channel.pipeline.add_first("stage", Stage())
    await app.room("all").join(ws)
    async for message in ws:
        await app.room("all").publish(message, exclude=ws)
"""


def test_a_broadcast_counts_once_for_each_socket_whichever_way_it_goes(run_in_threads, project, stack):
    append(project, ROOM)
    server = run_in_threads("--metrics-port", 0)
    urls = [f"{server.ws_url}/room?piped={piped}" for piped in (False, True, False, False, True)]
    sockets = [stack.enter_context(open_socket(url)) for url in urls]
    expect_total(server, 5, "room_members")
    for sender in sockets[:2]:
        sender.send("hello")
        assert [each.recv(20) for each in sockets if each is not sender] == ["hello"] * 4
    expect_total(server, 8, "websocket_messages_total", direction="sent")


def test_a_client_cannot_make_a_series_of_each_close_code(run_in_threads, project):
    append(project, "@app.websocket('/bye')\nasync def bye(ws: WebSocket):\n    await ws.close(4100)\n")
    server = run_in_threads("--metrics-port", 0)
    for code in (1001, 3000, 4000, 4999):
        with open_socket(f"{server.ws_url}/ws") as ws:
            ws.close(code)
    with open_socket(f"{server.ws_url}/bye") as ws, pytest.raises(ConnectionClosed):
        ws.recv(20)
    for label, count in {"1001": 1, "other": 3, "4100": 1}.items():
        expect_total(server, count, "websocket_closes_total", code=label)


def test_a_label_that_is_not_valid_text_does_not_stop_the_worker(run, project):
    append(project, OWN + "orders.labels('half \\ud83d').inc()")
    server = run("--metrics-port", 0)
    expect_total(server, 1, "shop_orders_total", kind="half \\ud83d")
    assert "Traceback" not in server.output


def test_counts_outlive_reloads_and_crashes(run, project, peers):
    append(project, OWN)
    server = run("--metrics-port", 0)
    [peer] = peers(server.port, 1)
    get(server.port, "/order")  # which no scrape has seen when its worker leaves
    server.signal(signal.SIGHUP)
    assert peer.close_code() == 1012
    wait_for(lambda: not alive(peer.pid))
    expect_total(server, 1, "reloads_total", result="succeeded")
    os.kill(int(get(server.port, "/pid")[1]), signal.SIGKILL)
    expect_total(server, 1, "worker_restarts_total", reason="crashed")
    expect_total(server, 1, "websocket_closes_total", code="1012")
    expect_total(server, 0, "shop_baskets")
    expect_total(server, 1, "shop_orders_total", kind="tea")
    expect_total(server, 1, "shop_sizes_bucket", le="10.0")


def test_health_follows_a_blocked_worker_and_a_drain(run_in_threads, project):
    server = run_in_threads("--metrics-port", 0)
    wait_for(lambda: health(server) == (200, "ok"))
    with send_get(connect(server.port), "/block"):
        wait_for(lambda: health(server) == (503, "unavailable"))
        wait_for(lambda: total(server, "loop_lag_seconds") > 1)
        (project / "go").touch()
        wait_for(lambda: health(server) == (200, "ok"))
    (project / "go").unlink()
    with send_get(connect(server.port), "/wait"):
        server.expect("waiting")
        server.signal(signal.SIGTERM)
        wait_for(lambda: health(server) == (503, "draining"))


REAL_TIME = """
from framework import HTTPException

live = app.gateway("/live")


@live.call(rate=(3, 60))
async def divide(by: int) -> float:
    if by < 0:
        raise HTTPException(400)
    return 1 / by


@app.websocket("/room")
async def member(ws: WebSocket, since: str | None = None):
    await app.room("r").join(ws, since=since)
    await ws.wait_closed()


@app.get("/flood-room")
async def flood_room():
    for _ in range(400):
        await app.room("r").publish("x" * 100_000)
"""


def test_rooms_and_calls_are_measured(run_in_threads, project):
    append(project, REAL_TIME)
    server = run_in_threads("--metrics-port", 0, "--ws-max-backlog", 1000)

    async def use():
        async with Client(f"{server.ws_url}/live") as live:
            await asyncio.gather(
                *(live.call("divide", {"by": by}) for by in (1, -1, 0, 1)), return_exceptions=True
            )

    asyncio.run(use())
    for outcome in ("ok", "refused", "failed", "limited"):
        expect_total(server, 1, "gateway_calls_total", name="divide", outcome=outcome)
    with connect(server.port) as late, connect(server.port) as deaf:
        late.sendall(handshake("/room?since=stale-5"))
        expect_total(server, 1, "room_gaps_total")
        deaf.sendall(handshake("/room"))
        for name in ("rooms", "room_members", "backplane_up"):
            expect_total(server, 1, name)
        get(server.port, "/flood-room")
        expect_total(server, 1, "room_evictions_total")
    expect_total(server, 0, "rooms")


def test_a_histogram_whose_buckets_a_reload_has_changed_starts_again():
    def histogram(*bounds):
        return Family("wait", "histogram", "", [("wait_bucket", (("le", bound),), 1.0) for bound in bounds])

    old, unused, new = histogram("1.0", "+Inf"), histogram(), histogram("2.0", "+Inf")
    assert [value for *_, value in summed([old, old, unused])[0].samples] == [2, 2]
    assert summed([old, old, new, unused]) == [new]
