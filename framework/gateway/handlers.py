"""A gateway's handlers, each with a plan for its arguments that is made when it is registered."""

import inspect
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AsyncExitStack
from functools import partial
from typing import Any, NamedTuple, TypeVar, get_args
from uuid import UUID

from msgspec import DecodeError

from framework.gateway.peer import Call, Peer
from framework.gateway.wire import Arguments
from framework.http.errors import HTTPException
from framework.http.request import Request
from framework.rooms.room import Room
from framework.runner import Work
from framework.typed.decoding import decoder
from framework.typed.output import limiter
from framework.web.binding.fields import invalid, missing, parameter_field, read_fields
from framework.web.binding.graph import Graph, Overrides, following_overrides
from framework.web.binding.markers import Body, Dependency, Overridable
from framework.web.binding.parameters import head_readers
from framework.web.binding.resolver import NO_EXITS, Exits, Resolver
from framework.web.binding.signatures import GIVEN, REQUIRED, Parameter, Signature, naming
from framework.web.binding.tasks import BackgroundTasks, run_after
from framework.web.endpoints import as_async
from framework.web.threads import name_of
from framework.websocket.websocket import WebSocket

Outcome = TypeVar("Outcome")


class Input(NamedTuple):
    request: Request
    arguments: Arguments
    parts: Mapping[str, str]  # of a room's name


class Handler:
    """`names` are the placeholders of a room's pattern, or `None` if it serves no room.

    A parameter with no marker is an argument that the client sends, in a dependency as in the handler.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        guards: Collection[Dependency],
        app: Overridable,
        names: Collection[str] | None = None,
    ) -> None:
        self.function, self.name = function, name
        self._guards, self._names = guards, names
        try:
            graph = self._graph({})
            self._plan = following_overrides(app, self._make_plan)
            signature = graph.handler.signature
            self.is_stream = inspect.isasyncgenfunction(signature.function)
            self.result = (*get_args(signature.returns), Any)[0] if self.is_stream else signature.returns
            self.limit = limiter(self.result)
            if inspect.isgeneratorfunction(signature.function):
                raise TypeError("a stream must be an async def")
            self._call = self._open_stream if self.is_stream else as_async(function, self.limit)
        except (TypeError, NameError) as error:
            raise TypeError(f"{name_of(function)} cannot serve {name!r}: {error}.") from None
        self.arguments = _arguments_of(graph)
        self.parts = [each for node in graph.nodes for each in node.signature.at("path")]

    async def run(
        self, work: Work, source: Input, given: dict[type, object], use: Callable[[Any], Awaitable[Outcome]]
    ) -> Outcome:
        """The result is used while the dependencies are open. They close before the client is answered."""
        resolver, keys = self._plan()
        if not keys.issuperset(source.arguments):
            unknown, known = min(source.arguments.keys() - keys), ", ".join(sorted(keys)) or "none"
            raise HTTPException(422, f"There is no argument {unknown!r:.80}. {self.name!r} takes {known}.")
        if BackgroundTasks in resolver.given:
            given[BackgroundTasks] = tasks = BackgroundTasks()
            run_after(work, tasks)
        if not resolver.needs_exits:
            return await use(await self._call(**await resolver.arguments(source, given, NO_EXITS)))
        async with AsyncExitStack() as lasting, AsyncExitStack() as brief:
            result = await self._call(**await resolver.arguments(source, given, Exits(brief, lasting)))
            if self.is_stream:
                await brief.aclose()
            return await use(result)
        raise AssertionError  # no dependency can swallow an exception

    async def _open_stream(self, **values: Any) -> object:
        return self.function(**values)

    def _graph(self, overrides: Overrides) -> Graph:
        given = (*GIVEN, Peer, Call, Room)
        read = partial(Signature, path_names=self._names or (), given=given, unmarked=Body())
        return Graph(self.function, self._guards, read, overrides)

    def _make_plan(self, overrides: Overrides) -> tuple[Resolver[Input], frozenset[str]]:
        graph, claimed = self._graph(overrides), defaultdict[str, set[str]](set)
        resolver = Resolver(graph, partial(_Binder, claimed=claimed, has_room=self._names is not None))
        return resolver, frozenset(_arguments_of(graph))


def _arguments_of(graph: Graph) -> dict[str, Parameter]:
    """By key. Of two functions that take one argument, the one that requires it describes it."""
    every = [each for node in reversed(graph.nodes) for each in node.signature.at("body")]
    return {each.key: each for each in every} | {each.key: each for each in every if each.default is REQUIRED}


class _Binder:
    """One function's own arguments."""

    read_body = None

    def __init__(self, signature: Signature, claimed: defaultdict[str, set[str]], has_room: bool) -> None:
        for name, cls in signature.given.items():
            if cls is WebSocket and name not in signature.optional:
                raise TypeError(f"a gateway gives {name!r} no WebSocket. Take a Peer")
            if cls is Room and not has_room and name not in signature.optional:
                raise TypeError(f"only a room's handler is given {name!r}. Use peer.room(name)")
        if forms := signature.at("form"):
            raise TypeError(f"a gateway has no form for {forms[0].name!r}. Drop the marker")
        self._readers = head_readers(signature, claimed, ("query", "header", "cookie"))
        self._parts, self._sent = [], []
        for each in signature.at("path"):
            with naming(each.name):
                self._parts.append(parameter_field(each))
        for each in signature.at("body"):
            with naming(each.name):
                self._sent.append((each.name, each.key, decoder(each.kind), each.default is REQUIRED))

    def read(self, source: Input) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for read in self._readers:
            read(source.request, values)
        if self._parts:
            read_fields(self._parts, "room's", source.parts, values)
        for part in self._parts:
            # Another spelling would be another room, in which nothing is ever published.
            if type(value := values[part.name]) in (int, UUID) and str(value) != source.parts[part.key]:
                raise invalid("room's", part.key, f"write it as {value}")
        for name, key, decode, required in self._sent:
            if (raw := source.arguments.get(key)) is not None:
                try:
                    values[name] = decode(bytes(raw))
                except DecodeError as error:
                    raise invalid("argument", key, error) from None
            elif required:
                raise missing("argument", key)
        return values
