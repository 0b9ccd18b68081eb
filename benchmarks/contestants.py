"""The servers that are compared, and how each is started."""

import sys
from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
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
DEPLOYED = ("tls", "access-log")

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
    variants: dict[str, str] = field(default_factory=dict)  # the flags that a workload needs
    cwd: Path = PEERS

    def start(self, workload: str) -> AbstractContextManager[Server]:
        """One worker, with all its processes on the first core."""
        flags, tls = self.variants.get(workload, "").split(), workload == "tls"
        if tls:
            flags = [flag.format(*certificate()) for flag in flags]
        return serving([*pinned(0), *self.command, *flags], cwd=self.cwd, tls=tls)

    def versions(self) -> str:
        return output_of(self.command[0], "-c", _VERSIONS, *self.packages.split())


def contestants(peers_venv: Path) -> dict[str, Contestant]:
    def ours(name: str, codecs: str, packages: str) -> Contestant:
        command = framework_command("benchmarks.app:app", "--workers", 1, "--codecs", codecs)
        variants = {"tls": "--certfile {0} --keyfile {1}", "access-log": "--access-log", "http2": "--http2"}
        return Contestant(name, command, packages, HTTP + WEBSOCKET + DEPLOYED, variants, ROOT)

    def peer(name: str, arguments: str, packages: str, *rest: object) -> Contestant:
        return Contestant(name, [peers_venv / "bin" / "python", *arguments.split()], packages, *rest)

    def uvicorn(name: str, arguments: str, packages: str, workloads: Collection[str]) -> Contestant:
        command = f"-m uvicorn --port {{port}} --no-access-log --log-level error {arguments}"
        variants = {
            "tls": "--ssl-certfile {0} --ssl-keyfile {1}",
            "access-log": "--access-log --log-level info",
        }
        return peer(name, command, f"uvicorn {packages}", workloads, variants)

    pure = "--http h11 --loop asyncio --ws wsproto"
    native = "--http httptools --loop uvloop --ws websockets-sansio"
    hypercorn = "-m hypercorn -w 0 --backlog 4096 -b 127.0.0.1:{port}"
    granian = "-m granian --interface asgi --loop uvloop --backlog 20000 --port {port}"
    everything = HTTP + WEBSOCKET + DEPLOYED
    found = [
        ours("framework-fast", "fast", "httptools websockets"),
        ours("framework", "standard", "h11 wsproto"),
        uvicorn("uvicorn-h11", f"{pure} starlette_app:app", "starlette h11 wsproto", everything),
        uvicorn(
            "uvicorn", f"{native} starlette_app:app", "starlette httptools uvloop websockets", everything
        ),
        uvicorn("fastapi", f"{native} fastapi_app:app", "fastapi httptools uvloop", HTTP),
        peer("hypercorn", f"{hypercorn} starlette_app:app", "hypercorn starlette h11 wsproto"),
        peer("granian", f"{granian} starlette_app:app", "granian starlette uvloop"),
        peer("aiohttp", "aiohttp_app.py {port}", "aiohttp uvloop"),
        peer("sanic", "sanic_app.py {port}", "sanic uvloop"),
        peer("websockets", "websockets_app.py {port}", "websockets uvloop", WEBSOCKET),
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
