"""Calling a user's function, whether it is an `async def` or a plain `def`."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any


def is_async(function: Callable[..., Any]) -> bool:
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
