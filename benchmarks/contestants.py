"""The servers that are compared, and how each is started."""

import sys
from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness.processes import (
    ROOT,
    Server,
    certificate,
    framework_command,
    output_of,
    pinned,
    serving,
)
from benchmarks.harness.results import progress

PEERS = ROOT / "benchmarks" / "peers"

HTTP = ("plaintext", "json", "connect")
WEBSOCKET = ("echo", "echo16k", "fanout", "memory")
OVER_TLS = (*HTTP, "echo", "echo16k", "fanout")  # the handshakes of `memory` would take minutes
DEPLOYED = ("framework-defaults", "framework-production", "uvicorn-production")  # these write an access log

_VERSIONS = """
import importlib.metadata, platform, sys
print(*(f"{name} {importlib.metadata.version(name)}" for name in sys.argv[1:]), sep=", ", end="")
print(", " * bool(sys.argv[1:]) + "Python", platform.python_version())
"""


@dataclass(frozen=True)
class Contestant:
    name: str
    command: list[object]  # begins with its Python
    packages: str
    workloads: Collection[str] = HTTP + WEBSOCKET
    cwd: Path = PEERS
    tls_flags: str = ""  # with places for a certificate and its key, if it is to speak TLS

    def start(self, *flags: str) -> AbstractContextManager[Server]:
        """One worker, with all its processes on the first core."""
        tls_flags = self.tls_flags.format(*certificate()).split() if self.tls_flags else []
        return serving([*pinned(0), *self.command, *tls_flags, *flags], cwd=self.cwd, tls=bool(tls_flags))

    def versions(self) -> str:
        return output_of(self.command[0], "-c", _VERSIONS, *self.packages.split())


def contestants(peers_venv: Path) -> dict[str, Contestant]:
    def ours(name: str, flags: str, packages: str, tls_flags: str = "") -> Contestant:
        command = framework_command("benchmarks.app:app", *flags.split())
        return Contestant(
            name, command, packages, OVER_TLS if tls_flags else HTTP + WEBSOCKET, ROOT, tls_flags
        )

    def peer(name: str, arguments: str, packages: str, *rest: object) -> Contestant:
        return Contestant(name, [peers_venv / "bin" / "python", *arguments.split()], packages, *rest)

    def uvicorn(name: str, arguments: str, packages: str, *rest: object) -> Contestant:
        quiet = "" if name in DEPLOYED else "--no-access-log --log-level error"
        return peer(name, f"-m uvicorn --port {{port}} {quiet} {arguments}", f"uvicorn {packages}", *rest)

    pure = "--http h11 --loop asyncio --ws wsproto"
    native = "--http httptools --loop uvloop --ws websockets-sansio"
    hypercorn = "-m hypercorn -w 0 --backlog 4096 -b 127.0.0.1:{port}"
    granian = "-m granian --interface asgi --loop uvloop --backlog 20000 --port {port}"
    starlette = f"{native} starlette_app:app", "starlette httptools uvloop websockets"
    found = [
        ours("framework", "", "httptools websockets"),
        ours("framework-defaults", "--access-log", "httptools websockets"),
        ours("framework-standard", "--codecs standard", "h11 wsproto"),
        ours(
            "framework-production",
            "--access-log --metrics-port 0",
            "httptools websockets prometheus-client",
            "--certfile {0} --keyfile {1}",
        ),
        uvicorn("uvicorn-production", *starlette, OVER_TLS, PEERS, "--ssl-certfile {0} --ssl-keyfile {1}"),
        uvicorn("uvicorn-h11", f"{pure} starlette_app:app", "starlette h11 wsproto"),
        uvicorn("uvicorn", *starlette),
        uvicorn("fastapi", f"{native} fastapi_app:app", "fastapi httptools uvloop", HTTP),
        Contestant("fastapi-on-ours", framework_command("fastapi_app:app"), "fastapi", HTTP),
        peer("hypercorn", f"{hypercorn} starlette_app:app", "hypercorn starlette h11 wsproto"),
        peer("granian", f"{granian} starlette_app:app", "granian starlette uvloop"),
        peer("h2corn", "-m h2corn --port {port} --no-access-log starlette_app:app", "h2corn starlette"),
        peer("aiohttp", "aiohttp_app.py {port}", "aiohttp uvloop"),
        peer("sanic", "sanic_app.py {port}", "sanic uvloop"),
        peer("websockets", "websockets_app.py {port}", "websockets uvloop", WEBSOCKET),
        peer("picows", "picows_app.py {port}", "picows uvloop", WEBSOCKET),
        peer("socketify", "socketify_app.py {port}", "socketify"),
        peer("floor", "floor.py {port}", "", ("plaintext", "echo", "fanout")),
    ]
    return {contestant.name: contestant for contestant in found}


def install_peers(venv: Path) -> None:
    wanted, installed = PEERS / "requirements.txt", venv / "requirements.txt"
    if not installed.exists() or installed.read_text() != wanted.read_text():
        progress(f"Installing the peers in {venv}")
        output_of(sys.executable, "-m", "venv", venv)
        output_of(venv / "bin" / "pip", "install", "--quiet", "--requirement", wanted)
        installed.write_text(wanted.read_text())
