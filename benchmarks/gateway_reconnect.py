"""Whether a crowd that reconnects together hears of any gap or leave, though nobody has missed or left."""

import asyncio
import json
import os
import signal
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import click
from websockets.frames import Frame, Opcode

from benchmarks.harness.processes import (
    HOST,
    BenchmarkError,
    Server,
    allow_descriptors,
    framework_command,
    parse_stat,
    serving,
)
from benchmarks.harness.results import Cell, Table, benchmark, number_option, progress, record
from benchmarks.rooms import BACKPLANES

APP = "benchmarks.gateway_reconnect_app:app"
GRACE = {"reload": 15, "kill": 30}  # seconds within which a member must be back, in each case
HANDSHAKE = (
    f"GET /live HTTP/1.1\r\nHost: {HOST}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    f"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Protocol: framework.v1\r\n"
    f"Sec-WebSocket-Key: {'A' * 22}==\r\n\r\n"
).encode()


class User:
    """A client that resumes at once, and costs so little that thousands can share a core with the server."""

    def __init__(self, port: int, case: str, number: int, heard: Counter[str]) -> None:
        self.port, self.number, self.heard = port, number, heard
        rooms = f"team:{number // 12}", f"ticket:{number // 3}", f"drafts:{number}"
        self.cursors: dict[str, str | None] = {f"{case}:{room}": None for room in rooms}
        self.inbox_cursor: str | None = None
        self.worker = 0  # the process id of the worker on which it last got the states of all its rooms
        self.left_at = self.absence = 0.0

    async def run(self) -> None:
        while True:
            with suppress(OSError, EOFError):
                reader, writer = await asyncio.open_connection(HOST, self.port)
                with closing(writer):
                    writer.write(HANDSHAKE)
                    if b" 101 " in await reader.readuntil(b"\r\n\r\n"):
                        writer.write(self.requests())
                        await self.listen(reader)
            self.left_at = self.left_at or time.monotonic()

    def requests(self) -> bytes:
        hello = {"auth": {"user": self.number}, "user": str(self.number), "since": self.inbox_cursor}
        rooms = [{"type": "subscribe", "room": room, "since": at} for room, at in self.cursors.items()]
        texts = [json.dumps({"id": id, "type": "hello"} | each) for id, each in enumerate([hello, *rooms], 1)]
        return b"".join(Frame(Opcode.TEXT, text.encode()).serialize(mask=True) for text in texts)

    async def listen(self, reader: asyncio.StreamReader) -> None:
        states = 0
        while (head := await reader.readexactly(2))[0] & 15 == Opcode.TEXT:
            size = int.from_bytes(await reader.readexactly(2)) if head[1] == 126 else head[1]
            message = json.loads(await reader.readexactly(size))
            self.heard["gap" if message.get("gap") else message["type"]] += 1
            if message["type"] in ("error", "goodbye"):  # the worker is too busy
                return
            if message.get("id") == 1:
                self.inbox_cursor = message["data"]["cursor"]
            elif message["type"] == "state":
                self.cursors[message["room"]] = message["at"]
                if (states := states + 1) == len(self.cursors):
                    self.worker, self.absence = message["data"], time.monotonic() - self.left_at


async def reconnect(server: Server, case: str, count: int) -> list[Cell]:
    heard: Counter[str] = Counter()
    users = [User(server.port, case, number, heard) for number in range(count)]
    async with asyncio.timeout(120), asyncio.TaskGroup() as group:
        tasks = [group.create_task(user.run()) for user in users]
        while not all(user.worker for user in users):
            await asyncio.sleep(0.2)
        old = users[0].worker
        for user in users:
            user.left_at = 0.0
        heard.clear()
        os.kill(*(server.process.pid, signal.SIGHUP) if case == "reload" else (old, signal.SIGKILL))
        while any(user.worker == old for user in users):
            await asyncio.sleep(0.2)
        await asyncio.sleep(1)  # for the last announcements
        _, ticks = parse_stat(Path(f"/proc/{users[0].worker}/stat").read_text())
        for task in tasks:
            task.cancel()
    cpu = ticks / os.sysconf("SC_CLK_TCK")
    return [cpu, max(user.absence for user in users), heard["gap"], heard["leave"]]


@benchmark("gateway_reconnect")
@click.option(
    "--backplane", "names", type=click.Choice(list(BACKPLANES)), multiple=True, default=list(BACKPLANES)
)
@number_option("--users", 3000, "Each is present in three rooms.")
def main(names: list[str], users: int, output: Path) -> None:
    """Reload one worker under a crowd, and kill one. It exits with 1 if anyone hears of a gap or a leave."""
    allow_descriptors(users + 1000)
    rows: list[list[Cell]] = []
    for name in names:
        for case, grace in GRACE.items():
            with (
                BACKPLANES[name]() as flags,
                serving(framework_command(APP, *flags, "--ping-interval", 0)) as server,
            ):
                rows.append([name, case, grace, *asyncio.run(reconnect(server, case, users))])
            progress(str(rows[-1]))
    columns = [
        "backplane",
        "event",
        "grace, s",
        "the new worker's CPU, s",
        "longest absence, s",
        "gaps",
        "leaves",
    ]
    record(output, {"reconnect": Table(f"{users:,} users with three rooms each reconnect", columns, rows)})
    if any(any(row[-2:]) for row in rows):
        raise BenchmarkError("There were gaps or leaves. Compare the longest absence with the grace.")


if __name__ == "__main__":
    main()
