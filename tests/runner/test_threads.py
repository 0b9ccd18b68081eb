"""Sharing threads between plain functions."""

import asyncio
import random
import sys
import threading
from contextvars import ContextVar

import pytest

from framework.threads import FILES, ThreadLimit, default_limit, reserve_thread, run_in_thread


class Client:
    left, waited = False, 0.0

    def __init__(self, name="route"):
        self.name = name

    def client_left(self, waited):
        return self.left

    def refusal(self, reason):
        return LookupError(reason)


@pytest.fixture
def go():
    yield (event := threading.Event())
    event.set()


def run(main, size, timeout=0):
    async def limited():
        default_limit.set(ThreadLimit("test", size, timeout))
        async with asyncio.timeout(20):
            await main()

    asyncio.run(limited())


def test_a_function_that_fills_the_limit_holds_up_no_other_function_or_limit(go):
    async def main():
        slow = [run_in_thread(go.wait, work=Client("slow")) for _ in range(50)]
        assert (
            await asyncio.gather(*(run_in_thread(int, work=Client("quick")) for _ in range(50))) == [0] * 50
        )
        assert await run_in_thread(int, limit=FILES) == 0
        go.set()
        assert all(await asyncio.gather(*slow))

    run(main, 4)


def test_a_free_thread_goes_to_the_function_that_has_the_fewest(go):
    async def main():
        one_returns, order = threading.Event(), []
        calls = [run_in_thread(each.wait, work=Client("slow")) for each in (go, go, one_returns, go, go)]
        quick = [run_in_thread(order.append, number, work=Client("quick")) for number in range(5)]
        one_returns.set()
        await asyncio.gather(*quick)
        assert order == list(range(5))
        go.set()
        await asyncio.gather(*calls)

    run(main, 3)


def test_only_a_clients_call_is_refused_even_while_every_thread_is_stuck(go):
    async def main():
        ran, leaver = [], Client("other")
        leaver.left = True
        stuck, own = run_in_thread(go.wait), run_in_thread(ran.append, "own")
        for client, reason in (Client(), "queue"), (leaver, "client_left"):
            with pytest.raises(LookupError, match=reason):
                await run_in_thread(ran.append, reason, work=client)
        go.set()
        await asyncio.gather(stuck, own)
        assert ran == ["own"]

    run(main, 1, timeout=0.02)


def test_the_wait_for_the_loop_counts_towards_the_wait_for_a_thread(go):
    async def main():
        stuck, client = run_in_thread(go.wait), Client()
        client.waited = 600
        with pytest.raises(LookupError, match="queue"):
            await run_in_thread(int, work=client)
        go.set()
        await stuck

    run(main, 1, timeout=600)


def test_a_call_has_its_callers_context_and_any_error_reaches_the_caller():
    async def main():
        variable = ContextVar("variable")
        variable.set(7)
        assert await run_in_thread(variable.get) == 7
        with pytest.raises(SystemExit):
            await run_in_thread(sys.exit)
        with pytest.raises(RuntimeError, match="StopIteration"):
            await run_in_thread(next, iter(()))

    run(main, 1)


@pytest.mark.parametrize("seed", range(10))
def test_reservations_and_cancellations_neither_pass_the_limit_nor_lose_a_thread(seed):
    chance, size = random.Random(seed), 3
    connection, running, counts = threading.Semaphore(), set(), []

    def step():
        running.add(mark := object())
        counts.append(len(running))
        threading.Event().wait(0.0003)
        running.remove(mark)

    async def holds_a_connection():
        release = await reserve_thread(Client())
        await run_in_thread(connection.acquire)
        await run_in_thread(step)
        await run_in_thread(connection.release)
        release()

    async def may_be_cancelled():
        release = await reserve_thread(Client()) if chance.random() < 0.5 else int
        try:
            await run_in_thread(step, work=Client())
        finally:
            release()

    async def main():
        holders, others = [], []
        for _ in range(20):
            holders.append(asyncio.create_task(holds_a_connection()))
            others.append(asyncio.create_task(may_be_cancelled()))
        while others := [task for task in others if not task.done()]:
            await asyncio.sleep(chance.choice([0, 0.001]))
            chance.choice(others[:3]).cancel()
        await asyncio.gather(*holders)
        together = threading.Barrier(size, timeout=10)
        await asyncio.gather(*(run_in_thread(together.wait) for _ in range(size)))
        assert max(counts) <= size

    run(main, size)


def test_a_call_that_failed_for_want_of_a_thread_does_not_run_later(go, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    async def main():
        first, ran = run_in_thread(go.wait), []
        monkeypatch.setattr(threading.Thread, "start", refuse)
        with pytest.raises(RuntimeError, match="can't start"):
            await run_in_thread(ran.append, "refused")
        monkeypatch.undo()
        go.set()
        await first
        default_limit.get().pool().executor.shutdown()  # which waits for all that the executor has queued
        assert ran == []

    run(main, 2)
