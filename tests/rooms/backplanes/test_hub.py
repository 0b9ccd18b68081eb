"""What is the hub's own: lending a room to its only worker, and the bound on the boss's memory."""

import asyncio
import itertools
import json
import os
import signal
import threading

from framework import App, BackplaneUnavailable
from framework.rooms import loop_rooms
from framework.testing import TestClient
from tests.support.waiting import wait_for


def borrow(member):
    for text in ("by the hub", "by the worker"):
        member.ws.send(text)
        cursor = member.until("message")["cursor"]
    return cursor


def test_a_room_with_one_worker_needs_no_boss(start_cluster):
    def publishes_alone():
        """A loan lasts for a second, which a loaded machine may take to get this far. So it can fail."""
        ann, go_on = cluster.join(f"room-{next(attempts)}"), threading.Event()
        borrow(ann)
        cluster.servers[0].supervisor.hub.loop.call_soon_threadsafe(boss_waits_for, go_on)
        stopped.acquire()
        try:
            ann.ws.send("/others unheard")
            ann.ws.send("alone")
            return [json.loads(ann.ws.recv(2))["data"] for _ in range(2)]
        except TimeoutError:
            return None
        finally:
            go_on.set()
            ann.ws.close()

    def boss_waits_for(event):
        stopped.release()
        event.wait()

    cluster, attempts, stopped = start_cluster("hub"), itertools.count(), threading.Semaphore(0)
    assert wait_for(publishes_alone) == [None, "alone"]


def test_numbering_goes_on_when_another_worker_takes_part(start_cluster):
    cluster = start_cluster("hub")
    ann = cluster.join("lobby")
    cursor = borrow(ann)
    assert cluster.servers[0].supervisor.hub.rooms["lobby"].borrower
    bob = cluster.join("lobby", since=cursor)
    assert ann.worker() != bob.worker()
    bob.ws.send("together")
    assert ann.event() == bob.event() | {"cursor": cursor.removesuffix("2") + "3"}


def test_a_worker_that_hangs_loses_its_room_and_its_members_miss_nothing(start_processes):
    cluster = start_processes("hub")
    publisher, ann = cluster.http_pid(), cluster.join("lobby")
    pid = ann.pid()
    assert pid != publisher
    borrow(ann)
    os.kill(pid, signal.SIGSTOP)
    cluster.publish("lobby", "meanwhile")
    ann.ws.send("after")
    os.kill(pid, signal.SIGCONT)
    assert ann.messages(2) == ["meanwhile", "after"]


def test_rooms_keys_and_endings_all_count_against_the_history_size(start_cluster):
    cluster = start_cluster("hub", room_history_size=50_000)
    for number in range(60):
        cluster.call("publish", f"kept:{number}{'x' * 2000}", "tiny", key="k")
    hub = cluster.servers[0].supervisor.hub
    assert 0 < len(hub.rooms) < 10
    for number in range(150):
        cluster.call("end", f"{number}{'x' * 8000}")
    wait_for(lambda: sum(map(len, list(hub.rooms))) < 1024**2 + 50_000)


def test_publishes_that_nobody_awaits_are_refused_past_the_limit(monkeypatch):
    monkeypatch.setattr(loop_rooms, "MAX_IN_FLIGHT", 10)
    app = App()

    @app.get("/")
    async def flood():
        results = await asyncio.gather(*(app.room("r").publish(n) for n in range(12)), return_exceptions=True)
        await app.room("r").publish("there is room again")
        return [each.detail for each in results if isinstance(each, BackplaneUnavailable)]

    with TestClient(app) as client:
        refusals = client.get("/").json()
    assert len(refusals) == 2 and "Await each publish" in refusals[0]
