"""Jobs that go on until the file `LAST_CALL` exists. No two attempts would yield the same items."""

import asyncio
import os
import random
from collections.abc import AsyncIterator

from framework import App, Call, Job, Peer, Room
from framework.rooms.backplanes import bounds

# Redis takes this from the workers. The hub, in the boss, keeps the real one.
bounds.JOB_LEASE = float(os.environ.get("JOB_LEASE", bounds.JOB_LEASE))

app = App()
live = app.gateway("/live")


async def count(job: Job) -> AsyncIterator[tuple[int, int, int]]:
    number = len(job.items)
    while not os.path.exists(os.environ["LAST_CALL"]):
        yield number, job.attempt, os.getpid()
        number += 1
        await asyncio.sleep(random.uniform(0, 0.4))
    yield -number, job.attempt, os.getpid()


JOBS = {True: app.job(name="resumes", resume=True, attempts=100)(count), False: app.job(count)}


@live.room("job:{id}")
async def room(peer: Peer, room: Room) -> None:
    await room.join(peer)


@live.call(idempotent=True)
async def start(call: Call, room: str, resumes: bool) -> None:
    await JOBS[resumes].start(room, key=call.id)


@live.call(idempotent=True)
async def cancel(room: str, resumes: bool) -> None:
    await JOBS[resumes].cancel(room)
