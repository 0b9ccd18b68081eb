"""Logging in and out, and what is sent to one user."""

import asyncio
import time
from contextlib import closing

import pytest

from framework import HTTPException, Peer, Room
from framework.client import CallError
from framework.testing import AsyncTestClient
from tests.support.redis import RedisServer
from tests.support.waiting import until


@pytest.fixture
def redis(stack, tmp_path):
    return stack.enter_context(closing(RedisServer(tmp_path)))


@pytest.fixture(params=["hub", "redis"])
def start(app, exits, request):
    """Gives `connect(**auth)`."""

    async def start(**settings):
        if request.param == "redis":
            settings["backplane"] = request.getfixturevalue("redis").url
        client = await exits.enter_async_context(AsyncTestClient(app, **settings))
        return lambda **auth: exits.enter_async_context(client.gateway("/live", auth=auth))

    return start


async def test_one_device_logs_out_and_the_other_stays_in(live, start):
    @live.connect
    async def log_in(peer: Peer, device: int):
        peer.identify(7, session=device)

    @live.call
    async def device(peer: Peer) -> int:
        return peer.session

    connect = await start()
    phone, laptop = await connect(device=1), await connect(device=2)
    await live.disconnect("7", "Logged out.", session="1")
    await live.send(7, "Hello")
    assert ((await anext(laptop.messages)).data, await laptop.call("device")) == ("Hello", 2)
    await until(lambda: phone.state == "closed")
    assert str(phone.error) == "403: Logged out."
    assert await (await connect(device=3)).call("device") == 3


async def test_a_new_tab_gets_what_was_sent_since_its_connect_handler_began(live, start):
    @live.connect
    async def log_in(peer: Peer):
        peer.identify("ann")
        await live.send(peer.id, "Welcome")

    connect = await start()
    await live.send("ann", "Before the tab was opened")
    await asyncio.sleep(0.2)  # on Redis, "since" errs early by as much as a round trip
    tab = await connect()
    await live.send("ann", "Later")
    assert [(await anext(tab.messages)).data for _ in range(2)] == ["Welcome", "Later"]


@pytest.mark.parametrize("messages", [0, 8, 300, 1200])
async def test_no_number_of_messages_hides_a_ban_from_a_socket_that_is_logging_in(live, start, messages):
    banned, runs = [], []
    live.call("act")(lambda: runs.append(1))

    @live.connect
    async def log_in(peer: Peer):
        if banned:  # with more messages than an inbox keeps, this handler is asked again
            raise HTTPException(403, "Banned")
        banned.append("ann")
        await live.disconnect("ann", "Banned")
        await asyncio.gather(*(live.send("ann", number) for number in range(messages)))
        peer.identify("ann")

    connect = await start()
    with pytest.raises(CallError, match="Banned"):
        await (await connect()).call("act")
    assert runs == []


async def test_a_later_cursor_does_not_step_over_a_ban(app, live):
    @live.connect
    async def log_in(peer: Peer, ban: bool):
        if ban:
            await live.disconnect("ann", "Banned")
        peer.identify("ann")

    hello = {"type": "hello", "id": 1, "user": "ann"}
    async with AsyncTestClient(app) as client, client.websocket_connect("/live", "framework.v1") as first:
        await first.send_json(hello | {"auth": {"ban": False}})
        start, _, number = (await first.receive_json())["data"]["cursor"].rpartition(".")
        async with client.websocket_connect("/live", "framework.v1") as second:
            await second.send_json(hello | {"auth": {"ban": True}, "since": f"{start}.{int(number) + 1}"})
            while (message := await second.receive_json())["type"] != "goodbye":
                pass
    assert message["detail"] == "Banned"


@pytest.mark.parametrize("start", ["redis"], indirect=True)
async def test_a_disconnect_that_redis_has_lost_still_keeps_a_banned_user_out(live, start, redis):
    banned = set()
    live.call("act")(lambda: "done")

    @live.connect
    async def log_in(peer: Peer, name: str):
        if name in banned:
            raise HTTPException(403, "Banned")
        peer.identify(name)

    connect = await start()
    ann, bob = await connect(name="ann"), await connect(name="bob")
    banned.add("ann")  # and the disconnect went to a Redis that then lost it
    redis.close(), redis.start()
    await until(lambda: ann.state == "closed")
    assert (str(ann.error), await bob.call("act")) == ("403: Banned", "done")


@pytest.mark.parametrize("start", ["hub"], indirect=True)
async def test_events_go_on_when_a_token_expires_during_a_hung_call(app, live, start):
    lifetimes, released = [0.3, 600], []

    @live.connect
    async def log_in(peer: Peer):
        peer.identify("ann", expires=time.time() + lifetimes.pop(0))

    @live.room("news")
    async def news(peer: Peer, room: Room):
        await room.join(peer)

    @live.call
    async def hang():
        await until(lambda: released)

    live.call("act")(lambda: "done")
    user = await (await start(drain_timeout=2))()
    events, hung = await user.subscribe("news"), asyncio.ensure_future(user.call("hang"))
    await until(lambda: not lifetimes)
    await app.room("news").publish("Extra")
    while (await anext(events)).data != "Extra":
        pass
    assert not hung.done()
    assert await user.call("act") == "done"  # once the hung call has been cut
    with pytest.raises(CallError) as caught:
        await hung
    assert caught.value.unknown
    released.append(True)


async def test_a_rate_counts_a_users_calls_across_sockets_and_workers(live, start):
    @live.connect
    async def log_in(peer: Peer, name: str):
        peer.identify(name)

    live.call("act", rate=(1, 60))(lambda: "done")
    connect = await start(workers=2)
    assert [await (await connect(name=name)).call("act") for name in ("ann", "bob")] == ["done", "done"]
    with pytest.raises(CallError, match="429"):
        await (await connect(name="ann")).call("act")
