"""Backplanes with no server around them. Tests that use `connect` are `async def`, and run on our loop."""

import asyncio
import inspect
from contextlib import AsyncExitStack

import pytest

from framework import RoomOptions
from framework.loop import EventLoop
from framework.rooms.backplane import HISTORY_SIZE, TEXT, Cursor
from framework.rooms.backplanes.hub.backplane import HubBackplane
from framework.rooms.backplanes.hub.hub import Hub
from framework.rooms.limits import digest_key
from framework.rooms.options import RoomRules
from framework.rooms.registry import redis_backplane

RULES = {
    "$gateway:*": RoomOptions(history=1000, ttl=300),
    "kept:*": RoomOptions(history=1000),
    "short:*": RoomOptions(history=2),
}


class Worker:
    """A backplane, and the pushes that it has received."""

    def __init__(self, backplane):
        self.backplane, self.rules, self.pushes = backplane, RoomRules(RULES), []

    async def subscribe(self, *rooms):
        for room in rooms:
            self.backplane.subscribe(room, self.rules.options_for(room), 0)
        await self.backplane.sync()
        await self.backplane.sync()  # Redis is asked for a snapshot only once it has made the subscription

    async def received(self, kind):
        await self.backplane.sync()
        return [push for push in self.pushes if isinstance(push, kind)]

    def publish(self, room, text="x", key=None, once=b"", retry_age=None):
        options, digest = self.rules.options_for(room), digest_key(room, key)
        return self.backplane.publish(room, options, (TEXT, text.encode(), ""), digest, once, retry_age)

    async def history(self, room, after=None):
        page = await self.backplane.history(room, after or Cursor("", 0), 256)
        return [data.decode() for _, data, _ in page.messages]


@pytest.fixture
def runner():
    with asyncio.Runner(loop_factory=EventLoop) as runner:
        yield runner


@pytest.fixture
def connect(request, backplane, runner, monkeypatch):
    """`await connect()` gives another worker of one hub or Redis. Bounds may be patched before the first."""
    exits, hubs = AsyncExitStack(), []
    if backplane == "redis":
        usual_url = request.getfixturevalue("redis").url
        script = pytest.importorskip("framework.rooms.backplanes.redis.script")
        monkeypatch.setattr(script, "source", script.source.__wrapped__)  # a cached one has the usual bounds

    async def connect(history_size=HISTORY_SIZE, url=None):
        if backplane == "redis":
            worker = Worker(redis_backplane(url or usual_url, history_size, serving=True))
        else:
            hubs[:] = hubs or [Hub(asyncio.get_running_loop(), history_size)]
            worker = Worker(HubBackplane(hubs[0].connect()))
            worker.hub = hubs[0]
        await exits.enter_async_context(worker.backplane.connect(worker.rules, worker.pushes.append))
        return worker

    async def close():
        await exits.aclose()
        while hubs and hubs[0]._workers:
            await asyncio.sleep(0)

    yield connect
    runner.run(close())


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if inspect.iscoroutinefunction(test := pyfuncitem.obj):
        arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
        pyfuncitem.funcargs["runner"].run(asyncio.wait_for(test(**arguments), 40))
        return True
    return None
