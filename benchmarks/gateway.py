"""What the gateway costs: a call beside Socket.IO's, a delivery beside a plain room's, and an idle socket."""

import itertools
import json
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

from websockets.frames import Frame, Opcode

from benchmarks.compare import peers_venv_option
from benchmarks.contestants import PEERS, install_peers
from benchmarks.harness.processes import (
    HOST,
    BenchmarkError,
    Server,
    allow_descriptors,
    framework_command,
    pinned,
    serving,
)
from benchmarks.harness.results import Table, benchmark, number_option, progress, record

TEXT = "x" * 64
CALLERS, CROWD, IDLE = 64, 1000, 5000


class Socket:
    """A blocking client for short text messages. It offers no compression."""

    def __init__(self, server: Server, path: str) -> None:
        self._socket = socket.create_connection((HOST, server.port), 20)
        self._file = self._socket.makefile("rb", 1024)
        self.ids = itertools.count(1)
        lines = [f"GET {path} HTTP/1.1", f"Host: {HOST}", "Upgrade: websocket", "Connection: Upgrade"]
        lines += [f"Sec-WebSocket-{each}" for each in ("Version: 13", "Protocol: framework.v1")]
        self._socket.sendall("\r\n".join([*lines, f"Sec-WebSocket-Key: {'A' * 22}==", "", ""]).encode())
        if b" 101 " not in list(itertools.takewhile(bytes.strip, self._file))[0]:  # noqa: RUF015
            raise BenchmarkError(f"{path} refused the handshake.")

    def send(self, text: str, opcode: Opcode = Opcode.TEXT) -> None:
        self._socket.sendall(Frame(opcode, text.encode()).serialize(mask=True))

    def receive(self) -> str:
        first, size = self._file.read(2)
        text = self._file.read(int.from_bytes(self._file.read(2)) if size == 126 else size).decode()
        if first & 15 != Opcode.PING:
            return text
        self.send(text, Opcode.PONG)
        return self.receive()

    def expect(self, wanted: str) -> None:
        if wanted not in (text := self.receive()):
            raise BenchmarkError(f"Expected {wanted!r} in {text!r}.")

    def skip_to(self, wanted: str) -> None:
        while wanted not in (text := self.receive()):
            if '"status"' in text:
                raise BenchmarkError(f"Expected {wanted!r}, and got {text!r}.")

    def ask(self, type: str, **fields: object) -> None:
        self.send(json.dumps({"type": type, "id": next(self.ids), **fields}))

    def call(self, name: str) -> None:
        self.ask("call", name=name, key="k" * 20, args={"text": TEXT})

    def close(self) -> None:
        self._file.close()
        self._socket.close()


def peer(server: Server, user: str | None = None) -> Socket:
    client = Socket(server, "/live")
    client.ask("hello", auth={"user": user})
    client.ask("subscribe", room="crowd")
    for kind in ("result", "result", "state"):
        client.expect(kind)
    return client


def socket_io_peer(server: Server) -> Socket:
    client = Socket(server, "/socket.io/?EIO=4&transport=websocket")
    client.expect("sid")
    client.send("40")
    client.expect("sid")
    return client


def many(stack: ExitStack, count: int, connect: Callable[[], Socket]) -> list[Socket]:
    return [stack.enter_context(closing(connect())) for _ in range(count)]


def cpu_per(server: Server, seconds: float, operations: int, one_round: Callable[[], None]) -> float:
    server.settle()
    before, end, rounds = server.cpu(), time.monotonic() + seconds, 0
    while time.monotonic() < end:
        one_round()
        rounds += 1
    return (server.cpu() - before) * 1e6 / (rounds * operations)


def calls(server: Server, seconds: float, socket_io: bool = False) -> float:
    def one_round() -> None:
        for each in clients:
            if socket_io:
                each.send(f"42{next(each.ids)}{json.dumps(['echo', {'text': TEXT}])}")
            else:
                each.call("echo")
        for each in clients:
            each.expect(TEXT)

    with ExitStack() as stack:
        clients = many(stack, CALLERS, lambda: (socket_io_peer if socket_io else peer)(server))
        return cpu_per(server, seconds, CALLERS, one_round)


def deliveries(server: Server, seconds: float, plain: bool = False, count: int = CROWD) -> float:
    def one_round() -> None:
        if plain:
            clients[0].send(TEXT)
        else:
            clients[0].call("say")
            clients[0].expect("")  # its answer and its own message come in either order
            clients[0].expect("")
        for each in clients[not plain :]:
            each.expect(TEXT)

    with ExitStack() as stack:
        clients = many(stack, count, lambda: Socket(server, "/room") if plain else peer(server))
        return cpu_per(server, seconds, count, one_round)


def idle_kib(server: Server, identified: bool) -> float:
    users = map(str, itertools.count()) if identified else itertools.repeat(None)
    with ExitStack() as stack:
        heaps = []
        for count in (1, IDLE):
            many(stack, count, lambda: peer(server, next(users)))
            server.settle()
            heaps.append(server.heap())
        return (heaps[1] - heaps[0]) / IDLE / 1024


@benchmark("gateway")
@number_option("--rounds", 5, "The figures are the median of this many.")
@number_option("--seconds", 2, "Length of each measurement.")
@peers_venv_option
def main(rounds: int, seconds: int, peers_venv: Path, output: Path) -> None:
    """Measure the gateway with --codecs fast. It takes about 90 seconds."""
    install_peers(peers_venv)
    allow_descriptors(2 * IDLE)
    ours = [*pinned(0), *framework_command("benchmarks.gateway_app:app", "--codecs", "fast")]
    uvicorn = (
        "-m uvicorn socketio_app:app --port {port} --log-level error --loop uvloop --ws websockets-sansio"
    )
    samples: dict[str, list[float]] = {}

    def note(name: str, value: float) -> None:
        progress(f"{name}: {value:.1f}")
        samples.setdefault(name, []).append(value)

    for _ in range(rounds):
        with serving(ours) as server:
            note("A call and its answer, µs", calls(server, seconds))
            note("A delivery among 1,000, µs", deliveries(server, seconds))
            note("The same in a plain room, µs", deliveries(server, seconds, plain=True))
        with serving([*pinned(0), peers_venv / "bin" / "python", *uvicorn.split()], cwd=PEERS) as server:
            note("An acknowledged event on python-socketio, µs", calls(server, seconds, socket_io=True))
    for name, identified in (
        ("An idle socket with a subscription, KiB", False),
        ("The same, identified, KiB", True),
    ):
        with serving(ours) as server:
            note(name, idle_kib(server, identified))
    rows = [[name, median(values)] for name, values in samples.items()]
    record(
        output, {"costs": Table("The server's CPU and heap (lower is better)", ["", "cost"], rows)}, samples
    )


if __name__ == "__main__":
    main()
