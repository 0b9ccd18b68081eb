"""Naming and calling a user's function, whether it is an `async def` or a plain `def`."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from functools import partial
from typing import Any

from framework.runner import threads


def name_of(handler: Callable[..., Any]) -> str:
    return f"{name}()" if (name := getattr(handler, "__qualname__", None)) else repr(handler)


def is_async(function: Callable[..., Any]) -> bool:
    while isinstance(function, partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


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
