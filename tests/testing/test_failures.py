"""Testing an app through a deploy and a broken connection."""

import asyncio
import itertools
import threading
from contextlib import asynccontextmanager, closing

import pytest

from framework import App, Peer, Request, Room
from framework.client import CallError
from framework.testing import AsyncTestClient, TestClient
from tests.support.waiting import until, wait_for


@pytest.fixture
def events():
    return []


@pytest.fixture
def app(events):
    numbers = itertools.count(1)

    @asynccontextmanager
    async def lifespan(app):
        if "broken" in events:
            raise LookupError("no database")
        events.append(f"start {(number := next(numbers))}")
        yield {"number": number}
        events.append(f"stop {number}")

    app = App(lifespan=lifespan)
    live = app.gateway("/live")
    app.go = threading.Event()

    @app.get("/")
    async def number(request: Request) -> int:
        return request.state.number

    @live.room("news")
    async def news(peer: Peer, room: Room) -> None:
        await room.join(peer)

    @app.job
    async def report():
        yield "before"
        await until(app.go.is_set)
        yield "after"

    @live.call
    async def begin() -> None:
        await report.start("news")

    @live.call
    async def work(peer: Peer, wait: bool = False) -> int:
        events.append("work")
        await until(lambda: app.go.is_set() or not wait)
        return peer.request.state.number

    return app


def test_a_reload_starts_new_workers_before_it_stops_the_old(app, events):
    with TestClient(app) as client:
        assert client.get("/").json() == 1
        with client.websocket_connect("/live", "framework.v1") as ws:
            client.reload()
            assert ws.wait_closed() == 1012
        assert client.get("/").json() == 2
    assert (events[:2], sorted(events[2:])) == (["start 1", "start 2"], ["stop 1", "stop 2"])


def test_a_reload_that_fails_raises_why_and_leaves_the_old_workers(app, events):
    with TestClient(app) as client:
        events.append("broken")
        with pytest.raises(LookupError, match="no database"):
            client.reload()
        assert client.get("/").json() == 1


def test_a_start_that_failed_can_be_tried_again(app, events):
    events.append("broken")
    with closing(TestClient(app)) as client:
        with pytest.raises(LookupError, match="no database"):
            client.get("/")
        events.clear()
        assert client.get("/").json() == 1


def test_a_lifespan_that_awaits_a_task_which_it_cancelled_has_failed(caplog):
    async def lifespan(app):
        task = asyncio.create_task(asyncio.sleep(600))
        yield
        task.cancel()
        await task

    with pytest.raises(asyncio.CancelledError), TestClient(App(lifespan=lifespan)):
        pass
    assert "The app failed as it shut down" in caplog.text


def test_a_reload_leaves_no_thread_behind(app):
    @app.get("/thread")
    async def note_thread() -> None:
        threads.append(threading.current_thread())

    threads = []
    with TestClient(app, headers={"connection": "close"}) as client:
        client.get("/thread")
        client.reload()
        wait_for(lambda: not threads[0].is_alive())


def test_calls_and_subscriptions_go_on_through_a_reload(app, events):
    async def main():
        async with AsyncTestClient(app) as client, client.gateway("/live") as live:
            news = await live.subscribe("news")
            slow = asyncio.create_task(live.call("work", {"wait": True}))
            await until(lambda: "work" in events)
            await client.reload()
            await app.room("news").publish("deployed")
            app.go.set()
            assert (await slow, await live.call("work")) == (1, 2)
            assert await anext(event.data async for event in news if event.type != "state") == "deployed"

    asyncio.run(main())


def test_a_drop_breaks_what_was_sent_and_nothing_after(app, events):
    async def main():
        async with AsyncTestClient(app) as client, client.gateway("/live") as live:
            news = await live.subscribe("news")
            slow = asyncio.create_task(live.call("work", {"wait": True}))
            await until(lambda: "work" in events)
            await live.drop()
            assert live.state == "reconnecting"
            await app.room("news").publish("meanwhile")
            app.go.set()
            assert await live.call("work") == 1
            with pytest.raises(CallError, match="unknown"):
                await slow
            assert await anext(event.data async for event in news if event.type != "state") == "meanwhile"

    asyncio.run(main())


def test_a_jobs_crash_is_raised_in_the_test(app):
    @app.job
    async def crash() -> None:
        raise KeyError("in the job")

    async def main(**options):
        async with AsyncTestClient(app, **options) as client, client.gateway("/live") as live:
            await crash.start("news")
            with pytest.raises(CallError, match="500"):
                await anext(aiter(await live.follow("news")))

    with pytest.raises(KeyError, match="in the job"):
        asyncio.run(main())
    asyncio.run(main(raise_server_exceptions=False))


def test_a_job_that_is_still_running_is_cut_short_whatever_the_drain_timeout(app, caplog):
    async def main():
        async with AsyncTestClient(app, drain_timeout=600) as client, client.gateway("/live") as live:
            await live.call("begin")

    asyncio.run(main())
    assert "Cutting short 1 jobs" in caplog.text


def test_a_job_is_followed_through_a_reload_and_a_drop(app):
    async def main():
        async with AsyncTestClient(app) as client, client.gateway("/live") as live:
            await live.call("begin")
            job = await live.follow("news")
            await client.reload()
            assert await live.call("work") == 2
            await live.drop()
            app.go.set()
            assert [item async for item in job] == ["before", "after"]

    asyncio.run(main())
