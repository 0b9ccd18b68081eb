"""Random transactions, grants and revocations through failures, on real processes and databases.

Every transaction takes the next number from one row, so the database knows the order of their commits. What
readers heard and what callers were told is then checked against it. The seed fixes what each client does and
which failures come in which order. Their timing is the machine's.
"""

import asyncio
import itertools
import random
import re
import time
from collections import Counter
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import dataclass, field

from sqlalchemy import select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from framework import App
from framework.client import CallError, Client
from framework.sql import Database
from tests.rooms.model import World
from tests.sql.model_tables import Entry, add_entry, blocking_engine, create_tables
from tests.support.waiting import until

READERS, WRITERS = ["reader 0", "reader 1", "reader 2"], 4
FAILURES = {
    "hub": ["kill", "reload", "freeze", "database"],
    "redis": ["kill", "reload", "freeze", "database", "cut", "restart"],
}
GAP = {"text": "gap"}


@dataclass
class Record:
    committed: list = field(default_factory=list)  # each entry's number and text, as the database has them
    answers: dict = field(default_factory=dict)  # by text, the number that its caller got, or None if refused
    began: dict = field(default_factory=dict)  # by text, when its call was made
    heard: dict = field(default_factory=dict)  # by user, the data of the messages, and each `GAP`
    revoked: dict = field(default_factory=dict)  # by user, when the revocation returned

    def violations(self, gaps_allowed=False):
        texts, runs = dict(self.committed), Counter(text for _, text in self.committed)
        yield from (f"{text} was committed twice" for text, count in runs.items() if count > 1)
        for text, number in self.answers.items():
            if runs[text] if number is None else texts.get(number) != text:
                yield f"{text} was answered with {number}, and the database disagrees"
        for user, messages in self.heard.items():
            is_guest = user in self.revoked  # who subscribes many times, each of which starts like a gap
            previous = None if is_guest else 0
            for message in messages:
                text, number = message["text"], message.get("number")
                if message is GAP:
                    previous = None
                    if not (is_guest or gaps_allowed):
                        yield f"{user} got a gap, though history reaches back"
                    continue
                if is_guest and self.began[text] > self.revoked[user]:
                    yield f"{user} heard {text} after the revocation had returned"
                if number is None:
                    continue
                if texts.get(number) != text:
                    yield f"{user} heard {text} as {number}, which was not committed"
                if previous is not None and number != previous + 1:
                    yield f"{user} heard {number} after {previous}"
                previous = number
            if not is_guest and previous != len(texts):
                yield f"{user} stopped at {previous} of {len(texts)}"


class Run:
    def __init__(self, world, url, postgres, seed, pause):
        self.world, self.url, self.postgres, self.rng = world, url, postgres, random.Random(seed)
        self.engine, self.record = blocking_engine(url), Record()
        self.calm, self.pause = False, pause

    async def play(self, failures):
        async with AsyncExitStack() as clients, asyncio.TaskGroup() as tasks:

            def connect(user):
                return clients.enter_async_context(self.client(user, self.rng))

            reading = []
            for user in READERS:
                subscription = await (await connect(user)).subscribe("log")
                reading.append(tasks.create_task(self.read(user, subscription)))
            writers = [await connect(f"writer {number}") for number in range(WRITERS)]
            acting = [self.write(f"w{number}", each, self.fork()) for number, each in enumerate(writers)]
            acting += [self.administer(await connect("admin"), self.fork()), asyncio.to_thread(self.script)]
            acting = [tasks.create_task(each) for each in acting]
            try:
                await self.progress()
                for kind in failures:
                    await asyncio.to_thread(self.fail, kind)
                    await self.progress()
            finally:
                self.calm = True
            await asyncio.gather(*acting)
            await self.settle(writers[0])
            for task in reading:
                task.cancel()
        with Session(self.engine) as session:
            self.record.committed = [(each.number, each.text) for each in session.scalars(select(Entry))]

    def fork(self):
        return random.Random(self.rng.random())

    def client(self, user, rng):
        url = rng.choice(self.world.urls).replace("http", "ws")
        return Client(f"{url}/live", auth={"user": user}, min_delay=0.05, max_delay=0.3)

    def fail(self, kind):
        if kind != "database":
            self.world.fail(kind, self.rng)
        elif self.postgres:
            self.postgres.stop()
            self.postgres.start()
        else:
            with self.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA busy_timeout = 60000")  # the writers leave few openings
                connection.exec_driver_sql("BEGIN EXCLUSIVE")
                time.sleep(0.5)

    async def progress(self):
        answers, revoked = len(self.record.answers) + self.rng.randrange(15, 30), len(self.record.revoked) + 1
        await until(lambda: len(self.record.answers) >= answers and len(self.record.revoked) >= revoked, 45)

    async def settle(self, client):
        """Until every reader has heard a transaction that began after all others had ended."""
        heard = [self.record.heard[user] for user in READERS]
        for number in range(10):
            text = f"last {number}"
            await self.add(client, text)
            with suppress(TimeoutError):
                await until(lambda text=text: all(each and each[-1]["text"] == text for each in heard), 2)
                return

    async def read(self, user, subscription):
        heard = self.record.heard.setdefault(user, [])
        async for event in subscription:
            if event.type in ("message", "gap"):
                heard.append(event.data or GAP)

    async def write(self, name, client, rng):
        for number in itertools.takewhile(lambda _: not self.calm, itertools.count()):
            await self.add(client, f"{name} {number}", rng.choice(["", "", "", "", "handler", "commit"]))
            await asyncio.sleep(rng.uniform(0, self.pause))

    async def add(self, client, text, fails=""):
        self.record.began[text] = time.monotonic()
        try:
            self.record.answers[text] = await client.call("add", {"text": text, "fails": fails})
        except CallError as error:
            if error.status == 409 and not error.unknown:  # after a 5xx, the commit may have gone through
                self.record.answers[text] = None

    def script(self):
        """A program with no server and no backplane."""
        db = Database(App(), self.url)
        for number in itertools.takewhile(lambda _: not self.calm, itertools.count()):
            self.record.began[text := f"script {number}"] = time.monotonic()
            with suppress(DBAPIError), Session(self.engine) as session, session.begin():
                db.publish(session, "log", {"number": add_entry(session, text), "text": text})
            time.sleep(5 * self.pause)

    async def administer(self, admin, rng):
        """Let one guest in after another, and revoke each one's access while it keeps subscribing."""
        for number in itertools.takewhile(lambda _: not self.calm, itertools.count()):
            user = f"guest {number}"
            await _insist(admin, "grant", user=user)
            visiting = asyncio.create_task(self.visit(user, random.Random(rng.random())))
            await asyncio.sleep(rng.uniform(0, 0.15))
            await _insist(admin, "revoke", user=user, by=rng.choice(["remove", "refresh"]))
            self.record.revoked[user] = time.monotonic()
            self.record.began[text := f"secret {number}"] = time.monotonic()
            await _insist(admin, "announce", text=text)  # with no transaction, so nothing orders it
            await visiting
            await asyncio.sleep(rng.uniform(0, 5 * self.pause))

    async def visit(self, user, rng):
        """Until the guest is refused. One that wrongly stays in hears the secret before it leaves."""
        heard = self.record.heard.setdefault(user, [])
        while True:
            try:
                async with self.client(user, rng) as client:
                    while True:
                        heard.append(GAP)
                        subscription = await client.subscribe("log")
                        with suppress(TimeoutError):
                            async with asyncio.timeout(rng.choice([0.01, 0.5])):
                                await self.read(user, subscription)
                        await subscription.unsubscribe()
            except CallError as error:
                if error.status == 403:
                    return
                await asyncio.sleep(0.05)


async def _insist(client, name, **arguments):
    async with asyncio.timeout(45):
        while True:
            with suppress(CallError):
                return await client.call(name, arguments)
            await asyncio.sleep(0.05)


def simulate(url, postgres, backplane, seed, failures, env=None, pause=0.02):
    """Returns the broken guarantees, and counts of what happened.

    `postgres` serves `url`, or is None. Each writer rests for up to `pause` seconds between its calls.
    """
    create_tables(url, READERS)
    with ExitStack() as stack:
        env = {"DATABASE_URL": url, **(env or {})}
        # On a busy machine, a worker may need some seconds to get SQLite's lock for its last deletes.
        world = World(stack, backplane, "tests.sql.model_app:app", env, drain_timeout=20)
        run = Run(world, url, postgres, seed, pause)
        asyncio.run(run.play(failures))
        logs = "".join(server.output for server in world.servers)
    record = run.record
    broken = [*record.violations(gaps_allowed="restart" in failures)]
    for traceback in re.findall(r"Traceback.*(?:\n .*)*\n.*", logs):
        # A replacement worker cannot start while the database is down, and the boss tries again.
        if not ("database" in failures and re.search("The database at .* cannot be used", traceback)):
            broken.append(traceback)
    heard = [message for user in READERS for message in record.heard[user]]
    counts = Counter(committed=len(record.committed), revoked=len(record.revoked), gaps=heard.count(GAP))
    counts.update(heard=len(heard) - counts["gaps"], failed=list(record.answers.values()).count(None))
    return broken, counts
