"""The order in which a handler's dependencies are called, worked out from their signatures alone.

Nothing here knows where arguments come from, so the same graph can serve anything that calls a handler.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from framework.web.binding.markers import Dependency, Overrides
from framework.web.binding.signatures import Signature
from framework.web.functions import name_of

Call = Callable[..., Any]


@dataclass(slots=True, eq=False)
class Node:
    call: Call
    signature: Signature
    inputs: dict[str, "Node"] = field(default_factory=dict)  # by the parameter that takes the result
    function_scope: bool = False  # whether it ends when the handler returns, even if a stream goes on


class Graph:
    """`nodes` has each dependency after all that it needs, and the handler last.

    `guards` are called first, for their effects. Raises `TypeError` for a circle or a bad signature.
    """

    def __init__(
        self,
        handler: Call,
        guards: Iterable[Dependency],
        read_signature: Callable[[Call], Signature],
        overrides: Overrides | None = None,
    ) -> None:
        self.nodes: list[Node] = []
        self._read_signature = read_signature
        self._overrides = overrides or {}
        self._shared: dict[object, Node] = {}
        self._visiting: list[Call] = []  # the dependencies that are being visited, outermost first
        for guard in guards:
            self._visit(guard)
        self.handler = self._add(handler)
        self._spread_function_scope()

    def _visit(self, marker: Dependency) -> Node:
        key = _identity(marker.dependency)
        call: Any = self._overrides.get(key, marker.dependency)
        if not (marker.use_cache and (node := self._shared.get(key))):
            if call in self._visiting:
                circle = " needs ".join(map(name_of, [*self._visiting[self._visiting.index(call) :], call]))
                raise TypeError(f"dependencies go in a circle: {circle}")
            self._visiting.append(call)
            node = self._add(call)
            self._visiting.pop()
            self._shared.setdefault(key, node)
        node.function_scope |= marker.scope == "function"
        return node

    def _add(self, call: Call) -> Node:
        with naming_dependency(call if self._visiting else None):
            node = Node(call, self._read_signature(call))
        for name, marker in node.signature.dependencies.items():
            node.inputs[name] = self._visit(marker)
        self.nodes.append(node)
        return node

    def _spread_function_scope(self) -> None:
        """A dependency must close no later than those that it takes, so it inherits `scope="function"`."""
        for node in self.nodes:
            node.function_scope |= any(each.function_scope for each in node.inputs.values())


@contextmanager
def naming_dependency(call: Call | None) -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        if call is None:
            raise
        raise TypeError(f"in the dependency {name_of(call)}, {error}") from None


def _identity(call: object) -> Any:
    """A key for a callable. `id` would tell equal bound methods apart, so it serves only the unhashable."""
    try:
        hash(call)
    except TypeError:
        return id(call)
    return call
