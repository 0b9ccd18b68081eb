"""Connections on their way from the kernel's backlog to a worker."""

import random
from types import SimpleNamespace

import pytest

from framework.server.boss.dispatcher import Dispatcher
from tests.server import specimen
from tests.server.support import connect, read_response, send_get


def test_connections_that_wait_in_the_backlog_at_a_shutdown_are_served(serve, stack):
    server = serve(specimen.app, drain_timeout=20)
    listener = server.listener
    listener.loop.submit(listener.hold_input, "busy workers").result()
    waiting = [send_get(stack.enter_context(connect(listener.address[1]))) for _ in range(40)]
    server.stop()
    assert {read_response(sock) for sock in waiting} == {(200, "one")}


class FakeWorker:
    def __init__(self, dispatcher):
        self.dispatcher, self.on_the_way, self.open, self.stalled = dispatcher, [], [], False
        self.take = self.on_the_way.append

    pending = property(lambda self: len(self.on_the_way))
    connections = property(lambda self: len(self.on_the_way) + len(self.open))

    def recall(self):
        returned, self.on_the_way[:] = self.on_the_way[:], []
        self.dispatcher.deliver(returned)


@pytest.mark.parametrize("seed", range(10))
def test_it_keeps_to_its_limits_and_serves_every_connection_once(seed):
    rng, backlog, served, calls, paused = random.Random(seed), list(range(200)), [], [], set()
    dispatcher = Dispatcher(capacity=10, worker_limit=12)
    dispatcher.listener = SimpleNamespace(
        loop=SimpleNamespace(call_soon=calls.append), hold_input=paused.add, release_input=paused.discard
    )
    workers = [FakeWorker(dispatcher) for _ in range(3)]

    def accept(_):
        for _ in range(rng.randrange(16)):
            if backlog and not paused:
                dispatcher.register(backlog.pop())
        while calls:
            calls.pop()()

    def pick_up(worker):
        served.extend(worker.on_the_way)
        worker.open += worker.on_the_way
        worker.on_the_way.clear()
        worker.stalled = False
        dispatcher.deliver()

    def close(worker):
        worker.open.clear()
        dispatcher.deliver()

    def stall(worker):
        worker.stalled = True
        worker.recall()

    def change_workers(_):
        dispatcher.use(rng.sample(workers, rng.randrange(4)))

    for step in rng.choices([accept, pick_up, close, stall, change_workers], [6, 6, 2, 1, 1], k=2000):
        step(rng.choice(workers))
        assert 200 - len(backlog) - len(served) <= 10
        assert all(worker.connections <= 12 for worker in workers)
    assert sorted(served) == list(range(200))
