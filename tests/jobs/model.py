"""Jobs with three followers each, through reloads, kills and freezes of real processes.

One follower is there from the start, one comes in the middle of a failure, and one comes after the end. Each
item has its number, its attempt and the worker's process id, so a failure can be aimed at a worker with jobs.
"""

import asyncio
import os
import random
import re
import signal
from collections import Counter
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from framework.client import CallError, Client
from tests.rooms.model import World
from tests.support.waiting import until

FOLLOWS_PER_CLIENT = 40


@dataclass
class Followed:
    room: str
    resumes: bool
    is_cancelled: bool = False
    was_hit: bool = False  # whether a failure may have taken its worker
    followers: list = field(default_factory=list)

    @property
    def is_running(self):
        return self.followers[0].status == "running"

    def violations(self):
        first, *others = self.followers
        if any((each.items, each.status) != (first.items, first.status) for each in others):
            yield f"its followers disagree: {[(len(each.items), each.status) for each in self.followers]}"
        numbers, attempts = [item[0] for item in first.items], [item[1] for item in first.items]
        if [abs(number) for number in numbers] != list(range(len(numbers))):
            yield "an item is missing, repeated or out of order"
        if attempts != sorted(attempts):
            yield "an attempt published after a later one had"
        if first.status == "done" and numbers[-1] > 0:
            yield "it is done without its last item"
        allowed = {"cancelled" if self.is_cancelled else "done"}
        if first.status not in allowed | ({"interrupted"} if self.was_hit and not self.resumes else set()):
            yield f"it ended as {first.status}"


class Run:
    def __init__(self, world, seed, last_call, lease):
        self.world, self.rng, self.last_call, self.lease = world, random.Random(seed), last_call, lease
        self.jobs = []
        self.reloads = 0

    async def play(self, count, failures):
        async with AsyncExitStack() as stack:
            self.clients = []
            for index in range(3 * count // FOLLOWS_PER_CLIENT + 2):
                url = self.world.urls[index % len(self.world.urls)].replace("http", "ws")
                client = Client(f"{url}/live", min_delay=0.05, max_delay=0.3)
                self.clients.append(await stack.enter_async_context(client))
            # Half begin at once, and the rest between the failures, so that each new worker gets some.
            later = count // 2 // len(failures)
            await self.start(count - later * len(failures))
            for kind in failures:
                await self.start(later)
                await self.fail(kind)
                await asyncio.gather(*(self.follow(job) for job in self.jobs if len(job.followers) == 1))
                await self.progress()
                await self.cancel_one()
            self.last_call.touch()
            with suppress(TimeoutError):
                await until(lambda: not any(self.unfinished()), 30)
            await asyncio.gather(*map(self.follow, self.jobs))
            with suppress(TimeoutError):
                await until(lambda: not any(self.unfinished()), 10)
            return [f"{job.room}: {each}" for job in self.jobs for each in job.violations()]

    def unfinished(self):
        return (each.status == "running" for job in self.jobs for each in job.followers)

    def client(self):
        self.clients.append(self.clients.pop(0))
        return self.clients[0]

    async def start(self, count):
        for _ in range(count):
            self.jobs.append(job := Followed(f"job:{len(self.jobs)}", resumes=len(self.jobs) % 4 != 3))
            await _insist(
                lambda job=job: self.client().call("start", {"room": job.room, "resumes": job.resumes})
            )
            await self.follow(job)
        await self.progress()

    async def follow(self, job):
        job.followers.append(await _insist(lambda: self.client().follow(job.room)))

    async def cancel_one(self):
        job = self.rng.choice([job for job in self.jobs if job.is_running])
        job.is_cancelled = True
        await _insist(lambda: self.client().call("cancel", {"room": job.room, "resumes": job.resumes}))
        await until(lambda: not job.is_running, 30)

    async def progress(self):
        """Until each job has ended or has yielded more than may have been on its way."""
        goals = [(job, len(job.followers[0].items) + 2) for job in self.jobs]
        await until(
            lambda: all(not job.is_running or len(job.followers[0].items) > goal for job, goal in goals), 60
        )

    async def fail(self, kind):
        running = [job for job in self.jobs if job.is_running]
        if kind in ("reload", "cut"):
            await asyncio.to_thread(self.world.fail, kind, self.rng)
            self.reloads += kind == "reload"
            for job in running if self.reloads > 2 else ():  # the oldest workers are then stopped
                job.was_hit = True
            return
        pid = self.rng.choice(running).followers[0].items[-1][2]
        victims = [job for job in running if job.followers[0].items[-1][2] == pid]
        for job in victims:
            job.was_hit = True
        os.kill(pid, signal.SIGKILL if kind == "kill" else signal.SIGSTOP)
        if kind == "freeze":  # for long enough that its jobs go on elsewhere
            await asyncio.sleep(self.lease + 2)
            os.kill(pid, signal.SIGCONT)


async def _insist(attempt):
    async with asyncio.timeout(45):
        while True:
            try:
                return await attempt()
            except CallError as error:
                if error.status < 500:
                    raise
            await asyncio.sleep(0.05)


def simulate(backplane, seed, count, failures, lease=5):
    """Returns the broken guarantees, and counts of what happened."""
    with ExitStack() as stack:
        last_call = Path(stack.enter_context(TemporaryDirectory()), "last_call")
        env = {"LAST_CALL": str(last_call), "JOB_LEASE": str(lease)}
        world = World(stack, backplane, "tests.jobs.model_app:app", env, drain_timeout=10)
        run = Run(world, seed, last_call, lease)
        broken = asyncio.run(run.play(count, failures))
        logs = "".join(server.output for server in world.servers)
    broken += re.findall(r"Traceback.*(?:\n .*)*\n.*", logs)
    firsts = [job.followers[0] for job in run.jobs]
    counts = Counter(each.status for each in firsts)
    counts["items"] = sum(len(each.items) for job in run.jobs for each in job.followers)
    counts["resumed"] = sum(each.items[-1][1] - 1 for each in firsts)
    return broken, counts
