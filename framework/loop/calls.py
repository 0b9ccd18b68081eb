"""The calls behind `EventLoop.submit` and `schedule`, which give their results to another thread.

`asyncio.run_coroutine_threadsafe` is not enough here: it ignores the limit on the loop's queue, and its
future never completes if the loop closes first.
"""

import asyncio
import inspect
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any


class SubmittedCalls:
    """A loop's unfinished calls. Those that remain when the loop closes are cancelled."""

    __slots__ = ("_pending",)

    def __init__(self) -> None:
        self._pending: set[Future[Any]] = set()

    def start(
        self, execute: Callable[..., None], delay: float, function: Callable[..., Any], args: tuple[Any, ...]
    ) -> Future[Any]:
        """Run `function(*args)` after `delay` seconds. `execute` is the loop's method of that name."""
        future: Future[Any] = Future()

        async def call() -> Any:
            if delay > 0:
                await asyncio.sleep(delay)
            if future.cancelled():
                return None
            result = function(*args)
            return await result if inspect.isawaitable(result) else result

        def begin() -> None:
            task = asyncio.create_task(call())
            task.add_done_callback(lambda _: _copy_outcome(task, future))
            future.add_done_callback(lambda _: _cancel(task))

        self._pending.add(future)
        future.add_done_callback(self._forget)
        try:
            execute(begin)
        except BaseException:
            future.cancel()
            raise
        return future

    def cancel_all(self) -> None:
        for future in list(self._pending):
            future.cancel()

    def _forget(self, future: Future[Any]) -> None:
        self._pending.discard(future)
        if future.cancelled():
            future.set_running_or_notify_cancel()  # without this, `concurrent.futures.wait` would not return


def _copy_outcome(task: asyncio.Task[Any], future: Future[Any]) -> None:
    with suppress(InvalidStateError):  # the caller has cancelled
        if task.cancelled():
            future.cancel()
        elif (error := task.exception()) is not None:
            future.set_exception(error)
        else:
            future.set_result(task.result())


def _cancel(task: asyncio.Task[Any]) -> None:
    if not task.done():
        with suppress(RuntimeError):  # the loop has closed
            task.get_loop().call_soon_threadsafe(task.cancel)
