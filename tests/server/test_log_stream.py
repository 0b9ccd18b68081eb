"""A log whose reader is slow, or has stopped."""

import json
import os
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.server.support import append, connect, edit, get, read_to_end
from tests.support.command import FRAMEWORK
from tests.support.wire import request

NOISY = """
import logging

from framework.server import log_stream


@app.get("/log")
async def log(size: int, times: int = 1):
    for _ in range(times):
        logging.warning("x" * size)


@app.get("/die")
async def die():
    log_stream._FLUSH_TIME_PER_SECOND = 20  # on a busy machine, the log's thread may wait long for a core
    logging.error("last words")
    os._exit(1)
"""


def kill_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def piped(project, stack):
    """`piped(*flags)` gives a server's process, whose log is a pipe, and its port."""

    def start(*flags):
        append(project, NOISY)
        command = [*FRAMEWORK, "run", "main:app", "--port", "0", *flags]
        process = subprocess.Popen(
            command,
            cwd=project,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        stack.enter_context(process)
        stack.callback(kill_group, process)
        return process, int(re.search(r"Serving on \S+:(\d+)", process.stderr.readline())[1])

    return start


@pytest.mark.parametrize(("own_handler", "requests", "padding"), [(False, 3000, 0), (True, 10, 20_000)])
def test_a_log_that_nobody_reads_stops_neither_serving_nor_the_exit(
    piped, project, own_handler, requests, padding
):
    if own_handler:
        edit(project / "main.py", "app = App(", "import logging; logging.basicConfig()\napp = App(")
    process, port = piped("--worker-type", "thread" if own_handler else "process")
    for _ in range(10):
        with connect(port) as sock:
            sock.sendall(request("/?" + "x=1&" * (padding // 10)) * (requests // 10))
            sock.shutdown(socket.SHUT_WR)
            assert read_to_end(sock).count(b"200 OK") == requests // 10
    process.send_signal(signal.SIGTERM)
    assert process.wait(20) == 0


def test_records_past_the_bound_are_dropped_and_counted(piped):
    process, port = piped("--no-access-log", "--worker-type", "thread")
    assert get(port, "/log?size=100000&times=60")[0] == 204
    lines = []
    while "dropped" not in (line := process.stderr.readline()):
        lines.append(line)
    assert 0 < len(lines) < 60
    assert f"{60 - len(lines)} log records were dropped" in line


def test_long_lines_from_several_workers_stay_whole_and_all_arrive_before_the_exit(piped):
    process, port = piped("--workers", "2", "--log-format", "json")
    with ThreadPoolExecutor(5) as pool:
        output = pool.submit(process.stderr.read)
        list(pool.map(lambda _: get(port, "/log?size=70000&times=3"), range(16)))
        process.send_signal(signal.SIGTERM)
        entries = [json.loads(line) for line in output.result().splitlines()]
    assert sum(len(entry["message"]) == 70000 for entry in entries) == 48
    assert sum(entry["logger"] == "framework.access" for entry in entries) == 16
    assert entries[-1]["message"] == "Stopped."


def test_the_line_before_a_crash_arrives(run, project):
    append(project, NOISY)
    server = run()
    with suppress(ConnectionError):
        get(server.port, "/die")
    server.expect("(?s)last words.*exited with status 1")
