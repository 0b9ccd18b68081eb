"""Clients that call without a break while their server is reloaded, and then while its workers are killed."""

import asyncio
import itertools
import os
import random
import signal
from collections import Counter
from contextlib import AsyncExitStack, ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from framework.client import CallError, Client
from tests.support.command import FRAMEWORK, Command
from tests.support.redis import RedisServer
from tests.support.waiting import until


@dataclass
class Record:
    said: list = field(default_factory=list)
    heard: list = field(default_factory=list)  # by client
    paid: list = field(default_factory=list)  # as clients were told
    unknown: list = field(default_factory=list)
    ran: list = field(default_factory=list)  # as the handler wrote them down
    failed: list = field(default_factory=list)

    def violations(self):
        runs, first = Counter(self.ran), self.heard[0]
        checks = {
            "a call failed": self.failed,
            "a message was lost or doubled": sorted(first) != sorted(self.said),
            "two clients heard different things": any(each != first for each in self.heard),
            "a payment ran twice": any(count > 1 for count in runs.values()),
            "a payment was confirmed and did not run": set(self.paid) - runs.keys(),
            "a payment ran and its caller was not told": runs.keys() - {*self.paid, *self.unknown},
        }
        return [complaint for complaint, found in checks.items() if found]


def storm(backplane, clients, reloads, kills, pause):
    """`pause` is the mean time between a client's pairs of calls."""
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory())
        payments, flags = Path(folder, "payments"), ["--port", 0, "--workers", 2, "--no-access-log"]
        if backplane == "redis":
            flags += ["--backplane", stack.enter_context(closing(RedisServer(folder))).url]
        command = Command(
            [*FRAMEWORK, "run", "tests.gateway.storm_app:app", *flags], env={"PAYMENTS": payments}
        )
        record = asyncio.run(
            _Storm(stack.enter_context(closing(command)), pause).run(clients, reloads, kills)
        )
        record.ran = payments.read_text().splitlines()
        return record


class _Storm:
    def __init__(self, server, pause):
        self.server, self.pause, self.record = server, pause, Record()
        self.killing = self.over = False
        self.paying = {}  # the clients with such a call under way
        self.rng = random.Random(1)

    async def run(self, count, reloads, kills):
        url, record = f"{self.server.ws_url}/live", self.record
        async with AsyncExitStack() as stack:
            clients = [await stack.enter_async_context(Client(url, max_delay=0.5)) for _ in range(count)]
            for client in clients:
                stack.callback(asyncio.create_task(self.listen(await client.subscribe("all"))).cancel)
            talking = asyncio.gather(*(self.talk(number, each) for number, each in enumerate(clients)))
            for _ in range(reloads):
                await self.reload(clients)
            self.killing = True
            for _ in range(kills):
                await self.kill(clients)
            while kills and not record.unknown:  # each kill so far came just after the answers had left
                await self.kill(clients)
            self.over = True
            await talking
            await self.say(clients[0], "last")
            await until(lambda: all(heard[-1:] == ["last"] for heard in record.heard), 60)
        return record

    async def reload(self, clients):
        old, done = {each.welcome for each in clients}, self.server.output.count("Reloaded")
        self.server.signal(signal.SIGHUP)
        await until(lambda: self.server.output.count("Reloaded") > done and _have_left(clients, old), 60)

    async def kill(self, clients):
        victim = (
            await until(lambda: next((each for each in self.paying if each.state == "open"), None))
        ).welcome
        started = self.server.output.count("replacing it")
        os.kill(victim, signal.SIGKILL)
        await until(
            lambda: self.server.output.count("replacing it") > started and _have_left(clients, {victim}), 60
        )

    async def listen(self, room):
        self.record.heard.append(heard := [])
        async for event in room:
            if event.type in ("message", "gap"):
                heard.append(event.data or "gap")

    async def talk(self, number, client):
        for turn in itertools.takewhile(lambda _: not self.over, itertools.count()):
            await asyncio.sleep(self.rng.uniform(0, 2 * self.pause))
            await asyncio.gather(self.say(client, f"{number}.{turn}"), self.pay(client, f"{number}.{turn}"))

    async def say(self, client, text):
        self.record.said.append(text)
        try:
            await client.call("say", {"text": text})
        except CallError as error:
            self.record.failed.append(error)

    async def pay(self, client, text):
        self.paying[client] = None
        try:
            await client.call("pay", {"text": text})
            self.record.paid.append(text)
        except CallError as error:
            (self.record.unknown if error.unknown and self.killing else self.record.failed).append(text)
        del self.paying[client]


def _have_left(clients, workers):
    return all(each.state == "open" and each.welcome not in workers for each in clients)
