"""Servers as real processes on loopback, and what they use according to Linux's /proc."""

import atexit
import functools
import http.client
import os
import re
import resource
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import click

ROOT = Path(__file__).parents[2]
HOST = "127.0.0.1"


class BenchmarkError(click.ClickException):
    """A measurement could not be made, or would have been wrong."""


@functools.cache
def scratch() -> Path:
    directory = tempfile.mkdtemp(prefix="benchmarks-")
    atexit.register(shutil.rmtree, directory)
    return Path(directory)


def program(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise BenchmarkError(f"{name} is not installed. benchmarks/README.md lists what each benchmark needs.")


def output_of(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, cwd=ROOT)
    if done.returncode:
        raise BenchmarkError(f"{' '.join(done.args)} failed: {done.stderr or done.stdout}")
    return done.stdout.strip()


def pinned(core: int) -> list[str]:
    """What to put before a command to keep it on the first (0) or last (-1) usable core."""
    return [program("taskset"), "-c", str(sorted(os.sched_getaffinity(0))[core])]


def allow_descriptors(count: int) -> None:
    """Raise the limit for this process and those it starts."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if hard < count:
        raise BenchmarkError(f"This needs {count} file descriptors, and ulimit -Hn allows {hard}.")
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


@functools.cache
def certificate() -> tuple[Path, Path]:
    """A self-signed certificate for the loopback address, and its key."""
    cert, key = scratch() / "cert.pem", scratch() / "key.pem"
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=benchmark"
    request += f" -addext subjectAltName=IP:{HOST}"
    output_of(program("openssl"), *request.split(), "-out", cert, "-keyout", key)
    return cert, key


def parse_stat(text: str) -> tuple[int, int]:
    """The session and the CPU ticks in /proc/PID/stat. The name in brackets may hold anything."""
    fields = text.rpartition(")")[2].split()
    return int(fields[3]), int(fields[11]) + int(fields[12])


def heap(pid: int) -> int:
    """Bytes of anonymous memory. A page shared between processes is divided among them."""
    return int(re.findall(r"Pss_Anon: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[0]) * 1024


def descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


@dataclass
class Server:
    """A running command and every process that it has started."""

    process: subprocess.Popen[bytes]
    port: int
    log: Path
    tls: bool

    def url(self, path: str, scheme: str = "http") -> str:
        return f"{scheme}{'s' * self.tls}://{HOST}:{self.port}{path}"

    def _ticks(self) -> dict[int, int]:
        found = {}
        for stat in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):  # it has just ended
                session, ticks = parse_stat((stat / "stat").read_text(errors="replace"))
                if session == self.process.pid:
                    found[int(stat.name)] = ticks
        return found

    def pids(self) -> set[int]:
        return set(self._ticks())

    def cpu(self) -> float:
        """Seconds so far, in user and kernel mode."""
        return sum(self._ticks().values()) / os.sysconf("SC_CLK_TCK")

    def heap(self) -> int:
        return sum(map(heap, self.pids()))

    def get(self, path: str) -> bytes:
        if self.tls:
            context = ssl.create_default_context(cafile=certificate()[0])
            connection = http.client.HTTPSConnection(HOST, self.port, timeout=20, context=context)
        else:
            connection = http.client.HTTPConnection(HOST, self.port, timeout=20)
        with closing(connection):
            connection.request("GET", path)
            return connection.getresponse().read()

    def answers(self) -> bool:
        try:
            self.get("/plaintext")
        except (OSError, http.client.HTTPException):
            return False
        return True

    def wait_until(self, condition: Callable[[], bool], what: str, timeout: float = 30) -> None:
        deadline = time.monotonic() + timeout
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise BenchmarkError(f"The server did not {what}. Its log:\n{self.log.read_text()[-2000:]}")
            time.sleep(0.02)

    def settle(self) -> None:
        """Wait until the server has nothing left to do."""

        def idle() -> bool:
            before = self.cpu()
            time.sleep(0.06)
            return self.cpu() == before

        self.wait_until(idle, "come to rest")


def free_port() -> int:
    """A port for a server that sets SO_REUSEADDR. It is left in TIME_WAIT, so nothing else is given it."""
    with socket.create_server((HOST, 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]


@contextmanager
def serving(
    command: Sequence[object], *, cwd: Path = ROOT, tls: bool = False, ready: str | None = None
) -> Iterator[Server]:
    """Run a command, with `{port}` filled in, from when it logs `ready` or else answers a request."""
    port = free_port()
    words = [str(word).replace("{port}", str(port)) for word in command]
    log = scratch() / f"{port}.log"
    with log.open("wb") as file:
        process = subprocess.Popen(
            words, cwd=cwd, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
        )
    server = Server(process, port, log, tls)
    try:
        server.wait_until((lambda: ready in log.read_text()) if ready else server.answers, "start")
        yield server
    finally:
        for pid in server.pids():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        process.wait()
        log.unlink()


def framework_command(app: str, *flags: object, python: str = sys.executable) -> list[object]:
    """Run from the project's root, this serves with the checkout's code, whatever is installed."""
    return [python, "-m", "framework", "run", app, "--port", "{port}", "--no-access-log", *flags]


def serving_scenarios(
    *flags: object, python: str = sys.executable, pin: bool = False
) -> AbstractContextManager[Server]:
    """Serve `benchmarks.scenarios`, from when every worker is ready."""
    command = framework_command("benchmarks.scenarios:app", *flags, python=python)
    return serving([*(pinned(0) if pin else []), *command], ready="Serving on")
