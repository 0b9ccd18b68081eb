"""Jobs whose worker or backplane fails. `benchmarks.job_guarantees` is the long form of the model test."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import closing
from types import SimpleNamespace

import pytest

from framework import App, Job
from framework.jobs import worker
from framework.rooms.backplanes import bounds
from framework.rooms.backplanes.redis import script
from tests.jobs.model import Followed, simulate
from tests.jobs.site import Site, opened
from tests.support.redis import RedisServer
from tests.support.waiting import until


@pytest.fixture
def short_leases(monkeypatch):
    for module, name, seconds in (
        (bounds, "JOB_LEASE", 0.4),
        (bounds, "JOB_CLOCK_STEP", 0.1),
        (worker, "BEAT_INTERVAL", 0.05),
    ):
        monkeypatch.setattr(module, name, seconds)
    script.source.cache_clear()
    yield
    script.source.cache_clear()


@pytest.mark.parametrize(
    ("resume", "outcome"),
    [(True, (["1 []", "2 ['1 []']"], "done", None)), (False, (["1 []"], "interrupted", 503))],
)
async def test_an_attempt_that_was_frozen_publishes_nothing_when_it_wakes(
    short_leases, site, resume, outcome
):
    freeze, wake, stopped, threads = threading.Event(), threading.Event(), threading.Event(), []

    @site.job(resume=resume)
    async def talk(job: Job) -> AsyncIterator[str]:
        threads.append(threading.get_ident())
        yield f"{job.attempt} {job.items}"
        if job.attempt == 1:
            try:
                await opened(freeze)
                wake.wait(20)
                yield "stale"
                await asyncio.Future()
            finally:
                stopped.set()
        await opened(stopped)

    site.serve(workers=2, worker_timeout=0)
    await site.start(talk)
    await site.first(talk)
    await site.away_from(threads[0])
    freeze.set()
    events = site.events(talk)
    await anext(events), await anext(events)  # the second is the new attempt's item, or the end
    wake.set()
    await until(stopped.is_set)
    await events.aclose()
    assert await site.outcome(talk) == outcome


async def test_shutdowns_hand_a_job_on_until_its_attempts_are_used(short_leases, redis_site, stack):
    site = redis_site

    @site.job(resume=True, attempts=2)
    async def talk(job: Job) -> AsyncIterator[int]:
        yield job.attempt
        await asyncio.Future()

    first = site.serve(drain_timeout=0.4)
    await site.start(talk)
    since = (await site.first(talk))["id"]
    second = site.serve(drain_timeout=0.4)
    await asyncio.to_thread(first.__exit__, None, None, None)
    assert (await site.first(talk, since=since))["data"] == 2
    site.serve()
    await asyncio.to_thread(second.__exit__, None, None, None)
    assert await site.outcome(talk) == ([1, 2], "interrupted", 503)


@pytest.mark.parametrize("keeps_data", [True, False])
async def test_an_outage_of_redis_costs_a_job_only_if_its_items_are_lost(
    short_leases, serve, exits, stack, tmp_path, keeps_data
):
    redis = stack.enter_context(closing(RedisServer(tmp_path)))
    site, gate, ended = Site(serve, exits, {"backplane": redis.url}), threading.Event(), threading.Event()

    @site.job(resume=True)
    async def talk(job: Job) -> AsyncIterator[str]:
        try:
            yield "saved"
            await opened(gate)
            yield "during the outage"
        finally:
            ended.set()

    site.serve(workers=2)
    await site.start(talk)
    since = (await site.first(talk))["id"]
    if not keeps_data:  # it comes back with the job, but without an item that a follower has had
        redis.run("DEL", *redis.run("KEYS", "*job_items*"))
    redis.run("SAVE")
    redis.close()
    gate.set()
    await until(ended.is_set)
    await asyncio.sleep(bounds.JOB_LEASE)
    redis.start()
    await until(lambda: len(redis.run("ZRANGE", "framework:1:jobs_finished", 0, -1)))
    await until(lambda: redis.run("PUBSUB", "CHANNELS", "*worker:*")[1:])
    outcome = await site.outcome(talk, since=since)
    assert outcome == ((["during the outage"], "done", None) if keeps_data else ([], "interrupted", 410))


async def test_a_job_that_no_worker_knows_ends_and_is_then_forgotten(
    short_leases, monkeypatch, redis, serve, exits
):
    monkeypatch.setattr(bounds, "JOB_UNKNOWN_LIFE", 0.1)
    site, newer = Site(serve, exits, {"backplane": redis.url}), App()

    async def work() -> None: ...

    known, unknown = site.job()(work), newer.job(name="unknown", keep=1)(work)
    site.serve()
    async with newer.connect_rooms(redis.url):  # as a script does
        await unknown.start("r")
    assert await site.outcome(known) == ([], "interrupted", 503)
    await until(lambda: redis.run("KEYS", "*:job:*") == [])
    assert await site.outcome(known) == ([], None, 404)
    assert redis.run("HMGET", "framework:1:jobs", "size", "finished_size") == [b"0", b"0"]


@pytest.mark.timeout(120)
def test_followers_agree_through_a_reload_and_a_kill():
    broken, counts = simulate("redis", 1, 12, ["kill", "reload"], lease=1.5)
    assert broken == []
    assert counts["resumed"] > 0


@pytest.mark.parametrize(
    ("items", "status", "complaint"),
    [
        ([[0, 1], [-2, 1]], "done", "missing"),
        ([[0, 2], [-1, 1]], "done", "after a later one"),
        ([[0, 1], [1, 1]], "done", "without its last"),
        ([[0, 1]], "interrupted", "ended as interrupted"),
        ([[0, 1]], "running", "ended as running"),
    ],
)
def test_the_checker_notices_each_kind_of_fault(items, status, complaint):
    sound, faulty = (
        SimpleNamespace(items=[[0, 1], [-1, 2]], status="done"),
        SimpleNamespace(items=items, status=status),
    )
    assert list(Followed("r", True, followers=[sound, sound]).violations()) == []
    assert complaint in " ".join(Followed("r", True, was_hit=True, followers=[faulty]).violations())
    assert "disagree" in " ".join(Followed("r", True, followers=[sound, faulty]).violations())
