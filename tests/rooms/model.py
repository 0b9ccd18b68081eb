"""Random publishes, joins, resumes and failures on real processes, checked against docs/guarantees.md.

The seed fixes what each client does and which failures come in which order. Their timing is the machine's.
"""

import asyncio
import itertools
import json
import os
import random
import re
import signal
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException

from framework.rooms.backplane import Cursor
from tests.support.command import FRAMEWORK, Command
from tests.support.redis import RedisServer, Sentinel
from tests.support.waiting import until

KEPT = "kept:model"  # its history holds a whole run
READERS = {KEPT: 6, "short:model": 3, "plain": 3, "alone": 1}
FAILURES = {
    "hub": ["kill", "reload", "freeze"],
    "redis": ["kill", "reload", "freeze", "cut"],
    "sentinel": ["failover", "crash", "kill", "cut"],
}


@dataclass
class Sent:
    room: str
    began: float
    cursor: str | None = None  # once it is acknowledged
    repeated: bool = False


@dataclass
class Reader:
    room: str
    name: str
    cursor: str = "now"
    events: list = field(default_factory=list)  # messages and gaps, each with its time and the cursor before
    connections: int = 0


class World:
    """Two workers: of one server, or of two that share Redis."""

    def __init__(self, stack, backplane, app="tests.rooms.chat_app:app", env=None, drain_timeout=2):
        def own(process):
            return stack.enter_context(closing(process))

        def directory():
            return Path(stack.enter_context(TemporaryDirectory()))

        command = [*FRAMEWORK, "run", app, "--port", 0, "--no-access-log"]
        command += ["--drain-timeout", drain_timeout]
        self.redis = self.sentinel = None
        if backplane == "hub":
            self.servers = [own(Command([*command, "--workers", 2], env=env))]
        else:
            self.redis = own(RedisServer(directory()))
            if backplane == "sentinel":
                self.sentinel = own(Sentinel(directory(), self.redis, own(RedisServer(directory()))))
            url = (self.sentinel or self.redis).url
            self.servers = [own(Command([*command, "--backplane", url], env=env)) for _ in range(2)]
        self.urls = [server.url for server in self.servers]

    def fail(self, kind, rng):
        server = rng.choice(self.servers)
        match kind:
            case "kill":
                os.kill(self._worker(server), signal.SIGKILL)
                self._worker(server)
            case "freeze":
                os.kill(pid := self._worker(server), signal.SIGSTOP)
                time.sleep(1.3)  # for longer than the hub waits
                os.kill(pid, signal.SIGCONT)
            case "reload":
                done = server.output.count("Reloaded")
                server.signal(signal.SIGHUP)
                server.expect("Reloaded", count=done + 1)
            case "cut":
                master = self.sentinel.master if self.sentinel else self.redis
                master.run("CLIENT", "KILL", "TYPE", rng.choice(["pubsub", "normal"]))
            case "restart":
                self.redis.close()
                time.sleep(0.5)
                self.redis.start()
            case "failover" | "crash":
                self.sentinel.fail_over(kill=kind == "crash")

    def _worker(self, server):
        for _ in range(10):
            with suppress(httpx.TransportError):
                return httpx.get(f"{server.url}/pid", timeout=20, verify=False).json()
        raise TimeoutError("No worker answers.")


class Run:
    def __init__(self, world, seed):
        self.world, self.rng = world, random.Random(seed)
        self.readers = [Reader(room, f"{room}/{n}") for room, count in READERS.items() for n in range(count)]
        self.sent = {}  # by data, which is "publisher number"
        self.calm = False

    async def play(self, failures):
        async with httpx.AsyncClient(timeout=30, verify=False) as self.http, asyncio.TaskGroup() as tasks:
            reading = [tasks.create_task(self.read(reader, self.fork())) for reader in self.readers]
            await until(lambda: all(reader.cursor != "now" for reader in self.readers), 30)
            rooms = [KEPT, *READERS][:-1]
            publishing = [
                tasks.create_task(self.publish(f"p{n}", room, self.fork())) for n, room in enumerate(rooms)
            ]
            await self.progress()
            for kind in failures:
                await asyncio.to_thread(self.world.fail, kind, self.rng)
                await self.progress()
            self.calm = True
            await asyncio.gather(*publishing)
            await self.settle()
            for task in reading:
                task.cancel()

    def fork(self):
        return random.Random(self.rng.random())

    async def progress(self):
        def acknowledged():
            return sum(1 for sent in self.sent.values() if sent.cursor)

        goal = acknowledged() + self.rng.randrange(20, 60)
        await until(lambda: acknowledged() >= goal, 30)

    async def settle(self):
        """Until every reader stands at its room's last message, and is listed as present."""
        numbers = itertools.count()
        async with asyncio.timeout(30):
            for room in READERS:
                readers, last = [reader for reader in self.readers if reader.room == room], None
                while {reader.cursor for reader in readers} != {last}:
                    last = await self.send(f"last {next(numbers)}", room, self.rng)
                    await asyncio.sleep(0.1)
                while await self.call("members", room, self.rng) != sorted(each.name for each in readers):
                    await asyncio.sleep(0.1)

    async def read(self, reader, rng):
        while True:
            url = f"{rng.choice(self.world.urls).replace('http', 'ws')}/rooms/{reader.room}"
            with suppress(OSError, WebSocketException):
                address = f"{url}?since={reader.cursor}&member={reader.name}"
                async with connect(address, compression=None, close_timeout=0) as ws:
                    reader.connections += 1
                    await self.listen(reader, ws, rng)
            await asyncio.sleep(rng.uniform(0, 0.15))

    async def listen(self, reader, ws, rng):
        chatter = asyncio.create_task(self.chatter(reader, ws))
        try:
            while self.calm or rng.random() > 0.01:
                event = json.loads(await ws.recv())
                if event["type"] in ("message", "gap"):
                    reader.events.append(event | {"time": time.monotonic(), "after": reader.cursor})
                reader.cursor = event.get("cursor") or reader.cursor
        finally:
            chatter.cancel()

    async def chatter(self, reader, ws):
        """The first reader of each room also talks, with no key and no acknowledgement."""
        with suppress(WebSocketException):
            for number in itertools.count():
                await asyncio.sleep(0.03)
                if self.calm or not reader.name.endswith("/0"):
                    return
                data = f"{reader.name}/{reader.connections} {number}"
                self.sent[data] = Sent(reader.room, time.monotonic())
                await ws.send(data)

    async def publish(self, name, room, rng):
        for number in itertools.count():
            if self.calm:
                return
            await self.send(f"{name} {number}", room, rng)
            await asyncio.sleep(rng.uniform(0, 0.04))

    async def send(self, data, room, rng):
        """It is sent again, with the same key, until it is acknowledged."""
        sent = self.sent[data] = Sent(room, time.monotonic())
        while not (cursor := await self.call("publish", room, rng, data, key=data)):
            sent.repeated = True
            await asyncio.sleep(0.05)
        sent.cursor = cursor
        return cursor

    async def call(self, method, room, rng, *arguments, **options):
        url = f"{rng.choice(self.world.urls)}/call/{method}"
        with suppress(httpx.TransportError):
            reply = await self.http.post(url, json=[room, arguments, options])
            return None if reply.status_code == 503 else reply.raise_for_status().json()[0]
        return None


def violations(readers, sent, loses_writes):
    """Each broken guarantee, in words. A Redis that fails over `loses_writes`, and keys with them."""
    at_cursor = {(each.room, each.cursor): data for data, each in sent.items() if each.cursor}
    successors = {}
    for reader in readers:
        previous, seen, latest, last_gap = None, set(), {}, 0.0
        for event in reader.events:
            data, where = event["data"], f"{reader.name} at {event['cursor']}"
            if event["type"] == "gap":
                previous, last_gap = None, event["time"]
                if reader.room == KEPT and not loses_writes:
                    yield f"{where}: a gap, though history reaches back"
                continue
            before, cursor = Cursor.parse(event["after"]), Cursor.parse(event["cursor"])
            if cursor.number != (before.number + 1 if cursor.epoch == before.epoch else 1):
                yield f"{where}: it does not follow {before}"
            if at_cursor.setdefault((reader.room, event["cursor"]), data) != data:
                yield f"{where}: two messages have this cursor"
            if previous and successors.setdefault(previous, event["cursor"]) != event["cursor"]:
                yield f"{where}: others saw another order"
            publisher, number = data.split()
            if data in seen:
                if not (loses_writes and sent[data].repeated):
                    yield f"{where}: {data} came twice"
            elif int(number) < latest.get(publisher, 0):
                yield f"{where}: {data} is out of its publisher's order"
            previous, latest[publisher] = (reader.room, event["cursor"]), int(number)
            seen.add(data)
        for data, each in sent.items():
            if each.room == reader.room and each.cursor and data not in seen and last_gap < each.began:
                yield f"{reader.name}: {data}, at {each.cursor}, was lost with no gap"


def simulate(backplane, seed, failures):
    """Returns the broken guarantees, and counts of what happened."""
    with ExitStack() as stack:
        run = Run(World(stack, backplane), seed)
        asyncio.run(run.play(failures))
        logs = "".join(server.output for server in run.world.servers)
    broken = [*violations(run.readers, run.sent, loses_writes=backplane == "sentinel")]
    broken += re.findall(r"Traceback.*(?:\n .*)*\n.*", logs)
    counts = Counter(event["type"] for reader in run.readers for event in reader.events)
    counts.update(published=len(run.sent), connections=sum(reader.connections for reader in run.readers))
    return broken, counts
