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


def awaitable(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """`function` itself if it is async, and otherwise a function that runs it in a thread."""
    if is_async(function):
        return function
    return lambda *args, **kwargs: run_in_thread(partial(function, *args, **kwargs))


def in_handler_thread(function: Callable[..., Any]) -> Callable[..., Awaitable[Any]]:
    """Like `awaitable` for a plain handler or dependency, whose request can be refused while it waits."""
    key = id(function)  # a callable object need not be hashable
    return lambda **values: run_in_thread(partial(function, **values), work=waiting_work.get(), key=key)


async def call_any(function: Callable[..., Any], /, *args: Any) -> Any:
    """Call a function of either kind. A coroutine that a lambda or a plain decorator returns is awaited."""
    result = await awaitable(function)(*args)
    return await result if inspect.isawaitable(result) else result


def takes_state(function: Callable[..., Any]) -> bool:
    if (count := len(inspect.signature(function).parameters)) > 1:
        raise TypeError(f"{name_of(function)} takes no parameter, or one for the lifespan's state.")
    return count == 1
