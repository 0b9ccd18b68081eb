"""A gateway's handlers, each with a plan for its arguments that is made when it is registered."""

import hashlib
import inspect
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args
from uuid import UUID

from framework.effects import Invocation, current_invocation
from framework.gateway.peer import Call, Peer
from framework.gateway.wire import Arguments
from framework.http.errors import HTTPException
from framework.http.request import Request
from framework.http.responses import Response
from framework.rooms.room import Room
from framework.runner import Work
from framework.typed import Adapter, encode_json
from framework.typed.models import config_of, is_model, uses_pydantic
from framework.typed.shapes import Kind, Shape
from framework.web.binding.markers import Body, Dependency, DependencyOverrides, Overrides
from framework.web.binding.parameters import (
    fields_reader,
    head_readers,
    invalid,
    json_reader,
    parameter_field,
)
from framework.web.binding.signatures import GIVEN, REQUIRED, Parameter, Signature, naming
from framework.web.dependencies.graph import Graph
from framework.web.dependencies.invoker import Invoker
from framework.web.endpoints import encoding_result
from framework.web.functions import name_of
from framework.websocket.websocket import WebSocket


@dataclass(slots=True)
class Input:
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
        overrides: DependencyOverrides,
        names: Collection[str] | None = None,
        idempotent: bool = False,
    ) -> None:
        self.function, self.name = function, name
        self._idempotent = idempotent
        self._guards, self._names = guards, names
        try:
            graph = self._graph({})
            signature = graph.handler.signature
            self.is_stream = inspect.isasyncgenfunction(signature.function)
            self._plan = overrides.following(self._make_plan)
            self.result = (
                (*get_args(signature.json_result), Any)[0] if self.is_stream else signature.json_result
            )
            self.write_json = Adapter(self.result).write_json
            if inspect.isgeneratorfunction(signature.function):
                raise TypeError("a stream must be an async def")
            if Response in signature.given.values():
                raise TypeError("a gateway sends no Response, so its handlers cannot take one")
            encode = self._encode_and_keep if idempotent else self.write_json
            self._call = self._open_stream if self.is_stream else encoding_result(function, encode)
        except (TypeError, NameError) as error:
            raise TypeError(f"{name_of(function)} cannot serve {name!r}: {error}.") from None
        self.arguments = _arguments_of(graph)
        self.parts = [each for node in graph.nodes for each in node.signature.at("path")]
        self.query = [each for node in graph.nodes for each in node.signature.at("query")]

    def run(
        self,
        work: Work,
        arguments: Arguments,
        room: Room | None = None,
        parts: Mapping[str, str] = {},
        keep_open: Callable[[Any], AsyncExitStack] | None = None,
    ) -> Awaitable[Any]:
        """Gives the handler's result as JSON, once its dependencies have closed and its effects happened.

        The subject of `work` is the `Call`. A stream gives its generator instead, and its open dependencies
        move to the stack that `keep_open` returns.
        """
        call: Call = work.subject
        given: dict[type, object] = {Peer: call.peer, Call: call, Request: call.peer.request}
        if room:
            given[Room] = room
        invoker, keys = self._plan()
        if not keys.issuperset(arguments):
            unknown, known = min(arguments.keys() - keys), ", ".join(sorted(keys)) or "none"
            raise HTTPException(422, f"There is no argument {unknown!r:.80}. {self.name!r} takes {known}.")
        if Response in invoker.given:  # a dependency that routes use too; its changes have nowhere to go
            given[Response] = Response()
        invocation = self._invocation(call) if invoker.yields or Call in invoker.given else None
        source = Input(call.peer.request, arguments, parts)
        return invoker.invoke(work, source, given, self._call, invocation, keep_open)

    def _invocation(self, call: Call) -> Invocation:
        """Another user, or another handler, that is sent the same secret does not share its stored result."""
        stores_result = self._idempotent and not self.is_stream
        identity = encode_json([call.id, call.name, str(call.peer.id)]) if stores_result else b""
        key = hashlib.blake2b(identity, digest_size=16).hexdigest() if identity else ""
        return Invocation(call.id, call.repeat, key)

    def _encode_and_keep(self, result: object) -> bytes:
        """A dependency may store the result with its transaction, to answer a repeat with."""
        encoded = self.write_json(result)
        if invocation := current_invocation.get():
            invocation.result = encoded
        return encoded

    async def _open_stream(self, **values: Any) -> object:
        return self.function(**values)

    def _graph(self, overrides: Overrides) -> Graph:
        given = (*GIVEN, Peer, Call, Room)
        read = partial(Signature, path_names=self._names or (), given=given, unmarked=Body())
        return Graph(self.function, self._guards, read, overrides)

    def _make_plan(self, overrides: Overrides) -> tuple[Invoker[Input], frozenset[str]]:
        graph, claimed = self._graph(overrides), defaultdict[str, set[str]](set)
        bind = partial(_Binder, claimed=claimed, has_room=self._names is not None)
        return Invoker(graph, bind, holds_effects=not self.is_stream), frozenset(_arguments_of(graph))


def _arguments_of(graph: Graph) -> dict[str, Parameter]:
    """By key. Of two functions that take one argument, the one that requires it describes it."""
    every = [each for node in reversed(graph.nodes) for each in node.signature.at("body")]
    return {each.key: each for each in every} | {each.key: each for each in every if each.default is REQUIRED}


def _check_bytes(root: Shape) -> None:
    """Clients send bytes as base64. Pydantic would take that text itself for the value of a plain `bytes`."""
    for owner in filter(uses_pydantic, root.walk()):
        if owner.kind is not Kind.RECORD and owner is not root:
            continue
        parts = [field.shape for field in owner.fields] or [owner]
        shapes = [each for part in parts for each in part.walk(stop=lambda each: is_model(each.cls))]
        is_plain = (
            each.cls is bytes and not any(hasattr(n, "encoder") for n in each.notes) for each in shapes
        )
        if any(is_plain) and config_of(owner.cls).get("val_json_bytes") != "base64":
            raise TypeError(f"Pydantic would not decode the bytes in {owner.name}. Use pydantic.Base64Bytes")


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
        self._parts = list(map(parameter_field, signature.at("path")))
        self._read_parts = fields_reader(self._parts, "room's")
        for each in signature.at("body"):
            with naming(each.name):
                _check_bytes(each.adapter.shape)
        self._sent = list(map(json_reader, signature.at("body")))

    def read(self, source: Input) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for read in self._readers:
            read(source.request, values)
        if self._parts:
            self._read_parts(source.parts, values)
        for part in self._parts:
            # Another spelling would be another room, in which nothing is ever published.
            if type(value := values[part.name]) in (int, UUID) and str(value) != source.parts[part.key]:
                raise invalid("room's", part.key, f"write it as {value}")
        for read in self._sent:
            read(source.arguments, values)
        return values
