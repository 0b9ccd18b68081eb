"""The one way to call a handler with its dependencies, for routes, sockets and the gateway.

The caller supplies what differs between those: how a function's arguments are read from the `incoming`
request or call, and how the handler is called. A run then goes through these steps:

1. The dependencies are called in order. From the first one that yields, effects are held.
2. The handler is called, and its result is encoded while the dependencies are still open.
3. The dependencies close, innermost first. This is where a transaction commits.
4. The held effects happen, unless something has failed. Only then is the client answered.

If the result is a stream, steps 3 and 4 wait for its end.
"""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from itertools import dropwhile
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from framework.effects import Invocation, current_invocation
from framework.runner import Work
from framework.threads import reserve_thread
from framework.typed.models import is_model
from framework.web.binding.parameters import model_factory
from framework.web.binding.signatures import Signature
from framework.web.dependencies.generators import Enter, entering
from framework.web.dependencies.graph import Graph, Node, naming_dependency
from framework.web.functions import in_handler_thread, is_async, layers_of, waiting_work
from framework.web.tasks import BackgroundTasks, run_after

Incoming = TypeVar("Incoming", contravariant=True)
Result = TypeVar("Result")


class Binder(Protocol[Incoming]):
    """Reads one function's own arguments from a request or call. Those in a body have to be awaited."""

    def read(self, incoming: Incoming, /) -> dict[str, Any]: ...

    @property
    def read_body(self) -> Callable[[Incoming, dict[str, Any]], Awaitable[None]] | None: ...


class _Step(NamedTuple):
    """How to call one function. A dependency that returns has `call`, and one that yields has `enter`."""

    read: Callable[[Any], dict[str, Any]]
    read_body: Callable[[Any, dict[str, Any]], Awaitable[None]] | None
    inputs: list[tuple[str, Any]]  # each parameter, and the dependency or the class whose value it takes
    node: Node
    call: Callable[..., Awaitable[Any]] | None
    enter: Enter | None


class _Exits(NamedTuple):
    """Where the code after each `yield` waits."""

    function_scope: AsyncExitStack  # closed when the handler returns, even if a stream goes on
    request_scope: AsyncExitStack
    invocation: Invocation


class Invoker(Generic[Incoming]):
    """The plan for one handler, made when it is registered.

    `receive_body` is awaited before the first dependency that yields, so that a slow upload holds no database
    connection. `holds_effects` is false for a handler that may run for ever, such as a WebSocket's.
    """

    def __init__(
        self,
        graph: Graph,
        bind: Callable[[Signature], Binder[Incoming]],
        receive_body: Callable[[Incoming], Awaitable[object]] | None = None,
        holds_effects: bool = True,
    ) -> None:
        self._steps = [_step(node, bind, node is graph.handler) for node in graph.nodes]
        from_first_yield = [step.node for step in dropwhile(lambda step: not step.enter, self._steps)]
        self._first_to_yield = from_first_yield[0] if from_first_yield else None
        self._uses_threads = any(map(_runs_in_thread, graph.nodes))
        # A thread is reserved from the first dependency that yields to this function: see `reserve_thread`.
        self._last_in_thread = next(filter(_runs_in_thread, reversed(from_first_yield)), None)
        self._outlasts_handler = any(step.enter and not step.node.function_scope for step in self._steps)
        self._receive_body = receive_body
        self._holds_effects = holds_effects
        self.yields = self._first_to_yield is not None
        # The classes, such as `Request`, of which some function takes an instance.
        self.given = {cls for node in graph.nodes for cls in node.signature.given.values()}

    async def invoke(
        self,
        work: Work,
        incoming: Incoming,
        given: dict[type, object],
        handler: Callable[..., Awaitable[Result]],
        invocation: Invocation | None = None,
        keep_open: Callable[[Result], AsyncExitStack | None] | None = None,
    ) -> Result:
        """Call `handler` with its arguments, and return its result once the dependencies have closed.

        For a result that is a stream, `keep_open` returns a stack to which the open dependencies are moved.
        The caller closes that stack when the stream ends, and with an error if it was cut short.
        """
        tasks = None
        if self._uses_threads:
            waiting_work.set(work)
        if BackgroundTasks in self.given:
            tasks = given[BackgroundTasks] = BackgroundTasks()
            run_after(work, tasks)
        if not self.yields:
            if invocation:
                current_invocation.set(invocation)
            return await handler(**await self._arguments(incoming, given, None))
        current_invocation.set(invocation := invocation or Invocation())
        async with AsyncExitStack() as request_scope:
            async with AsyncExitStack() as function_scope:
                exits = _Exits(function_scope, request_scope, invocation)
                result = await handler(**await self._arguments(incoming, given, exits))
            if self._outlasts_handler and keep_open and (stack := keep_open(result)):
                invocation.holding = False  # a stream may never end, so its own effects cannot wait
                if tasks:
                    stack.push(tasks.drop_if_failed)
                stack.push_async_exit(request_scope.pop_all())
        return result

    async def _arguments(
        self, incoming: Incoming, given: Mapping[type, object], exits: _Exits | None
    ) -> dict[str, Any]:
        """A function's own input is checked only after its dependencies have run, so guards answer first."""
        results: dict[object, Any] = {**given}  # type: ignore[dict-item]
        release_thread = None
        for read, read_body, inputs, node, call, enter in self._steps:
            values = read(incoming)
            if read_body:
                await read_body(incoming, values)
            for name, origin in inputs:
                if origin in results:
                    values[name] = results[origin]
            if call:
                results[node] = await call(**values)
            elif enter and exits:
                if node is self._first_to_yield:
                    if self._receive_body:
                        await self._receive_body(incoming)
                    if self._last_in_thread:
                        release_thread = await reserve_thread(waiting_work.get(), node)
                        exits.function_scope.callback(release_thread)
                    if self._holds_effects:
                        exits.invocation.holding = True
                        exits.request_scope.push_async_exit(exits.invocation.settle)
                stack = exits.function_scope if node.function_scope else exits.request_scope
                results[node] = await enter(values, stack)
            if release_thread and node is self._last_in_thread and (call or enter):
                release_thread()  # if the last is the handler, which has yet to run, the scope releases it
        return values


def _step(node: Node, bind: Callable[[Signature], Binder[Any]], is_handler: bool) -> _Step:
    with naming_dependency(None if is_handler else node.call):
        binder = bind(node.signature)
    enter = None if is_handler else entering(node.call)
    call = None if is_handler or enter else _calling(node)
    inputs = [*node.inputs.items(), *node.signature.given.items()]
    return _Step(binder.read, binder.read_body, inputs, node, call, enter)


def _calling(node: Node) -> Callable[..., Awaitable[Any]]:
    if is_async(node.call):
        return node.call
    in_thread = in_handler_thread(model_factory(node.signature) if is_model(node.call) else node.call)

    async def call(**values: Any) -> Any:
        result = await in_thread(**values)
        return await result if inspect.iscoroutine(result) else result  # from a lambda or a plain decorator

    return call


def _runs_in_thread(node: Node) -> bool:
    """A plain decorator around an `async def` does too, unless that function yields."""
    return not (is_async(node.call) or any(map(inspect.isasyncgenfunction, layers_of(node.call))))
