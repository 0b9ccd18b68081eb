"""Naming and calling a user's function, whether it is an `async def` or a plain `def`."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any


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

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except StopIteration as error:  # a future cannot carry it, and would stay pending for ever
            raise RuntimeError("The function raised StopIteration.") from error

    return partial(asyncio.to_thread, call)


async def call_any(function: Callable[..., Any], /, **values: Any) -> Any:
    """Also awaits the coroutine that a lambda or a plain decorator returns."""
    result = await awaitable(function)(**values)
    return await result if inspect.iscoroutine(result) else result
