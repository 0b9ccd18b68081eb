"""Naming and calling a user's function, whether it is an `async def` or a plain `def`."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar, copy_context
from functools import partial
from typing import Any

from framework.http.exchange import Exchange
from framework.http.overload import Turns
from framework.runner import threads

# Set for a request whose handler or dependencies may have to wait for a thread.
waiting_exchange: ContextVar[Exchange | None] = ContextVar("waiting_exchange", default=None)

_worker = threading.local()


def name_of(handler: Callable[..., Any]) -> str:
    return f"{name}()" if (name := getattr(handler, "__qualname__", None)) else repr(handler)


def is_async(function: Callable[..., Any]) -> bool:
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def layers_of(call: Any) -> Iterator[Any]:
    """`call` and what is inside it, through decorators, partials and `__call__`, from the outside in."""
    while call is not None:
        yield call
        if hasattr(call, "__wrapped__"):
            call = call.__wrapped__
        elif isinstance(call, partial):
            call = call.func
        else:
            call = None if inspect.isroutine(call) or isinstance(call, type) else type(call).__call__


def awaitable(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """A plain function runs in the worker's thread pool, with the caller's context."""
    if is_async(function):
        return function

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return function(*args, **kwargs)
        except StopIteration as error:  # a future cannot carry it, and would stay pending for ever
            raise RuntimeError("The function raised StopIteration.") from error

    async def in_thread(*args: Any, **kwargs: Any) -> Any:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(threads.get().pool, copy_context().run, call, args, kwargs)

    return in_thread


async def call_any(function: Callable[..., Any], /, **values: Any) -> Any:
    """Also awaits the coroutine that a lambda or a plain decorator returns."""
    result = await awaitable(function)(**values)
    return await result if inspect.iscoroutine(result) else result


def takes_state(function: Callable[..., Any]) -> bool:
    if (count := len(inspect.signature(function).parameters)) > 1:
        raise TypeError(f"{name_of(function)} takes no parameter, or one for the lifespan's state.")
    return count == 1


def turns_of_worker(share: float = 1.0) -> Turns:
    """As many as that share of this worker's threads. Each share has a queue of its own."""
    if getattr(_worker, "loop", None) is not (loop := asyncio.get_running_loop()):
        _worker.loop, _worker.turns = loop, {}
    turns: dict[float, Turns] = _worker.turns
    if share not in turns:
        _, size, timeout = threads.get()
        turns[share] = Turns(max(int(size * share), 1), timeout)
    return turns[share]


def in_turn(call: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
    """A handler or a dependency waits for its thread on the loop, where the request can still be refused."""

    async def take_turn(**values: Any) -> Any:
        if (exchange := waiting_exchange.get()) is None:
            return await call(**values)
        turns = turns_of_worker()
        await turns.take(exchange)
        try:
            return await call(**values)
        finally:
            turns.give_back()

    return take_turn
