"""The feed against a backplane that delays, drops and forgets at random."""

import asyncio
import random
from collections import deque

import pytest

from framework import BackplaneUnavailable, RoomOptions
from framework.rooms.backplane import TEXT, Cursor, Messages, Snapshot
from framework.rooms.backplanes.hub.history import History, Log
from framework.rooms.feed import Feed
from framework.rooms.subscriber import Subscriber


class UnreliableBackplane:
    available = True

    def __init__(self, rng, options):
        self.rng, self.options = rng, options
        self.store, self.log = History(10**9), Log("r")
        self.pushes = deque()
        self.published = {}

    def subscribe(self, room, options, token):
        self.token = token
        self.resynchronise()

    def unsubscribe(self, room):
        pass

    def resynchronise(self):
        self.pushes.append(Snapshot("r", self.token, self.log.cursor, []))

    def publish(self):
        self.pushes.append(push := Messages("r", self.log.cursor, []))
        for _ in range(self.rng.choice([1, 1, 3])):
            data = str(len(self.published))
            push.messages.append((TEXT, data.encode(), ""))
            self.store.append(self.log, self.options.history, 1, push.messages[-1])
            self.published[self.log.cursor] = data

    def lose_pushes(self):
        self.pushes.clear()
        self.resynchronise()

    def restart(self):
        self.log = Log("r")
        self.lose_pushes()

    async def history(self, room, after, count):
        await pause(self.rng)
        if self.rng.random() < 0.05:
            raise BackplaneUnavailable
        page = self.log.page(after, count)
        await pause(self.rng)
        return page


class Reader(Subscriber):
    def __init__(self, rng):
        self.rng, self.events = rng, []

    def deliver(self, event):
        self.events.append(event)

    async def wait_until_ready(self):
        await pause(self.rng)


async def pause(rng):
    for _ in range(rng.randrange(3)):
        await asyncio.sleep(0)


async def simulate(rng, history, restarts):
    backplane = UnreliableBackplane(rng, RoomOptions(history=history))
    feed = Feed("r", backplane.options, backplane, None, asyncio.Semaphore(2), {})
    feed.receive(backplane.pushes.popleft())
    readers = []
    for _ in range(400):
        action = rng.random()
        if action < 0.4:
            backplane.publish()
        elif action < 0.85 and backplane.pushes:
            feed.receive(backplane.pushes.popleft())
        elif action > 0.97:
            reader, cursor = Reader(rng), rng.choice([feed.position, *backplane.published])
            readers.append((reader, cursor))
            feed.attach(reader)
            feed.place(reader, cursor)
            feed.start(reader)
        elif action > 0.95:
            (backplane.restart if restarts and rng.random() < 0.3 else backplane.lose_pushes)()
        await pause(rng)
    while backplane.pushes:
        feed.receive(backplane.pushes.popleft())
    async with asyncio.timeout(20):
        while len(asyncio.all_tasks()) > 1:
            feed._wake()
            await asyncio.sleep(0)
    return backplane, readers


@pytest.mark.parametrize(("history", "restarts"), [(1000, False), (1000, True), (5, False), (0, True)])
def test_every_reader_gets_each_message_once_in_order_or_a_gap(history, restarts):
    for seed in range(5):
        backplane, readers = asyncio.run(simulate(random.Random(seed), history, restarts))
        for reader, cursor in readers:
            for event in reader.events:
                if event.type == "message":
                    assert event.position == Cursor(cursor.epoch, cursor.number + 1), seed
                    assert event.data == backplane.published[event.position], seed
                else:
                    assert restarts or history < 1000, seed
                    assert event.position.epoch != cursor.epoch or event.position > cursor, seed
                cursor = event.position
            assert cursor == backplane.log.cursor, seed
