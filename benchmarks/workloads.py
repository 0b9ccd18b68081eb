"""What the compared servers are asked to do. Every workload checks the answers that it gets."""

import json
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.harness.load import Sample, http_load, kib_per_socket, websocket_load
from benchmarks.harness.processes import BenchmarkError, Server

IDLE_SOCKETS = 5000

BROWSER_HEADERS = [
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/140.0 Safari/537.36",
    "Accept: application/json, text/plain, */*",
    "Accept-Encoding: gzip, deflate, br, zstd",
    "Accept-Language: en-GB,en;q=0.9",
    "Referer: http://127.0.0.1/dashboard",
    "Sec-Fetch-Mode: cors",
    "Sec-Fetch-Site: same-origin",
]


class Workload(NamedTuple):
    title: str
    measure: Callable[[Server, int], Sample | float]
    alone: bool = False  # it needs a server of its own


def _plaintext(server: Server, seconds: int, *headers: str) -> Sample:
    if (body := server.get("/plaintext")) != b"Hello, World!":
        raise BenchmarkError(f"/plaintext answered {body[:200]!r}.")
    return http_load(server, seconds, "/plaintext", headers=headers)


def _json(server: Server, seconds: int) -> Sample:
    if (body := json.loads(server.get("/users/7?q=x"))) != {"id": 7, "q": "x"}:
        raise BenchmarkError(f"/users/7?q=x answered {body!r}.")
    return http_load(server, seconds, "/", headers=BROWSER_HEADERS, varying=True)


def _websocket(mode: str, path: str, **options: int) -> Callable[[Server, int], Sample]:
    return lambda server, seconds: websocket_load(server, seconds, mode, path, **options)


WORKLOADS = {
    "plaintext": Workload("Plain-text request", _plaintext),
    "json": Workload("JSON request", _json),
    "connect": Workload("Connect, request, close", lambda *both: _plaintext(*both, "Connection: close")),
    "echo": Workload("WebSocket echo, 64 B", _websocket("echo", "/echo")),
    "echo16k": Workload("WebSocket echo, 16 KiB", _websocket("echo", "/echo", size=16384)),
    "fanout": Workload("Delivery in a room of 1,000", _websocket("fanout", "/room", sockets=1000)),
    "memory": Workload("Idle WebSocket", lambda server, _: kib_per_socket(server, IDLE_SOCKETS), alone=True),
}
