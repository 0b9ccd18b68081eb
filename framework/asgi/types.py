"""The types that the ASGI specification defines."""

import inspect
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, TypeGuard

Message = MutableMapping[str, Any]
AsgiApp = Callable[[Any, Any, Any], Awaitable[None]]  # scope, receive, send; each framework has its types


def takes_arguments(function: Any, count: int) -> TypeGuard[Callable[..., Any]]:
    """Whether it can be called with `count` arguments: three for ASGI, two for WSGI, none for a factory."""
    try:
        inspect.signature(function).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return True
