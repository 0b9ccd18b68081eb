"""Libraries that change the process under a worker."""

import signal
import socket

import pytest

from tests.server.support import append, connect, edit, get, read_response, read_to_end, send_get

NESTING = """
@app.get("/in-thread")
def in_thread():
    return asyncio.run(version())


@app.get("/nested")
async def nested():
    return asyncio.run(version())


@app.get("/timeout")
async def timeout():
    async with asyncio.timeout(10):
        return await asyncio.create_task(asyncio.wait_for(version(), 10))
"""


@pytest.mark.parametrize(
    ("line", "worker_type"),
    [("VERSION = ", "process"), ("VERSION = ", "thread"), ('say(f"starting', "thread")],
    ids=["at import", "at import with threads", "in the lifespan"],
)
def test_an_app_that_applies_nest_asyncio_is_served_but_cannot_nest(run, project, line, worker_type):
    edit(project / "main.py", line, f"import nest_asyncio; nest_asyncio.apply(); {line}")
    append(project, NESTING)
    server = run("--worker-type", worker_type)
    for path in ("/", "/timeout", "/in-thread"):
        assert get(server.port, path) == (200, "one"), path
    assert get(server.port, "/nested")[0] == 500
    server.expect("cannot be nested, even with nest_asyncio")
    assert get(server.port) == (200, "one")
    server.signal(signal.SIGTERM)
    assert server.wait() == 0


POOL = """
from concurrent.futures import ProcessPoolExecutor

pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))


@app.get("/pool")
async def in_pool():
    return await asyncio.get_running_loop().run_in_executor(pool, abs, -1)
"""


@pytest.mark.parametrize("worker_type", ["process", "thread"])
def test_a_forked_pool_does_not_keep_closed_connections_open(run, project, worker_type):
    append(project, POOL)
    server = run("--worker-type", worker_type)
    with connect(server.port) as sock:
        assert read_response(send_get(sock, "/pool")) == (200, "1")
        sock.shutdown(socket.SHUT_WR)
        assert read_to_end(sock) == b""
    assert get(server.port, "/pool") == (200, "1")
