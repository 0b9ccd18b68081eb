"""More work than a worker can do, and clients that leave theirs behind."""

import asyncio
import select
import signal
import socket
import struct
import sys
import threading

import httpx
import pytest

from framework import App, Depends
from framework.client import CallError, Client
from framework.runner import abandoned
from tests.server import specimen
from tests.server.support import (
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

SLOW = """
from framework import FileResponse


@app.get("/slow")
def slow():
    say("begun")
    while not os.path.exists("go"):
        time.sleep(0.01)


@app.get("/file")
async def file():
    await asyncio.get_running_loop().getaddrinfo("localhost", 80)
    return FileResponse("main.py")
"""

DECORATED = """
import functools
from framework import Depends


async def user(): ...


@app.get("/decorated", dependencies=[Depends(functools.wraps(user)(lambda: user()))])
async def decorated(): ...
"""

STALLING = """
@app.get("/stall")
async def stall():
    time.sleep(0.1)
    asyncio.get_running_loop().call_later(0.001, lambda: asyncio.ensure_future(stall()))
"""


def reset(sock):
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    sock.close()


def test_requests_whose_clients_have_gone_are_bounded(run_in_threads, project):
    server = run_in_threads("--max-connections", 5, "--metrics-port", 0)
    for count in range(1, 6):
        sock = send_get(connect(server.port), "/wait")
        server.expect("waiting", count)
        reset(sock)
        expect_total(server, 0, "connections")
    response = httpx.get(f"{server.url}/wait", verify=False)
    assert (response.status_code, response.headers["retry-after"]) == (503, "1")
    expect_total(server, 1, "shed_requests_total", reason="in_flight")
    (project / "go").touch()
    wait_for(lambda: get(server.port)[0] == 200)


def test_max_in_flight_counts_requests_but_not_open_sockets(run_in_threads, project, peers, stack):
    server = run_in_threads("--max-in-flight", 2)
    peers(server.port, 3)
    slow = [send_get(stack.enter_context(connect(server.port)), "/wait") for _ in range(2)]
    server.expect("waiting", 2)
    assert [get(server.port)[0] for _ in range(3)] == [503] * 3
    server.expect("--max-in-flight")
    assert server.output.count("--max-in-flight") == 1
    (project / "go").touch()
    assert [read_response(sock)[0] for sock in slow] == [200] * 2
    assert get(server.port)[0] == 200


def test_a_full_pool_holds_up_no_file_and_drops_what_nobody_waits_for(run_in_threads, project, stack):
    append(project, SLOW)
    server = run_in_threads("--handler-threads", 2, "--metrics-port", 0)
    running = [send_get(stack.enter_context(connect(server.port)), "/slow") for _ in range(2)]
    server.expect("begun", 2)
    queued = [send_get(stack.enter_context(connect(server.port)), "/slow") for _ in range(51)]
    expect_total(server, 53, "tasks")
    assert get(server.port, "/file")[0] == 200
    for sock in queued[:25]:
        reset(sock)
    for sock in queued[25:50]:
        sock.close()
    expect_total(server, 50, "shed_requests_total", reason="client_left")
    (project / "go").touch()
    assert [read_response(sock)[0] for sock in (*running, queued[50])] == [204] * 3
    assert server.output.count("begun") == 3
    assert "Traceback" not in server.output
    with send_get(connect(server.port), "/slow") as half_closed:
        half_closed.shutdown(socket.SHUT_WR)
        assert read_response(half_closed)[0] == 204


def test_a_plain_decorator_around_an_async_dependency_waits_no_longer_than_the_timeout(
    run_in_threads, project, stack
):
    append(project, SLOW + DECORATED)
    server = run_in_threads("--handler-threads", 1, "--queue-timeout", 0.1)
    send_get(stack.enter_context(connect(server.port)), "/slow")
    server.expect("begun")
    assert get(server.port, "/decorated")[0] == 503
    (project / "go").touch()
    wait_for(lambda: get(server.port, "/decorated")[0] == 204)


@pytest.mark.parametrize("kind", ["process", "thread"])
def test_silent_connections_cannot_take_the_bosss_last_descriptors(spawn, project, stack, kind):
    program = (
        "import framework, resource; resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128));"
        f"framework.run('main:app', port=0, metrics_port=0, header_timeout=600, worker_type={kind!r})"
    )
    server = spawn(sys.executable, "-c", program, cwd=project)
    silent = [stack.enter_context(connect(server.port)) for _ in range(300)]
    wait_for(lambda: total(server, "connections") >= 100)
    assert get(metrics_port(server), "/health")[0] == 200
    if kind == "process":
        server.signal(signal.SIGHUP)
        server.expect("Reloaded")
    for sock in silent:
        sock.close()
    wait_for(lambda: get(server.port)[0] == 200)
    assert "descriptor" not in server.output


def test_a_message_over_the_limit_is_warned_of_at_a_limited_rate(run_in_threads, peers):
    server = run_in_threads("--ws-max-size", 4)
    assert not any(peer.echoes() for peer in peers(server.port, 3))
    server.expect("--ws-max-size")
    assert server.output.count("over 4 bytes (--ws-max-size)") == 1


@pytest.mark.parametrize("path", ["/slow", "/guarded", "/holding"])
def test_work_that_waits_too_long_for_a_thread_is_refused_and_other_routes_are_not(serve, stack, path):
    app, go = App(), threading.Event()

    def hold():
        go.wait()
        yield

    app.get("/slow")(lambda: go.wait())
    app.get("/guarded", dependencies=[Depends(lambda: go.wait())])(specimen.version)
    app.get("/holding", dependencies=[Depends(hold)])(specimen.version)
    app.get("/")(specimen.version)
    app.get("/instant")(lambda: "two")
    port = serve(app, handler_threads=4, queue_timeout=0.2).listener.address[1]
    stack.callback(go.set)
    waiting = [send_get(stack.enter_context(connect(port)), path) for _ in range(15)]
    wait_for(lambda: len(select.select(waiting, [], [], 0)[0]) == 11)
    assert [get(port), get(port, "/instant")] == [(200, "one"), (200, "two")]
    go.set()
    assert sorted(read_response(sock)[0] for sock in waiting) == [200] * 4 + [503] * 11
    assert get(port, path)[0] == 200


def test_calls_that_hang_after_their_sockets_left_refuse_no_request_and_then_make_room(serve, monkeypatch):
    app, hanging = App(), []
    live = app.gateway("/live")
    app.get("/")(specimen.version)
    live.call("version")(specimen.version)

    @live.call(concurrent=True)
    async def hang():
        hanging.append(asyncio.current_task())
        await asyncio.Future()

    async def use():
        async with Client(url) as staying:
            async with Client(url) as leaving:
                calls = [asyncio.create_task(leaving.call("hang")) for _ in range(5)]
                await asyncio.to_thread(wait_for, lambda: len(hanging) == 5)
            await asyncio.gather(*calls, return_exceptions=True)
            with pytest.raises(CallError, match="overloaded"):
                for _ in range(1000):  # until the server has seen that socket close
                    await staying.call("version")
            assert get(port) == (200, "one")
            monkeypatch.setattr(abandoned, "GRACE", 0)
            assert await staying.call("version") == "one"
        assert sum(task.cancelled() for task in hanging) == 1

    port = serve(app, max_connections=5, drain_timeout=0.2).listener.address[1]
    url = f"ws://127.0.0.1:{port}/live"
    asyncio.run(use())


def test_a_drain_tells_every_socket_in_time_although_the_loop_keeps_stalling(run_in_threads, project, peers):
    append(project, STALLING)
    server = run_in_threads("--drain-timeout", 3)
    sockets = peers(server.port, 150)
    assert get(server.port, "/stall")[0] == 204
    server.signal(signal.SIGTERM)
    assert {peer.close_code() for peer in sockets} <= {1001, 1012}
