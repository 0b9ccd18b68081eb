"""Naming and calling a user's function, whether it is an `async def` or a plain `def`."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

from framework.runner import Work
from framework.threads import run_in_thread

# The request or call that is being served. It is set only if its handler or a dependency is a plain `def`.
waiting_work: ContextVar[Work | None] = ContextVar("waiting_work", default=None)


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


def in_handler_thread(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """Makes a plain handler or dependency run in a thread. Its request can be refused while it waits."""
    key = id(function)  # a callable object need not be hashable
    return lambda **values: run_in_thread(partial(function, **values), work=waiting_work.get(), key=key)


async def call_any(function: Callable[..., Any], /, *args: Any) -> Any:
    """Await a function, or run it in a thread. A coroutine that a lambda or a decorator gives is awaited."""
    result = await (function(*args) if is_async(function) else run_in_thread(function, *args))
    return await result if inspect.isawaitable(result) else result
