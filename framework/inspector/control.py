"""The Unix sockets through which `framework inspect` reaches a server. Both of their ends are here.

Each worker listens in a folder that only its own system user can enter. A socket's name begins with the
process id of its server. A client sends a query as one line of JSON, and reads the report to its end.
"""

import asyncio
import errno
import logging
import os
import socket
import stat
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from pathlib import Path

import msgspec

from framework.inspector.asking import TIMEOUT
from framework.inspector.report import Query, Report

logger = logging.getLogger("framework.inspector")

_server_pid: int | None = None


class InspectError(Exception):
    """The message is for the person who ran `framework inspect`."""


def open_to_command(server_pid: int) -> None:
    """Let `framework inspect` reach the workers that start in this process.

    The test clients do not call this, so the command does not see their workers.
    """
    global _server_pid
    _server_pid = server_pid


def _folder() -> Path:
    """Anyone can write to /tmp, so another user could have made a folder or a link of this name first."""
    folder = Path(tempfile.gettempdir(), f"framework-{os.geteuid()}")
    with suppress(FileExistsError):
        folder.mkdir(0o700)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PermissionError(f"{folder} is not a folder of this user's alone. Remove it, or set TMPDIR")
    return folder


@asynccontextmanager
async def serving(ask: Callable[[Query], Awaitable[Report]]) -> AsyncIterator[None]:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # A client that only looks for servers sends nothing, and one that is interrupted reads nothing.
        with closing(writer), suppress(msgspec.DecodeError, ConnectionError, asyncio.CancelledError):
            query = msgspec.json.decode(await reader.readline(), type=Query)
            writer.write(msgspec.json.encode(await ask(query)))
            await writer.drain()

    with ExitStack() as stack:
        try:
            if _server_pid:
                path = _folder() / f"{_server_pid}-{os.urandom(4).hex()}.sock"
                stack.callback((await asyncio.start_unix_server(answer, path)).close)
                stack.callback(path.unlink, missing_ok=True)
        except OSError as error:
            logger.warning("framework inspect cannot reach this worker: %s.", error)
        yield


def find_server(pid: int | None) -> int:
    """The process id of the server to ask, which has to be given if several are running."""
    sockets = _sockets()
    running = [each for each in sockets if pid in (None, each) and any(map(_is_listening, sockets[each]))]
    if len(running) > 1:
        raise InspectError(f"Several servers are running. Choose with --pid from {sorted(running)}.")
    if not running:
        raise InspectError(
            f"No server{f' with pid {pid}' if pid else ''} has a socket in {_folder()}. Run this as the "
            "server's system user, on its host or in its container, and with the same TMPDIR."
        )
    return running[0]


def request(pid: int, query: Query) -> Report:
    """Any worker can ask all the others, so one that hangs or is leaving is passed over."""
    for path in _sockets()[pid]:
        with suppress(OSError, msgspec.DecodeError), socket.socket(socket.AF_UNIX) as sock:
            sock.settimeout(2 * (query.sample + TIMEOUT + 1))
            sock.connect(str(path))
            sock.sendall(msgspec.json.encode(query) + b"\n")
            return msgspec.json.decode(b"".join(iter(lambda: sock.recv(65536), b"")), type=Report)
    raise InspectError(f"No worker of the server with pid {pid} answers.")


def _sockets() -> defaultdict[int, list[Path]]:
    by_server = defaultdict[int, list[Path]](list)
    for path in _folder().glob("[0-9]*-*.sock"):
        by_server[int(path.name.partition("-")[0])].append(path)
    return by_server


def _is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as sock:
        sock.setblocking(False)  # a worker that hangs may have a full queue, and still counts
        if is_stale := sock.connect_ex(str(path)) in (errno.ECONNREFUSED, errno.ENOENT):
            path.unlink(missing_ok=True)  # left behind by a worker that was killed
    return not is_stale
