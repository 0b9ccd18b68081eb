"""What does not depend on the backplane."""

import asyncio
import threading
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest
from websockets.sync.client import connect

from framework import App, RoomOptions, WebSocket
from framework.testing import TestClient
from tests.support.waiting import wait_for


def test_rooms_that_nobody_uses_are_forgotten(start_cluster):
    cluster = start_cluster("hub")
    for number in range(5):
        cluster.join(f"room-{number}", member="ann").ws.close()
        cluster.publish(f"nobody-{number}", "hello")
        cluster.publish(f"brief:{number}", "hello")
    hub = cluster.servers[0].supervisor.hub
    wait_for(lambda: {name for name in list(hub.rooms) if not name.startswith("$")} <= {"ticks"})
    assert hub.history.size == 0


def test_a_worker_without_members_is_not_sent_the_message(start_cluster):
    cluster = start_cluster("hub")
    cluster.join("lobby")
    assert len(cluster.servers[0].supervisor.hub.rooms["lobby"].subscribers) == 1


def test_a_member_is_any_json_value_whatever_the_order_of_its_keys():
    app = App()

    @app.websocket("/")
    async def join(ws: WebSocket):
        await app.room("r").join(ws, member=await ws.receive_json())
        await ws.send_json(await app.room("r").members())
        await ws.wait_closed()

    with (
        TestClient(app) as client,
        client.websocket_connect("/") as one,
        client.websocket_connect("/") as two,
    ):
        one.send_json({"id": 1, "name": "Zoë"})
        two.send_json({"name": "Zoë", "id": 1})
        assert one.receive_json() == two.receive_json() == [{"id": 1, "name": "Zoë"}]


def test_a_socket_can_be_joined_and_removed_from_another_thread_worker(serve, stack):
    app, sockets = App(), []

    @app.websocket("/")
    async def member(ws: WebSocket):
        sockets.append(ws)
        async for command in ws:
            if command == "invite":
                await app.room("r").join(sockets[0], member="ann")
                await app.room("r").publish("welcome")
            else:
                await app.room("r").leave(sockets[0])
            await ws.send_json(await app.room("r").members())

    url = serve(app, workers=2).url.replace("http", "ws")
    ann, host = stack.enter_context(connect(url)), stack.enter_context(connect(url))
    assert sockets[0].request.channel.loop is not sockets[1].request.channel.loop
    host.send("invite")
    assert (ann.recv(20), host.recv(20)) == ("welcome", '["ann"]')
    wait_for(lambda: host.send("remove") or host.recv(20) == "[]")


def test_a_lifespan_can_publish_and_a_subscriber_gets_values_back():
    @asynccontextmanager
    async def lifespan(app):
        for data in ("text", b"\xff", {"n": 1}):
            await app.room("r").publish(data)
        yield

    app = App(lifespan=lifespan, rooms={"r": RoomOptions(history=10)})

    @app.get("/")
    async def read():
        async with app.room("r").subscribe(since="start") as events:
            return [repr((await anext(events)).data) for _ in range(4)]

    with TestClient(app) as client:
        assert client.get("/").json() == ["None", "'text'", "b'\\xff'", "{'n': 1}"]


def test_a_room_outside_a_server_says_what_to_do():
    with pytest.raises(RuntimeError, match="connect_rooms"):
        asyncio.run(App().room("r").publish("hello"))


def test_a_foreign_loop_can_publish_and_list_members_but_not_subscribe():
    app = App()

    @app.websocket("/")
    async def member(ws: WebSocket):
        await app.room("r").join(ws, member="ann")
        await ws.wait_closed()

    with TestClient(app) as client, client.websocket_connect("/") as ws:
        asyncio.run(app.room("r").publish("hello"))
        assert ws.receive() == "hello"
        assert asyncio.run(app.room("r").members()) == ["ann"]
        with pytest.raises(RuntimeError, match="worker's loop"):
            asyncio.run(app.room("r").subscribe().__aenter__())


@pytest.mark.parametrize(
    "option", [{"ttl": None}, {"ttl": timedelta(1)}, {"ttl": 1e12}, {"leave_grace": "5"}, {"history": -1}]
)
def test_a_wrong_option_is_named(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))} is "):
        RoomOptions(**option)


def test_options_without_a_pattern_say_what_to_write():
    with pytest.raises(TypeError, match="maps names to options"):
        App(rooms=RoomOptions(history=5))


def test_a_background_task_gets_the_state_restarts_after_a_failure_and_stops_before_the_lifespan(caplog):
    steps, running = [], threading.Event()

    async def lifespan(app):
        yield {"pool": "ready"}
        steps.append("lifespan ended")

    app = App(lifespan=lifespan)

    @app.background
    async def work(state):
        steps.append(state.pool)
        if len(steps) == 1:
            raise ValueError("first try")
        try:
            running.set()
            await asyncio.Future()
        finally:
            steps.append("cancelled")

    with TestClient(app):
        assert running.wait(20)
    assert steps == ["ready", "ready", "cancelled", "lifespan ended"]
    assert "first try" in caplog.text


def test_a_background_task_that_cannot_work_fails_at_registration():
    with pytest.raises(TypeError, match="must be async"):
        App().background(lambda: None)
