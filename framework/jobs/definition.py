"""A job's function with its options, and the plan for calling it that is made when it is registered."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args

import msgspec
from msgspec import Raw, Struct

from framework.http.errors import HTTPException
from framework.http.request import State
from framework.rooms.room import Room
from framework.typed import Adapter, encode_json
from framework.typed.encoding import loses_data
from framework.web.binding.markers import Body, Dependency, DependencyOverrides, Overrides
from framework.web.binding.parameters import json_reader
from framework.web.binding.signatures import GIVEN, Signature
from framework.web.dependencies.graph import Graph
from framework.web.dependencies.invoker import Invoker
from framework.web.functions import is_async, name_of

Arguments = dict[str, Raw]

_LONGEST_KEEP = 10**9  # seconds


@dataclass(frozen=True, slots=True)
class Job:
    """What a job's function, or a dependency, is given if it has a parameter of this type.

    `attempt` counts from 1, and `items` are those that earlier attempts yielded. `state` is the lifespan's.
    """

    id: str
    name: str
    room: Room
    attempt: int
    items: list[Any]
    state: State


class JobRequest(Struct):
    """What is stored for a job's attempts to begin with."""

    version: int
    room: str
    arguments: Arguments


class Definition:
    """The options are those of `App.job`. Without `resume`, `attempts` is 1."""

    def __init__(
        self, overrides: DependencyOverrides, function: Callable[..., Any], name: str, resume: bool,
        attempts: int, keep: float, max_size: int, guards: Collection[Dependency],
    ) -> None:  # fmt: skip
        if not callable(function):
            raise TypeError(f"@app.job takes its options by keyword, as in @app.job(name={function!r}).")
        if not (name := name or getattr(function, "__name__", "")):
            raise TypeError(f'{function!r} has no name. Give it one, as in app.job(name="name").')
        for option, value in ("attempts", attempts), ("max_size", max_size):
            if type(value) is not int or value < 1:
                raise ValueError(f"{option} is a number, 1 or more, not {value!r}.")
        if not (isinstance(keep, int | float) and 1 <= keep <= _LONGEST_KEEP):
            raise ValueError(f"keep is from 1 to {_LONGEST_KEEP:,} seconds, not {keep!r}.")
        self.function, self.name, self._guards = function, name, guards
        self.attempts, self.keep, self.max_size = attempts if resume else 1, keep, max_size
        try:
            signature = self._graph({}).handler.signature
            self.has_items = inspect.isasyncgenfunction(signature.function)
            if not (self.has_items or is_async(function)):
                raise TypeError("a job can be cancelled, so it must be an async def")
            self.item_type = (*get_args(signature.json_result), Any)[0] if self.has_items else None
            items = Adapter(self.item_type)
            self.write_item = items.write_json
            self._read_item = items.read_json if resume else msgspec.json.decode
            self._plan = overrides.following(self._make_plan)
        except (TypeError, NameError) as error:
            raise TypeError(f"{name_of(function)} cannot be a job: {error}.") from None

    def read_item(self, item: bytes) -> Any:
        """The value that an attempt finds in `job.items` when it resumes."""
        try:
            return self._read_item(item)
        except msgspec.ValidationError as error:
            raise TypeError(
                f"The job {self.name!r} cannot resume, as its items cannot be read from their own JSON: "
                f"{error}. Yield a type that is read as it is written."
            ) from None

    @property
    def invoker(self) -> Invoker[Arguments]:
        return self._plan()[0]

    def request(self, room: str, values: object) -> bytes:
        """Encode a `JobRequest`. Raises a 422 unless the function and its dependencies accept `values`."""
        if not isinstance(values, dict):
            raise TypeError(f'A job\'s arguments are a dict, as in {{"id": 7}}, not {values!r:.60}.')
        arguments, binders = {key: Raw(encode_json(value)) for key, value in values.items()}, self._plan()[1]
        keys = {key for binder in binders for key in binder.keys}
        if unknown := arguments.keys() - keys:
            known = ", ".join(sorted(keys)) or "none"
            raise HTTPException(
                422, f"There is no argument {unknown.pop()!r:.80}. {self.name!r} takes {known}."
            )
        for key, value in values.items():
            if loses_data(value):
                raise TypeError(
                    f"The argument {key!r} has a Pydantic secret or a field with exclude=True, and neither "
                    "survives being stored as JSON. Let the job look the value up, or pass it by itself."
                )
        for binder in binders:
            binder.read(arguments)
        if len(request := msgspec.json.encode(JobRequest(1, room, arguments))) > self.max_size:
            raise HTTPException(
                413, f"The arguments of {self.name!r} may have up to {self.max_size:,} bytes."
            )
        return request

    def _graph(self, overrides: Overrides) -> Graph:
        read = partial(Signature, path_names=(), given=(*GIVEN, Job, Room), unmarked=Body())
        return Graph(self.function, self._guards, read, overrides)

    def _make_plan(self, overrides: Overrides) -> tuple[Invoker[Arguments], list["_Binder"]]:
        graph = self._graph(overrides)
        invoker = Invoker(graph, _Binder, holds_effects=not self.has_items)
        return invoker, [_Binder(node.signature) for node in graph.nodes]


class _Binder:
    """One function's own arguments."""

    read_body = None

    def __init__(self, signature: Signature) -> None:
        of_a_request = [each.name for each in signature.parameters if each.marker.source != "body"]
        of_a_request += [
            name for name, cls in signature.given.items() if cls in GIVEN and name not in signature.optional
        ]
        if of_a_request:
            raise TypeError(f"a job has no request to give {of_a_request[0]!r}. Take a Job, or an argument")
        self.keys = [each.key for each in signature.parameters]
        self._readers = list(map(json_reader, signature.parameters))

    def read(self, arguments: Arguments) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for read in self._readers:
            read(arguments, values)
        return values
