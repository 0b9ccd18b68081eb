"""Running a dependency that yields: up to its `yield` now, and the rest when an exit stack closes."""

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any

from framework.threads import CLEANUPS, run_in_thread
from framework.web.functions import layers_of, name_of

Enter = Callable[[dict[str, Any], AsyncExitStack], Awaitable[Any]]


def entering(call: Callable[..., Any]) -> Enter | None:
    """`None` unless `call` yields, be that in the function itself or in a decorator around it."""
    for layer in layers_of(call):
        if inspect.isasyncgenfunction(layer):
            return _on_loop(call)
        if inspect.isgeneratorfunction(layer):
            return _in_threads(call)
    return None


def _on_loop(call: Callable[..., Any]) -> Enter:
    as_manager, naming = asynccontextmanager(_same), _Naming(call)

    async def enter(values: dict[str, Any], exits: AsyncExitStack) -> Any:
        made = call(**values)
        manager = made if hasattr(made, "__aenter__") else as_manager(made)

        async def leave(*outcome: Any) -> None:  # it returns nothing, so no exception is ever swallowed
            with naming:
                await manager.__aexit__(*outcome)

        with naming:
            value = await manager.__aenter__()
        exits.push_async_exit(leave)
        return value

    return enter


def _in_threads(call: Callable[..., Any]) -> Enter:
    """Both halves run in one context, so that the second can reset a variable that the first has set."""
    as_manager, naming = contextmanager(_same), _Naming(call)

    def start(values: dict[str, Any]) -> tuple[Any, Any]:
        made = call(**values)
        manager = made if hasattr(made, "__enter__") else as_manager(made)
        with naming:
            return manager, manager.__enter__()

    def stop(manager: Any, outcome: tuple[Any, ...]) -> None:
        with naming:
            manager.__exit__(*outcome)

    async def enter(values: dict[str, Any], exits: AsyncExitStack) -> Any:
        context = contextvars.copy_context()
        started = run_in_thread(start, values, context=context)  # on the thread that the invoker has reserved

        async def finish(outcome: tuple[Any, ...]) -> None:
            await asyncio.wait([started])
            if not (started.cancelled() or started.exception()):
                await run_in_thread(stop, started.result()[0], outcome, limit=CLEANUPS, context=context)

        async def leave(*outcome: Any) -> None:
            await asyncio.shield(finish(outcome))

        # A thread cannot be stopped, so it reaches the yield even if this task is cancelled meanwhile.
        exits.push_async_exit(leave)
        return (await asyncio.shield(started))[1]

    return enter


class _Naming(AbstractContextManager[None]):
    """Names the dependency, since `contextlib` does not when a generator fails to yield exactly once."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._note = f"It came from the dependency {name_of(call)}."

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, RuntimeError):
            error.add_note(self._note)


def _same(generator: Any) -> Any:
    return generator
