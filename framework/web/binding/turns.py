"""Keeping a thread within reach of each request that holds something, such as a database connection.

Such a request goes to the pool once for each plain `def`. If newcomers could take every thread in between,
and wait there for its connection, none would ever finish. So fewer requests than there are threads may be
between their first generator and their last plain `def`. The rest wait on the loop, holding nothing.
"""

import asyncio
import inspect
import threading
from collections.abc import Iterable
from contextlib import AsyncExitStack

from framework.runner import threads
from framework.web.binding.graph import Node
from framework.web.threads import is_async

_SHARE = 0.8  # of the threads; the rest are for requests that take no turn, since they hold nothing

_worker = threading.local()


def last_in_thread(nodes: Iterable[Node]) -> Node | None:
    threaded = [
        node
        for node in nodes
        if not (
            is_async(node.call)
            or is_async(node.signature.function)
            or inspect.isasyncgenfunction(node.signature.function)
        )
    ]
    return threaded[-1] if threaded else None


async def take_turn(exits: AsyncExitStack) -> AsyncExitStack:
    """The turn ends when the result is closed, or at the latest with `exits`."""
    if getattr(_worker, "loop", None) is not (loop := asyncio.get_running_loop()):
        _worker.loop, _worker.turns = loop, asyncio.Semaphore(max(int(threads.get().size * _SHARE), 1))
    turn = await exits.enter_async_context(AsyncExitStack())
    await turn.enter_async_context(_worker.turns)
    return turn
