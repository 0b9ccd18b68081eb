"""Calling a graph's dependencies, to get its handler's arguments.

The source of arguments is whatever the binders read: a request, or a gateway's call.
"""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack
from functools import partial
from itertools import dropwhile
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from framework.http.errors import HTTPException
from framework.typed.models import ModelError, is_model, validator
from framework.web.binding.fields import invalid
from framework.web.binding.generators import Enter, entering
from framework.web.binding.graph import Graph, Node, blaming_dependency
from framework.web.binding.signatures import Signature
from framework.web.threads import call_any, in_turn, is_async
from framework.web.turns import last_in_thread, take_turn

Source = TypeVar("Source", contravariant=True)


class Binder(Protocol[Source]):
    """Gets one function's own arguments from a source: some at once, and some by waiting."""

    def read(self, source: Source, /) -> dict[str, Any]: ...

    @property
    def read_body(self) -> Callable[[Source, dict[str, Any]], Awaitable[None]] | None: ...


class Exits(NamedTuple):
    """Where code after a `yield` goes. The caller closes `brief` when the handler returns."""

    brief: AsyncExitStack
    lasting: AsyncExitStack


NO_EXITS = Exits(AsyncExitStack(), AsyncExitStack())  # for graphs with no generator


class _Step(NamedTuple):
    read: Callable[[Any], dict[str, Any]]
    read_body: Callable[[Any, dict[str, Any]], Awaitable[None]] | None
    inputs: list[tuple[str, Any]]  # each parameter, and the node or the class whose value it takes
    node: Node
    call: Callable[..., Awaitable[Any]] | None
    enter: Enter | None


class Resolver(Generic[Source]):
    """`receive` is awaited before the first generator, so that a slow sender holds none of its resources."""

    def __init__(
        self,
        graph: Graph,
        bind: Callable[[Signature], Binder[Source]],
        receive: Callable[[Source], Awaitable[object]] | None = None,
    ) -> None:
        self._steps = [_step(node, bind, node is graph.handler) for node in graph.nodes]
        holding = [step.node for step in dropwhile(lambda step: not step.enter, self._steps)]
        self._first_generator = holding[0] if holding else None
        self._last_in_thread = last_in_thread(holding)
        self._receive = receive
        self.needs_exits = self._first_generator is not None
        self.given = {cls for node in graph.nodes for cls in node.signature.given.values()}

    async def arguments(self, source: Source, given: Mapping[type, object], exits: Exits) -> dict[str, Any]:
        """A function's own input is checked only after its dependencies have run, so guards answer first."""
        results: dict[object, Any] = {**given}  # type: ignore[dict-item]
        turn = None
        for read, read_body, inputs, node, call, enter in self._steps:
            values = read(source)
            if read_body:
                await read_body(source, values)
            for name, origin in inputs:
                if origin in results:
                    values[name] = results[origin]
            if call:
                results[node] = await call(**values)
            elif enter:
                if node is self._first_generator:
                    if self._receive:
                        await self._receive(source)
                    if self._last_in_thread:
                        turn = await take_turn(exits.brief)
                results[node] = await enter(values, exits.brief if node.brief else exits.lasting)
            if turn and node is self._last_in_thread and (call or enter):  # a handler's is still to come
                await turn.aclose()
        return values


def _step(node: Node, bind: Callable[[Signature], Binder[Any]], is_handler: bool) -> _Step:
    with blaming_dependency(None if is_handler else node.call):
        binder = bind(node.signature)
    enter = None if is_handler else entering(node.call, node.signature.function)
    call = None if is_handler or enter else _calling(node)
    inputs = [*node.inputs.items(), *node.signature.given.items()]
    return _Step(binder.read, binder.read_body, inputs, node, call, enter)


def _calling(node: Node) -> Callable[..., Awaitable[Any]]:
    if is_async(node.call):
        return node.call
    return in_turn(partial(call_any, _validating(node.signature) if is_model(node.call) else node.call))


def _validating(signature: Signature) -> Callable[..., Any]:
    """Makes a model of its parameters. What it refuses is the client's mistake."""
    make = validator(signature.function.__pydantic_validator__.validate_python, strict=False, by_name=True)
    parameters = {each.name: each for each in signature.parameters}

    def call(**values: Any) -> Any:
        try:
            return make(values)
        except ModelError as error:
            path, message, _ = error.problems[0]
            if len(path) == 1 and (parameter := parameters.get(str(path[0]))):
                raise invalid(parameter.marker.noun, parameter.key, message) from None
            raise HTTPException(422, f"The parameters are invalid: {error}") from None

    return call
