"""Keeping a thread within reach of each request that holds something, such as a database connection.

Such a request goes to the pool once for each plain `def`. If newcomers could take every thread in between,
and wait there for its connection, none would ever finish. So fewer requests than there are threads may be
between their first generator and their last plain `def`. The rest wait on the loop, holding nothing.
"""

import inspect
from collections.abc import Iterable
from contextlib import AsyncExitStack

from framework.web.dependencies.graph import Node
from framework.web.threads import is_async, layers_of, turns_of_worker, waiting_exchange

_SHARE = 0.8  # of the threads; the rest are for requests that take no turn, since they hold nothing


def last_in_thread(nodes: Iterable[Node]) -> Node | None:
    threaded = [
        node
        for node in nodes
        if not any(is_async(each) or inspect.isasyncgenfunction(each) for each in layers_of(node.call))
    ]
    return threaded[-1] if threaded else None


async def take_turn(exits: AsyncExitStack) -> AsyncExitStack:
    """The turn ends when the result is closed, or at the latest with `exits`."""
    turns = turns_of_worker(_SHARE)
    turn = await exits.enter_async_context(AsyncExitStack())
    await turns.take(waiting_exchange.get())
    turn.callback(turns.give_back)
    return turn
