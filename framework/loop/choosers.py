"""Which of a group's members gets the next piece of work."""

import itertools
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Protocol, TypeVar


class Loaded(Protocol):
    @property
    def connections(self) -> int: ...


_connections = attrgetter("connections")

Member = TypeVar("Member", bound=Loaded)
Chooser = Callable[[Sequence[Member]], Member]


class RoundRobin:
    """Each member in turn."""

    def __init__(self) -> None:
        self._turns = itertools.count()

    def __call__(self, members: Sequence[Member]) -> Member:
        return members[next(self._turns) % len(members)]


class FewestConnections(RoundRobin):
    """The member with the fewest open connections. Equals take turns."""

    def __call__(self, members: Sequence[Member]) -> Member:
        first = next(self._turns) % len(members)
        return min((*members[first:], *members[:first]), key=_connections)
