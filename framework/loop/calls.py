"""Calls that run on a loop and report to another thread through a future."""

import asyncio
import inspect
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from framework.loop.event_loop import EventLoop


def start_call(
    loop: "EventLoop", delay: float, function: Callable[..., Any], args: tuple[Any, ...]
) -> Future[Any]:
    future: Future[Any] = Future()

    async def call() -> Any:
        if delay > 0:
            await asyncio.sleep(delay)
        if future.cancelled():
            return None
        result = function(*args)
        return await result if inspect.isawaitable(result) else result

    def start() -> None:
        task = loop.create_task(call())
        task.add_done_callback(report)
        future.add_done_callback(lambda _: cancel(task))

    def report(task: asyncio.Task[Any]) -> None:
        with suppress(InvalidStateError):  # the caller has cancelled
            if task.cancelled():
                future.cancel()
            elif error := task.exception():
                future.set_exception(error)
            else:
                future.set_result(task.result())

    def cancel(task: asyncio.Task[Any]) -> None:
        if not task.done():
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(task.cancel)

    loop.execute(start)
    return future
