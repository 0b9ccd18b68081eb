"""What is the hub's own: the bound on the boss's memory."""

import asyncio

from framework import App, BackplaneUnavailable
from framework.rooms import loop_rooms
from framework.testing import TestClient
from tests.support.waiting import wait_for


def test_rooms_with_long_names_and_ended_rooms_have_bounds(start_cluster):
    cluster = start_cluster("hub", room_history_size=50_000)
    for number in range(60):
        cluster.call("publish", f"kept:{number}{'x' * 2000}", "tiny", key="k")
    hub = cluster.servers[0].supervisor.hub
    assert 0 < sum(name.startswith("kept:") for name in list(hub.rooms)) < 15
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
