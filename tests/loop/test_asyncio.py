"""The loop as asyncio code sees it."""

import asyncio
import contextvars
import itertools
import signal
import sys

import httpx
import pytest

from framework import App, Request
from framework.loop import EventLoop
from framework.loop.group import dispose
from tests.support.loops import turn, turn_until


def test_a_route_handler_awaits_httpx_a_timeout_a_task_group_and_a_subprocess(serve, poller):
    app = App()

    @app.get("/inner/{word}")
    async def inner(word: str):
        return word.upper()

    @app.get("/outer")
    async def outer(request: Request):
        base = f"http://{request.headers['host']}"
        async with httpx.AsyncClient(base_url=base, trust_env=False) as client, asyncio.TaskGroup() as group:
            fetches = [group.create_task(client.get(f"/inner/{word}")) for word in "ab"]
        try:
            async with asyncio.timeout(0.01):
                await asyncio.Event().wait()
        except TimeoutError as error:
            timed_out = type(error).__name__
        child = await asyncio.create_subprocess_exec("cat", stdin=-1, stdout=-1)
        output, _ = await child.communicate(b"piped")
        fetched = [fetch.result().text for fetch in fetches]
        return [fetched, timed_out, output.decode(), isinstance(asyncio.get_running_loop(), EventLoop)]

    response = httpx.get(f"{serve(app, poller=poller).url}/outer", timeout=30)
    assert response.json() == [["A", "B"], "TimeoutError", "piped", True]


def test_streams_carry_more_than_the_socket_buffers_hold(loop, pair):
    async def main():
        (reader, idle), (_, writer) = [await asyncio.open_connection(sock=end) for end in pair]
        writer.write(b"x" * 2_000_000)
        writer.close()
        data = await reader.read()
        idle.close()
        await idle.wait_closed()
        return len(data)

    assert loop.run_until_complete(main()) == 2_000_000


def test_a_reader_waits_behind_earlier_tasks_and_runs_once_however_many_turns_they_take(
    loop, pair, monkeypatch
):
    monkeypatch.setattr(loop, "time", itertools.count(step=0.5).__next__)  # a budget of two tasks a turn
    order = []
    pair[0].setblocking(False)
    loop.set_exception_handler(lambda _, context: order.append(context))
    loop.add_reader(pair[0], lambda: order.append(pair[0].recv(9)))
    pair[1].send(b"io")
    for number in range(10):
        loop.call_soon(order.append, number)
    loop.call_soon(loop.call_soon, loop.stop)
    loop.run_forever()
    turn(loop)
    loop.remove_reader(pair[0])
    assert order == [*range(10), b"io"]


def test_a_signal_handler_runs(loop):
    received = loop.create_future()
    loop.add_signal_handler(signal.SIGUSR1, received.set_result, "signalled")
    loop.call_soon(signal.raise_signal, signal.SIGUSR1)
    assert loop.run_until_complete(asyncio.wait_for(received, 10)) == "signalled"


async def numbers(closed):
    try:
        yield 1
    finally:
        await asyncio.sleep(0)
        closed.append(True)


def test_an_abandoned_async_generator_is_closed_on_the_loop(loop):
    closed, hooks = [], sys.get_asyncgen_hooks()

    async def abandon():
        await anext(numbers(closed))

    loop.run_until_complete(abandon())
    turn_until(loop, lambda: closed)
    assert sys.get_asyncgen_hooks() == hooks


def test_a_suspended_async_generator_is_closed_with_the_loop(loop):
    closed = []
    generator = numbers(closed)

    async def start():
        await anext(generator)

    loop.run_until_complete(start())
    dispose(loop)
    assert closed == [True]


def test_a_generator_that_never_finishes_closing_does_not_keep_the_loop(loop, monkeypatch):
    monkeypatch.setattr("framework.loop.group._CLEANUP_TIME", 0.01)

    async def stubborn():
        try:
            yield
        finally:
            await asyncio.Event().wait()

    async def start():
        await anext(generator := stubborn())
        return generator

    generator = loop.run_until_complete(start())
    dispose(loop)
    assert loop.is_closed()
    assert generator.ag_frame is None


@pytest.mark.parametrize("call", [lambda loop: loop.call_soon(int), lambda loop: loop.call_later(1, int)])
def test_debug_mode_catches_a_call_from_the_wrong_thread(loop, call):
    loop.set_debug(True)
    with pytest.raises(RuntimeError, match="Non-thread-safe"):
        loop.run_until_complete(asyncio.to_thread(call, loop))


def test_debug_mode_names_a_slow_callback(loop, caplog):
    loop.set_debug(True)
    loop.slow_callback_duration = 0
    loop.call_soon(sorted, [])
    turn(loop)
    assert "sorted" in caplog.text


def test_a_callback_runs_in_the_context_that_queued_it(loop):
    variable, seen = contextvars.ContextVar("variable"), []
    variable.set("then")
    loop.call_soon(lambda: seen.append(variable.get()))
    variable.set("now")
    turn(loop)
    assert seen == ["then"]
