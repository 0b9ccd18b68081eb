"""The shapes that the ASGI specification defines."""

import inspect
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, TypeGuard

Message = MutableMapping[str, Any]
AsgiApp = Callable[[Any, Any, Any], Awaitable[None]]  # scope, receive, send; each framework has its types


def takes_arguments(function: Any, count: int) -> TypeGuard[Callable[..., Any]]:
    """An ASGI application takes three, a WSGI one two, and a factory none."""
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return True
