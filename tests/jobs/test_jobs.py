"""Starting, following, cancelling and ending jobs, on the hub and on Redis."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated

import msgspec
import pydantic
import pytest

from framework import App, Depends, Header, HTTPException, Job, Request
from tests.jobs.site import opened
from tests.support.waiting import until


def with_transaction(log):
    async def transaction():
        try:
            yield
        except BaseException:
            log.append("rollback")
            raise
        log.append("commit")

    return [Depends(transaction)]


async def test_early_late_and_returning_followers_get_every_item_once(site):
    gate = threading.Event()

    @site.job()
    async def count(job: Job, to: int) -> AsyncIterator[str]:
        yield f"{job.room.name} {job.attempt} {job.items}"
        await opened(gate)
        for number in range(to):
            yield f"é\n{number:0200}"

    site.serve(workers=2)
    assert await site.start(count, to=200) == "ok"
    early = [asyncio.create_task(site.outcome(count)) for _ in range(2)]
    first = await site.first(count)  # and this reader's leaving cancels nothing
    gate.set()
    rest = [f"é\n{number:0200}" for number in range(200)]
    for outcome in *await asyncio.gather(*early), await site.outcome(count):
        assert outcome == (["r 1 []", *rest], "done", None)
    assert await site.outcome(count, since=first["id"]) == (rest, "done", None)


async def test_items_are_limited_by_their_type_and_may_be_larger_than_a_page(site):
    @dataclass
    class Public:
        text: str

    @dataclass
    class Row(Public):
        secret: str = "hidden"

    @site.job()
    async def export() -> AsyncIterator[Public]:
        for size in 1, 700_000, 2:
            yield Row("x" * size)

    site.serve()
    await site.start(export)
    assert await site.outcome(export) == ([{"text": "x" * size} for size in (1, 700_000, 2)], "done", None)


async def test_a_room_runs_one_job_at_a_time_and_a_key_starts_one_job(site):
    gate, runs = threading.Event(), []

    @site.job()
    async def say(word: str) -> AsyncIterator[str]:
        runs.append(word)
        yield word
        await opened(gate)

    site.serve(workers=2)
    starts = await asyncio.gather(*(site.start(say, key=word, word=word) for word in "abcd"))
    assert sorted(starts, key=str) == [409, 409, 409, "ok"]
    winner, first = "abcd"[starts.index("ok")], await site.first(say)
    assert await site.start(say, key=winner, word="again") == "ok"
    gate.set()
    assert await site.outcome(say) == ([winner], "done", None)
    assert await site.start(say, word="next") == "ok"
    assert await site.outcome(say) == (["next"], "done", None)
    assert await site.start(say, key=winner, word="again") == "ok"
    assert await site.outcome(say, since=first["id"]) == ([], "done", None)
    assert runs == [winner, "next"]


async def test_a_failure_rolls_back_and_only_an_http_exception_reaches_followers(site, caplog):
    log, observed = [], []

    @site.app.observe
    async def observer(work):
        try:
            yield
        except Exception as error:
            observed.append((work.kind, work.name, work.subject.room.name, str(error)))

    @site.job(resume=True, dependencies=with_transaction(log))
    async def fail(status: int) -> AsyncIterator[int]:
        yield 1
        raise HTTPException(status, "Out of credit.") if status else ValueError("password")

    site.serve()
    for status, error in (402, (402, "Out of credit.")), (0, (500, "Internal Server Error")):
        await site.start(fail, status=status)
        item, end = [event["data"] async for event in site.events(fail)]
        assert (item, end["status"], tuple(end["error"].values())) == (1, "failed", error)
    assert log == ["rollback", "rollback"]
    assert observed == [("job", "fail", "r", "password")]
    assert "password" in caplog.text


@pytest.mark.parametrize("swallows", [False, True])
async def test_a_cancel_runs_the_clean_up_and_rolls_back(site, swallows):
    log = []

    @site.job(dependencies=with_transaction(log))
    async def wait() -> AsyncIterator[int]:
        try:
            yield 1
            await asyncio.Future()
        except asyncio.CancelledError:
            await asyncio.sleep(0)
            log.append("clean-up")
            if not swallows:
                raise
            yield 2

    @site.job()
    async def other() -> None: ...

    site.serve()
    await site.cancel(wait)
    await site.start(wait)
    await site.first(wait)
    await site.cancel(other)
    assert await site.start(wait) == 409
    following = asyncio.create_task(site.outcome(wait))
    site.serve() if "backplane" in site.settings else None  # another host cancels it
    await site.cancel(wait)
    assert await following == ([1], "cancelled", 410)
    await until(lambda: len(log) == 2)
    assert log == ["clean-up", "rollback"]


@pytest.mark.parametrize("cancel_is_first", [True, False])
async def test_a_job_is_either_cancelled_or_committed(site, cancel_is_first):
    gate, log = threading.Event(), []

    async def transaction():
        yield
        log.append("committing")
        await opened(gate)

    @site.job(dependencies=[Depends(transaction)])
    async def save() -> None:
        if cancel_is_first:
            await save.cancel("r", now=True)  # the worker has yet to hear of this when the job returns

    site.serve()
    await site.start(save)
    if not cancel_is_first:
        await until(lambda: log)
        await site.cancel(save)
    gate.set()
    assert await site.outcome(save) == (([], "cancelled", 410) if cancel_is_first else ([], "done", None))
    assert log == ([] if cancel_is_first else ["committing"])


async def test_starts_and_cancels_wait_for_the_commit(site):
    @site.job()
    async def say(word: str) -> AsyncIterator[str]:
        yield word
        await asyncio.Future()

    @site.app.post("/ask", dependencies=with_transaction(log := []))
    async def ask(word: str, replace: bool = False):
        if replace:
            await say.cancel("r")
        await say.start("r", {"word": word})
        if word == "bad":
            raise HTTPException(400)

    site.serve(drain_timeout=0.2)
    await site.http.post("/ask?word=bad")
    assert await site.outcome(say) == ([], None, 404)
    await site.http.post("/ask?word=one")
    assert (await site.http.post("/ask?word=two")).status_code == 409
    await site.http.post("/ask?word=bad&replace=true")
    assert (await site.first(say))["data"] == "one"
    await site.http.post("/ask?word=three&replace=true")
    assert (await site.first(say))["data"] == "three"
    assert log == ["rollback", "commit", "rollback", "rollback", "commit"]


async def test_arguments_and_cursors_are_checked(site):
    async def page(size: int = 10):
        return size

    @site.job(max_size=1000)
    async def export(name: str, size: Annotated[int, Depends(page)]) -> AsyncIterator[str]:
        yield name * size

    site.serve()
    for arguments in {}, {"name": 1}, {"name": "a", "size": "big"}, {"name": "a", "colour": 1}:
        assert await site.start(export, **arguments) == 422
    assert await site.start(export, name="a" * 1000) == 413
    await site.start(export, name="a", size=3)
    first = await site.first(export)
    assert first["data"] == "aaa"
    job = first["id"].rpartition(".")[0]
    for since in "nonsense", f"{job}.2":
        assert await site.outcome(export, since=since) == ([], None, 400)
    for room, since in ("r", f"{job}.999"), ("r", "1.abc.0"), ("another", f"{job}.0"):
        assert await site.outcome(export, room, since) == ([], "interrupted", 410)


async def test_a_worker_refuses_jobs_past_its_limit_and_a_job_items_past_its_size(site):
    gate = threading.Event()

    @site.job(max_size=100)
    async def talk() -> AsyncIterator[str]:
        await opened(gate)
        while True:
            yield "x" * 30

    site.serve(max_jobs=2)
    assert [await site.start(talk, room) for room in "abc"] == ["ok", "ok", 503]
    gate.set()
    assert await site.outcome(talk, "a") == (["x" * 30] * 3, "failed", 507)


async def test_finished_jobs_make_space_and_running_ones_lose_nothing(site):
    gate = threading.Event()

    @site.job()
    async def fill(count: int, waits: bool = False) -> AsyncIterator[str]:
        for _ in range(count):
            yield "x" * 100_000
        if waits:
            await opened(gate)

    site.serve(room_history_size=1024**2)
    await site.start(fill, "running", count=1, waits=True)
    for room in "old", "new":
        await site.start(fill, room, count=6)
        assert (await site.outcome(fill, room))[1] == "done"
    assert await site.outcome(fill, "old") == ([], None, 404)
    await site.start(fill, "huge", count=20)
    assert (await site.outcome(fill, "huge"))[1:] == ("failed", 507)
    gate.set()
    assert await site.outcome(fill, "running") == (["x" * 100_000], "done", None)


async def test_finished_jobs_are_not_forgotten_for_what_is_never_stored(site):
    gate = threading.Event()

    @site.job()
    async def fill(size: int, waits: bool = False, padding: str = "") -> AsyncIterator[str]:
        yield "x" * size
        if waits:
            await opened(gate)

    @site.app.post("/undone", dependencies=with_transaction([]))
    async def undone():
        await fill.start("undone", {"size": 0, "padding": "x" * 400_000})
        raise HTTPException(400)

    site.serve(room_history_size=1024**2)
    await site.start(fill, "running", size=500_000, waits=True)
    await site.start(fill, "kept", size=300_000)
    await site.first(fill, "running"), await site.outcome(fill, "kept")
    assert (await site.http.post("/undone")).status_code == 400
    assert await site.start(fill, "large", size=0, padding="x" * 600_000) == 503
    await site.start(fill, "large", size=600_000)
    assert await site.outcome(fill, "large") == ([], "failed", 507)
    assert await site.outcome(fill, "kept") == (["x" * 300_000], "done", None)
    gate.set()


async def test_what_would_not_survive_as_json_is_refused(hub_site, caplog):
    class Login(pydantic.BaseModel):
        token: pydantic.SecretStr

    class Hidden(pydantic.BaseModel):
        token: str = pydantic.Field("", exclude=True)

    @dataclass
    class HiddenToo:
        token: Annotated[str, pydantic.Field(exclude=True)] = ""

    class Wrapped(msgspec.Struct):
        inner: object

    @dataclass(slots=True)
    class Slotted:
        inner: object

    class Open(pydantic.BaseModel, extra="allow"): ...

    class Word(pydantic.BaseModel):
        text: str = pydantic.Field(serialization_alias="word")

    async def talk(token: str = "", logins: list[Login] | None = None) -> AsyncIterator[Word]:
        yield Word(text=token)

    once, resuming = hub_site.job()(talk), hub_site.app.job(name="resuming", resume=True)(talk)
    hub_site.serve()
    for value in pydantic.SecretStr("a"), Login(token="a"), Hidden(token="a"), HiddenToo("a"):
        for argument in value, [value], deque([value]), Wrapped(value), Slotted(value), Open(extra=value):
            with pytest.raises(TypeError, match="survives"):
                await once.start("r", {"logins": argument})
    await once.start("r", {"token": "*" * 10})
    assert await hub_site.outcome(once) == ([{"word": "*" * 10}], "done", None)
    await resuming.start("r")
    assert await hub_site.outcome(once) == ([], "failed", 500)
    assert "cannot resume" in caplog.text


def test_what_cannot_be_a_job_is_refused_when_it_is_added():
    app = App()

    def blocking(): ...
    async def takes_request(request: Request): ...
    async def takes_header(token: Annotated[str, Header()]): ...
    async def fine(): ...
    async def yields_locks() -> AsyncIterator[asyncio.Lock]:
        yield asyncio.Lock()

    causes = {
        blocking: "async def",
        takes_request: "no request",
        takes_header: "'token'",
        yields_locks: "Lock",
    }
    for function, cause in causes.items():
        with pytest.raises(TypeError, match=cause):
            app.job(function)
    for option in {"attempts": 0}, {"keep": 0}, {"max_size": "1 MB"}:
        with pytest.raises(ValueError, match=next(iter(option))):
            app.job(**option)(fine)
    job = app.job(fine)
    with pytest.raises(ValueError, match="already the job"):
        app.job(fine)
    with pytest.raises(RuntimeError, match=r"framework\.sql\.Database"):
        asyncio.run(job.start("r", at=0))
